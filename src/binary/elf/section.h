/*
 * The bytes of an ELF section, inflated if need be. Unlike elf_compress(), this leaves the file's
 * handle as it was, knows zstd, and is more than twice as fast.
 */
#pragma once

#include <errno.h>
#include <gelf.h>

#include "base/cursor.h"
#include "base/memory.h"

/*
 * A handle on a file that is in memory, for one more reader, which then waits for no other. Handles
 * are large, so end it soon: sections outlast it. NULL is a handle that has nothing.
 */
static inline Elf *elf_of_bytes(struct text bytes)
{
	errno = 0;
	Elf *elf = elf_memory((char *)bytes.data, bytes.length);

	return errno == ENOMEM ? memory_check(elf) : elf;
}

static inline void elf_release(Elf **elf)
{
	elf_end(*elf);
}

#define AUTO_ELF CLEANUP(elf_release)

struct section {
	const uint8_t *bytes;
	size_t size;
	uint64_t address;
	void *inflated; /* `bytes`, unless those are borrowed from the file */
};

/* From `address` to the end of the section. The cursor has overrun if that is outside it. */
static inline struct cursor section_cursor(const struct section *section, uint64_t address)
{
	return cursor_after(cursor_of(section->bytes, section->size), address - section->address);
}

/* `size` bytes at `offset` of the file. The cursor has overrun if the file is shorter. */
struct cursor section_file_part(Elf *elf, uint64_t offset, uint64_t size);
/* Finds a section that has contents. ".debug_X" also finds ".zdebug_X". */
bool section_find(Elf *elf, const char *name, GElf_Shdr *header);
/* A section that is absent is empty, and no error. */
MUST_USE struct error *section_load(Elf *elf, const char *name, struct section *section);
void section_free(struct section *section);
/* 32-bit x86 has tables without addends, and then `no_addend` is given. */
bool relocation_read(Elf_Data *table, int index, int64_t no_addend, GElf_Rela *relocation);
