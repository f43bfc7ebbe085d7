/* The code that a JIT compiler describes in a jitdump file. For one thread at a time. */
#pragma once

#include "binary/disasm/instruction.h"

struct jitdump *jitdump_new(void);
void jitdump_free(struct jitdump *dump);

/*
 * Reads the whole records that the file has gained since the last call. After an error, what
 * could be read remains.
 */
MUST_USE struct error *jitdump_read(struct jitdump *dump, int fd, const char *path);

#define JITDUMP_SAYS_CUT "is cut short"
/* Says so if the file ended within a record when it was last read. NULL otherwise. */
const char *jitdump_cut(struct jitdump *dump, const char *path);

/* Those of each read are in time order. */
const struct jit_loads *jitdump_loads(const struct jitdump *dump);
/* `offset` is in the file. What these return lasts as long as `dump`. */
const struct symbol *jitdump_symbol(const struct jitdump *dump, uint64_t offset);
struct source_chain jitdump_source(const struct jitdump *dump, uint64_t offset);
bool jitdump_row(const struct jitdump *dump, uint64_t offset, struct cfi_row *row);
/* To the end of the function. Its bytes are read from `fd` once; until then -1 gives none. */
struct code jitdump_code(struct jitdump *dump, uint64_t offset, int fd);

struct jit_frames {
	struct text entries; /* a function's .eh_frame, which may be empty */
	bool are_mapped; /* the process has room for its tables after the code */
};

struct jit_frames jitdump_frames(const struct jitdump *dump, uint64_t offset);
/* The ELF machine of the code. */
unsigned jitdump_machine(const struct jitdump *dump);
