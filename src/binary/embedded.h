/* A names section, decoded. See binary/names.h, and docs/names.md for the layout. */
#pragma once

#include "base/cursor.h"
#include "binary/jitdump.h"
#include "binary/state.h"

#define NAMES_VERSION 1
#define NAMES_SIZE_LIMIT (256 * MIB)
#define NAMES_EXPANSION_LIMIT 32

/* What a section of `size` bytes may unpack to. */
static inline size_t names_size_limit(size_t size)
{
	return MIN_OF(MAX_OF(size * NAMES_EXPANSION_LIMIT, MIB), NAMES_SIZE_LIMIT);
}

/* The questions that unwinding asks about an offset. */
enum row_kind {
	ROW_GIVEN, /* module_unwind_row() */
	ROW_INFERRED, /* module_infer_row() */
	ROW_INFERRED_AFTER_CALL, /* the same, for the return address that follows the offset */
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
};

struct embedded {
	VECTOR(struct embedded_module *) modules;
	struct map by_identity; /* see identity_hash() */
	struct arena arena;
};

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
