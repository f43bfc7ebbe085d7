/*
 * A .dwp package holds the split units of a whole program, and an index of where each one's parts
 * lie. Debian 12's libdw cannot read that index, so it is shown one unit at a time, as if that were
 * a file of its own. Private to source*.c.
 */
#pragma once

#include "binary/dwarf/source_file.h"

struct package;

/* `fd` is borrowed. `file` has the skeletons, and must outlast the package. */
MUST_USE struct error *package_open(int fd, const char *path, struct source_file *file,
				    struct package **package);
void package_free(struct package *package);
/* Finds the unit that `skeleton` stands for. */
bool package_unit(struct package *package, Dwarf_Die *skeleton, Dwarf_Die *unit);
/* dwarf_ranges(), also for the DIEs of a package, which may be NULL. */
ptrdiff_t package_ranges(const struct package *package, Dwarf_Die *die, ptrdiff_t next,
			 Dwarf_Addr *base, Dwarf_Addr *start, Dwarf_Addr *end);
