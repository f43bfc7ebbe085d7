/* The symbols of ELF images. All of this uses their own handles, so one thread at a time. */
#pragma once

#include "binary/elf/image.h"
#include "binary/elf/symbols.h"

/* A symbol table, read where it is mapped. */
struct image_table {
	Elf_Data *entries;
	size_t count;
	struct text names; /* ends with a zero */
};

/* `type` is SHT_SYMTAB or SHT_DYNSYM. The table is empty if the image has none. */
MUST_USE struct error *image_table_open(const struct image *image, unsigned type,
					struct image_table *table);
/* Reads an entry and returns its name, or NULL if it has none. */
const char *image_table_entry(const struct image_table *table, size_t index, GElf_Sym *entry);

/* Adds a table of `image`, which is `binary` or a debug file of it, at `binary`'s offsets. */
void image_add_symbols(const struct image *image, const struct image_table *table,
		       const struct image *binary, struct symbols *symbols);
/* Adds the sections that hold code: each one's place in the file, as `address`, and its offset. */
void image_place_code(const struct image *binary, struct segments *code);
/* Adds the PLT entries. */
void image_add_stubs(const struct image *binary, const struct image_table *dynamic,
		     struct symbols *symbols);
