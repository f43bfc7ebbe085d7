/*
 * A table from offsets to symbols. One thread adds candidates and finishes it; after that, any
 * thread may search it without a lock. Names are borrowed, and not even read until they are found.
 */
#pragma once

#include <elf.h>

#include "base/containers/bucket_index.h"
#include "base/containers/vector.h"

#define SYMBOL_COUNT_LIMIT (64 * MIB)

struct symbol {
	uint64_t start; /* an offset */
	uint64_t size;
	const char *raw_name; /* not demangled */
	uint32_t priority; /* where symbols of one table overlap, the higher one wins */
	uint8_t binding; /* STB_GLOBAL, unless its table says STB_LOCAL or STB_WEAK */
	_Atomic(char *) shown_name; /* see symbol_name() */
	struct symbol_store *store; /* for that name; NULL if the symbol is of no table */
	const char *file; /* only of a language's function: see module_function() */
};

/* Among candidates that start together, the higher rank gives the name. */
enum symbol_rank {
	RANK_UNSIZED, /* reaches to the next symbol, but no further than `size` */
	RANK_LABEL,
	RANK_WEAK,
	RANK_LOCAL,
	RANK_GLOBAL,
	RANK_GO, /* from Go's own table, so that stripping changes no name */
	RANK_STUB, /* a PLT entry that calls `name` */
	RANK_INDIRECT_STUB, /* one that calls what the function at `resolver` chooses */
};

struct symbol_candidate {
	uint64_t start;
	union {
		const char *name;
		uint64_t resolver;
	};
	uint32_t size;
	uint16_t rank; /* enum symbol_rank */
	uint8_t binding;
};

/* A zeroed table is empty. */
struct symbols {
	VECTOR(struct symbol_candidate) candidates;
	/* Overlaps go to the candidate added last, not to the innermost; there are no aliases. */
	bool later_wins;

	uint64_t *order; /* the low half of each is a candidate's number */
	VECTOR(struct symbol_range {
		uint64_t start;
		uint32_t size, position; /* in `order`, of the first alias */
	}) ranges;
	struct bucket_index buckets;
	_Atomic(struct symbol *) *found; /* by position */
	struct symbol_store *store; /* holds them */
};

static inline void symbols_add_bound(struct symbols *symbols, uint64_t start, uint64_t size,
				     const char *name, enum symbol_rank rank, uint8_t binding)
{
	size = MIN_OF(size, ~start);
	if (size && symbols->candidates.count < SYMBOL_COUNT_LIMIT)
		vector_push(&symbols->candidates,
			    (struct symbol_candidate){ start,
						       { name },
						       (uint32_t)MIN_OF(size, UINT32_MAX),
						       rank,
						       binding });
}

static inline void symbols_add(struct symbols *symbols, uint64_t start, uint64_t size,
			       const char *name, enum symbol_rank rank)
{
	symbols_add_bound(symbols, start, size, name, rank, STB_GLOBAL);
}

/* While no other thread searches it, a table may gain candidates and be finished again. */
void symbols_finish(struct symbols *symbols);
void symbols_free(struct symbols *symbols);
/* NULL if no symbol holds `offset`. One symbol is always the same pointer. */
const struct symbol *symbols_find(const struct symbols *symbols, uint64_t offset);
/* Whether a candidate has all of its offsets, in one piece. */
bool symbols_give_whole(const struct symbols *symbols, const struct symbol_candidate *candidate);

/* The demangled name, which is made once. */
const char *symbol_name(const struct symbol *symbol);
/* Frees what symbol_name() made for a symbol of no table. */
void symbol_clear(struct symbol *symbol);
