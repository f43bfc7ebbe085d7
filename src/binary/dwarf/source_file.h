/*
 * Opens the files that hold DWARF. libdw is shown only the sections that are needed, since it
 * inflates all that it sees. Private to source*.c and probe*.c.
 */
#pragma once

#include <elfutils/libdw.h>

#include "base/buffer.h"
#include "binary/dwarf/source.h"
#include "binary/elf/section.h"

struct source_file {
	Dwarf *dwarf;
	size_t size; /* of its sections, inflated */
	uint64_t code_start; /* code that the linker dropped seems to lie below this */
	uint64_t bias; /* how far its addresses lie above those that are asked for */
	const struct section *lines, *strings, *paths; /* .debug_line, _str and _line_str */
	const struct section *addresses, *ranges; /* .debug_addr and _ranges */
	struct package *package; /* or NULL; see source_file_packed_unit() */
	bool is_big_endian;
};

/* An ELF file that exists only in memory, with just the sections that libdw is to see. */
struct section_view {
	Dwarf *dwarf;
	Elf *elf;
	struct buffer names;
	char *path; /* without links, as libdw knows it; may be NULL */
};

/* It has the class and byte order of `model`, and borrows the sections. Close it even on failure.
 */
MUST_USE struct error *section_view_open(struct section_view *view, Elf *model, const char *path,
					 const char *const *names, const struct section *sections,
					 size_t count);
void section_view_close(struct section_view *view);

/* libdw trusts that the last string of a table ends. */
static inline void section_end_strings(struct section *section)
{
	while (section->size && section->bytes[section->size - 1])
		section->size--;
}

/* Reads `size` bytes in the file's byte order. */
static inline uint64_t source_number(const struct source_file *file, struct cursor *in, size_t size)
{
	const uint8_t *bytes = cursor_bytes(in, size);
	uint64_t number = 0;

	for (size_t i = 0; bytes && i < size; i++)
		number = number << 8 | bytes[file->is_big_endian ? i : size - 1 - i];
	return number;
}

MUST_USE struct error *source_file_open(const struct source_input *input,
					struct source_file **file);
void source_file_close(struct source_file *file);
/* Finds the unit in a .dwo file that `skeleton` stands for, and adds that file to `size`. */
bool source_file_split_unit(struct source_file *file, Dwarf_Die *skeleton, Dwarf_Die *unit);
/*
 * The same, but a .dwp package comes first. Ask once for a skeleton. libdw may not know that the
 * two belong together: take the DIEs' ranges from package_ranges(), and their files from the
 * skeleton.
 */
bool source_file_packed_unit(struct source_file *file, Dwarf_Die *skeleton, Dwarf_Die *unit);

/* The string in an attribute of this very DIE, or NULL. */
const char *die_string(Dwarf_Die *die, unsigned attribute);
