/* Source lines and inlined functions, from DWARF. A `struct source` is for one thread at a time. */
#pragma once

#include "base/error.h"

struct Elf;
struct source;

struct source_position {
	const char *function; /* NULL if not known */
	const char *file; /* with its folder; NULL if not known */
	uint32_t line;
};

/*
 * Innermost first. Every position but the last is in an inlined function, and the last is in the
 * function that was compiled. Empty where there is no debug information.
 */
struct source_chain {
	const struct source_position *positions;
	uint32_t count;
};

/* Borrows `elf`. `path` is its file, beside which dwz and split DWARF files are looked for. */
MUST_USE struct error *source_new(struct Elf *elf, const char *path, const char *symfs,
				  bool keep_mangled, struct source **source);
void source_free(struct source *source);
/* `address` is as the linker gave it. The answer is remembered, and lasts as long as `source`. */
struct source_chain source_find(struct source *source, uint64_t address);
/* The same without files and lines, which take most of the time and memory. */
struct source_chain source_find_functions(struct source *source, uint64_t address);
