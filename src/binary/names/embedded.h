/*
 * A names section, decoded. See binary/names/names.h, and docs/internals/file-format.md for the
 * layout.
 */
#pragma once

#include "base/cursor.h"
#include "binary/module_private.h"
#include "binary/names/names.h"

#define NAMES_VERSION 1
#define NAMES_VERSION_PARTIAL 2 /* the same layout, in a section that more are to follow */
#define NAMES_SIZE_LIMIT (256 * MIB)
#define NAMES_EXPANSION_LIMIT 32

/* What sections of `size` bytes in all may unpack to. */
static inline size_t names_size_limit(size_t size)
{
	return MIN_OF(MAX_OF(size * NAMES_EXPANSION_LIMIT, MIB), NAMES_SIZE_LIMIT);
}

/*
 * The questions that unwinding asks about an offset. The names section stores these numbers, so
 * they never change.
 */
enum row_kind {
	ROW_GIVEN = 0, /* module_unwind_row() */
	ROW_INFERRED = 1, /* module_infer_row() */
	ROW_INFERRED_AFTER_CALL = 2, /* the same, for the return address that follows the offset */
	ROW_KIND_COUNT
};

/* In a stored row, the column that stands for the CFA. */
#define ROW_CFA_COLUMN ARCH_REGISTER_LIMIT

struct embedded_module {
	struct module_key key; /* with the build-id of the file that gave the names */
	bool fits_any_file; /* of its path: simpleperf tells no two apart */
	const char *problem; /* or NULL */
	struct segments segments;
	struct symbols symbols;
	VECTOR(struct embedded_line {
		uint64_t offset;
		struct source_chain chain;
	}) lines;
	struct jit_loads loads;
	VECTOR(struct embedded_rows {
		uint64_t offset;
		struct cursor encoded;
	}) rows;
	struct map line_numbers, row_numbers; /* by offset, their locations in those two */
	bool has_new_symbols, has_new_loads; /* from a later section, and not yet in order */
};

struct embedded {
	VECTOR(struct embedded_module *) modules;
	struct map by_identity; /* see identity_hash() */
	struct map by_key; /* for joining what several sections say of a module */
	struct arena arena;
	struct names_sizes {
		size_t packed, unpacked;
	} used;
	bool is_partial; /* the recorder was killed, or the rest of its pipe is yet to come */
};

/* Whether the module's names are stored, but perhaps not all of them. */
static inline bool embedded_is_partial(const struct module_state *state)
{
	return state->embedded && state->set->embedded->is_partial;
}

/* Takes what `decoded` owns. */
void embedded_add(struct embedded *embedded, const struct embedded_module *decoded);
/* Sets `embedded` and `expected`, if the set's section has the module. */
void embedded_attach(struct module_state *state);
/* NULL if the section says nothing about the offset's source. */
const struct source_chain *embedded_source(const struct embedded_module *module, uint64_t offset);
/* NULL if the section says nothing about unwinding at the offset. `module` may be NULL. */
const struct embedded_rows *embedded_rows(const struct embedded_module *module, uint64_t offset);
/* False if there is no such row. */
bool embedded_row_decode(const struct embedded_rows *rows, enum row_kind kind, struct cfi_row *row);
void embedded_free(struct embedded *embedded);
/* Sets `is_confirmed` if the module's file has each of the stored symbols. */
void embedded_confirm(struct module_state *state);

/* names_write.c: one module's entry in a section. */
struct names_entry {
	struct module_hits hits;
	struct map *known_symbols; /* optional: those that are left out; it gains the others */
	const struct jit_loads *loads; /* optional: in place of those of the symbols */
	struct buffer out;
};

/* Returns how many are left without repeats. */
size_t offsets_sort(uint64_t *offsets, size_t count);
void names_entry_encode(struct names_entry *entry);
/* Adds it to a section's `contents`, if it fits in `room`, and frees `out`. */
void names_entry_join(struct names_entry *entry, size_t room, struct buffer *contents);
/* Adds a section to `out`, after those that `sizes` counts. */
void names_pack(uint32_t version, struct text contents, struct names_sizes *sizes,
		struct buffer *out);
