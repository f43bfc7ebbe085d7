#include "binary/elf/section.h"

#include <libdeflate.h>
#include <zstd.h>

#include "base/memory.h"

/* ELFCOMPRESS_ZSTD, which older headers lack. */
#define COMPRESSED_BY_ZSTD 2
/* Deflate cannot do better, and real debug data shrinks about five times. */
#define RATIO_LIMIT 1032

struct cursor section_file_part(Elf *elf, uint64_t offset, uint64_t size)
{
	size_t file_size = 0;
	const char *bytes = elf_rawfile(elf, &file_size);
	struct cursor file = cursor_after(cursor_of(bytes, bytes ? file_size : 0), offset);

	return cursor_part(&file, size);
}

static const char *section_search(Elf *elf, const char *wanted, GElf_Shdr *header)
{
	size_t names;

	if (elf_getshdrstrndx(elf, &names))
		return NULL;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *name;

		if (!gelf_getshdr(section, header) || header->sh_type == SHT_NOBITS)
			continue;
		name = elf_strptr(elf, names, header->sh_name);
		if (name && (!strcmp(name, wanted) ||
			     (!strncmp(name, ".zdebug", 7) && !strcmp(name + 2, wanted + 1))))
			return name;
	}
	return NULL;
}

bool section_find(Elf *elf, const char *name, GElf_Shdr *header)
{
	return section_search(elf, name, header);
}

static bool zlib_inflate(struct cursor in, void *out, size_t size)
{
	struct libdeflate_decompressor *state = memory_check(libdeflate_alloc_decompressor());
	bool inflated = !libdeflate_zlib_decompress(state, in.at, in.left, out, size, NULL);

	libdeflate_free_decompressor(state);
	return inflated;
}

static bool section_inflate(struct section *section, struct cursor in, uint32_t type, uint64_t size)
{
	if (in.overrun || size / RATIO_LIMIT > in.left)
		return false;
	/* Not memory_new(): a size that is too large costs only this section. */
	section->bytes = section->inflated = malloc(size + 1);
	section->size = size;
	if (!section->inflated)
		return false;
	if (type == COMPRESSED_BY_ZSTD)
		return ZSTD_decompress(section->inflated, size, in.at, in.left) == size;
	return type == ELFCOMPRESS_ZLIB && zlib_inflate(in, section->inflated, size);
}

struct error *section_load(Elf *elf, const char *name, struct section *section)
{
	GElf_Shdr header;
	const char *found = section_search(elf, name, &header);
	uint32_t type = ELFCOMPRESS_ZLIB;
	struct cursor in;
	uint64_t size;

	*section = (struct section){ 0 };
	if (!found)
		return NULL;
	in = section_file_part(elf, header.sh_offset, header.sh_size);
	if (in.overrun)
		return error_new("its section %s lies beyond the end of the file", name);
	if (header.sh_flags & SHF_COMPRESSED) {
		bool is_wide = gelf_getclass(elf) == ELFCLASS64;

		type = is_wide ? (uint32_t)cursor_u64(&in) : cursor_u32(&in);
		size = is_wide ? cursor_u64(&in) : cursor_u32(&in);
		cursor_bytes(&in, is_wide ? 8 : 4);
	} else if (found[1] == 'z') {
		cursor_bytes(&in, strlen("ZLIB"));
		size = __builtin_bswap64(cursor_u64(&in));
	} else {
		*section = (struct section){ in.at, in.left, header.sh_addr };
		return NULL;
	}
	errno = 0;
	if (section_inflate(section, in, type, size))
		return NULL;
	bool lacks_memory = errno == ENOMEM;

	section_free(section);
	if (lacks_memory)
		return error_memory("its section %s, of %lu MiB", name, size / MIB + 1);
	return error_new("its compressed section %s is damaged", name);
}

bool relocation_read(Elf_Data *table, int index, int64_t no_addend, GElf_Rela *relocation)
{
	GElf_Rel bare;

	if (table->d_type != ELF_T_REL)
		return gelf_getrela(table, index, relocation);
	if (!gelf_getrel(table, index, &bare))
		return false;
	*relocation = (GElf_Rela){ bare.r_offset, bare.r_info, no_addend };
	return true;
}

void section_free(struct section *section)
{
	free(section->inflated);
	*section = (struct section){ 0 };
}
