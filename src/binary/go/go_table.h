/*
 * The table of functions that Go's linker leaves for the runtime, "pclntab", as Go 1.18 and later
 * write it. Stripping keeps it. Addresses are as the linker gave them, and any thread may search.
 */
#pragma once

#include "base/cursor.h"
#include "binary/dwarf/source.h"
#include "binary/elf/image.h"

enum go_function_flag {
	GO_TOP_FRAME = 1, /* Go's own tracebacks end here */
	GO_WRITES_SP = 2, /* it moves the stack pointer in a way that the table does not follow */
	GO_ASSEMBLY = 4,
};

struct go_function {
	uint64_t entry, size; /* with the padding after it */
	const char *name;
	uint32_t number, unit; /* the functions of one package have one unit */
	uint8_t flags;
	/* Where its values by address are. Each is 0 if there are none, as in C code. */
	uint32_t frame_sizes, files, lines, inlined;
	uint32_t inlined_calls;
};

/* NULL if the image has no table that can be read. Borrows the image. The caller frees it. */
struct go_table *go_table_new(const struct image *image);

/* They are numbered from 0 by address. False past the last, and for one that is damaged. */
bool go_function_at(const struct go_table *table, uint32_t number, struct go_function *function);
bool go_function_find(const struct go_table *table, uint64_t address, struct go_function *function);
/* The function's instructions from `address` on. */
struct cursor go_function_code(const struct go_table *table, const struct go_function *function,
			       uint64_t address);
/* How far the stack pointer is below where it was at the function's entry. */
bool go_function_frame_size(const struct go_table *table, const struct go_function *function,
			    uint64_t address, int32_t *size);

/* Calls that are inlined deeper than this are taken for damage. */
#define GO_INLINE_LIMIT 256

/* Fills `positions` as for a struct source_chain, and returns how many there are. */
uint32_t go_function_source(const struct go_table *table, const struct go_function *function,
			    uint64_t address, struct source_position positions[GO_INLINE_LIMIT]);
