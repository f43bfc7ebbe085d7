/* A names section, decoded. See binary/names.h, and docs/names.md for the layout. */
#pragma once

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

struct embedded_module {
	struct module_key key; /* with the build-id of the file that gave the names */
	const char *problem; /* or NULL */
	struct segments segments;
	struct symbols symbols;
	VECTOR(struct embedded_line {
		uint64_t offset;
		struct source_chain chain;
	}) lines;
	struct jit_loads loads;
};

/* Sets `embedded` and `expected`, if the set's section has the module. */
void embedded_attach(struct module_state *state);
/* NULL if the section says nothing about the offset's source. */
const struct source_chain *embedded_source(const struct embedded_module *module, uint64_t offset);
void embedded_free(struct embedded *embedded);
