/*
 * A kernel module has not been linked, so its debug sections lack their addresses and their
 * references to each other. This fills them in. Private to source_file.c.
 */
#pragma once

#include "binary/elf/section.h"
#include "binary/elf/symbols.h"

/* Code is put this far above its offset in the module, since DWARF takes address 0 for none. */
#define RELOCATION_BASE 0x1000

/*
 * Each code section is put where `symbols` has its functions, so that lines and names agree however
 * the kernel laid the module out. Sections with these `names` are loaded already, and are changed.
 */
MUST_USE struct error *sections_relocate(Elf *elf, const struct symbols *symbols,
					 const char *const *names, struct section *sections,
					 size_t count);
