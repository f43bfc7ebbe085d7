/*
 * The line tables of DWARF 2 to 5. libdw allocates and sorts every row of a unit, which takes it
 * longer than all else that a profile asks of it. Private to source.c.
 */
#pragma once

#include "base/containers/hash.h"
#include "binary/dwarf/source_file.h"

struct line_table;

/* The tables of one file that have been asked for. A zeroed one has none. */
struct line_tables {
	struct map by_offset;
	size_t bytes_read;
	struct arena arena;
};

/* A file as a table names it. `folder` is NULL if that is the folder of the compilation. */
struct line_file {
	const char *folder, *name;
	const char *path; /* for the caller to fill */
};

/* Of a damaged table, the part before the damage is used. */
const struct line_table *line_tables_get(struct line_tables *tables, const struct source_file *file,
					 Dwarf_Die *unit);
void line_tables_free(struct line_tables *tables);

/* NULL if there is no such file. */
struct line_file *line_table_file(const struct line_table *table, uint64_t number);
/* NULL if the table does not cover the address. */
struct line_file *line_table_find(const struct line_table *table, uint64_t address, uint32_t *line);
