/* The code that a JIT compiler describes in a jitdump file. For one thread at a time. */
#pragma once

#include "binary/instruction.h"

struct jit_loads {
	struct jit_load *items;
	size_t count, capacity;
};

struct jitdump *jitdump_new(void);
void jitdump_free(struct jitdump *dump);

/*
 * Reads the whole records that the file has gained since the last call. After an error, what
 * could be read remains.
 */
MUST_USE struct error *jitdump_read(struct jitdump *dump, int fd, const char *path);

/* Those of each read are in time order. */
const struct jit_loads *jitdump_loads(const struct jitdump *dump);
/* `offset` is in the file. What these return lasts as long as `dump`. */
const struct symbol *jitdump_symbol(const struct jitdump *dump, uint64_t offset);
struct source_chain jitdump_source(const struct jitdump *dump, uint64_t offset);
/* To the end of the function. Its bytes are read from `fd` once; until then -1 gives none. */
struct code jitdump_code(struct jitdump *dump, uint64_t offset, int fd);
