/*
 * Opens the files that hold DWARF. libdw is shown only the sections that are needed, since it
 * inflates all that it sees. Private to source*.c and probe*.c.
 */
#pragma once

#include <elfutils/libdw.h>

#include "binary/section.h"
#include "binary/source.h"

struct source_file {
	Dwarf *dwarf;
	size_t size; /* of its sections, inflated */
	uint64_t code_start; /* code that the linker dropped seems to lie below this */
	const struct section *lines, *strings, *paths; /* .debug_line, _str and _line_str */
	bool is_big_endian;
};

MUST_USE struct error *source_file_open(const struct source_input *input,
					struct source_file **file);
void source_file_close(struct source_file *file);
/* Finds the unit in a .dwo file that `skeleton` stands for, and adds that file to `size`. */
bool source_file_split_unit(struct source_file *file, Dwarf_Die *skeleton, Dwarf_Die *unit);

/* The string in an attribute of this very DIE, or NULL. */
const char *die_string(Dwarf_Die *die, unsigned attribute);
