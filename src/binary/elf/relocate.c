#include "binary/elf/relocate.h"

#include "base/containers/hash.h"

/* Sections that hold none of the symbols go here, beyond any module and within 32 bits. */
#define UNPLACED_ADDRESS 0x70000000

struct linker {
	Elf *elf;
	uint16_t machine;
	Elf_Data *symbols;
	size_t symbol_names; /* a section's number */
	VECTOR(uint64_t) addresses; /* by section */
};

/* What the symbols say of one name. It places a section only if each list has it once. */
struct anchor {
	uint64_t start, value;
	size_t section, known_count, file_count;
};

static struct map_entry *name_entry(struct map *names, const char *name)
{
	return map_insert(names, hash_bytes(name, strlen(name), 0));
}

static void sections_list(struct linker *linker)
{
	GElf_Shdr header;

	vector_push(&linker->addresses, 0);
	for (Elf_Scn *section = NULL;
	     (section = elf_nextscn(linker->elf, section)) && gelf_getshdr(section, &header);) {
		vector_push(&linker->addresses, header.sh_flags & SHF_ALLOC ? UNPLACED_ADDRESS : 0);
		if (header.sh_type == SHT_SYMTAB) {
			linker->symbols = elf_getdata(section, NULL);
			linker->symbol_names = header.sh_link;
		}
	}
}

static void sections_place(struct linker *linker, const struct symbols *known)
{
	AUTO_FREE struct anchor *anchors = memory_new(known->candidates.count, sizeof(*anchors));
	struct anchor *end = anchors;
	CLEANUP(map_free) struct map names = { 0 };
	GElf_Sym symbol;

	vector_each(candidate, &known->candidates) {
		if (candidate->rank > RANK_GLOBAL)
			continue;
		struct map_entry *entry = name_entry(&names, candidate->name);
		struct anchor *anchor = entry->pointer = entry->pointer ?: end++;

		anchor->start = candidate->start;
		anchor->known_count++;
	}
	for (int i = 0; gelf_getsym(linker->symbols, i, &symbol); i++) {
		const char *name = elf_strptr(linker->elf, linker->symbol_names, symbol.st_name);
		struct anchor *anchor = name ? name_entry(&names, name)->pointer : NULL;

		if (!anchor || GELF_ST_TYPE(symbol.st_info) != STT_FUNC)
			continue;
		anchor->value = symbol.st_value;
		anchor->section = symbol.st_shndx;
		anchor->file_count++;
	}
	for (const struct anchor *anchor = anchors; anchor < end; anchor++)
		if (anchor->known_count == 1 && anchor->file_count == 1 && anchor->section &&
		    anchor->section < linker->addresses.count)
			linker->addresses.items[anchor->section] =
				RELOCATION_BASE + anchor->start - anchor->value;
}

/* The size of the address or offset that a type stores. 0 for the types that lines do not need. */
static size_t relocation_size(uint16_t machine, uint64_t type)
{
	if (machine == EM_X86_64)
		return type == R_X86_64_64 ? 8 : type == R_X86_64_32 ? 4 : 0;
	if (machine == EM_AARCH64)
		return type == R_AARCH64_ABS64 ? 8 : type == R_AARCH64_ABS32 ? 4 : 0;
	return type == R_386_32 ? 4 : 0;
}

static bool section_relocate(const struct linker *linker, Elf_Data *table, struct section *section)
{
	GElf_Rela relocation;
	GElf_Sym symbol;

	if (!section->inflated)
		section->bytes = section->inflated = memcpy(memory_resize(NULL, section->size, 1),
							    section->bytes, section->size);
	for (int i = 0; table && relocation_read(table, i, 0, &relocation); i++) {
		size_t size = relocation_size(linker->machine, GELF_R_TYPE(relocation.r_info));
		uint64_t value = (uint64_t)relocation.r_addend;

		if (!size)
			continue;
		if (size > section->size || relocation.r_offset > section->size - size ||
		    !gelf_getsym(linker->symbols, (int)GELF_R_SYM(relocation.r_info), &symbol))
			return false;
		uint8_t *place = (uint8_t *)section->inflated + relocation.r_offset;

		/* Without addends in the table, they are in the places themselves. */
		if (table->d_type == ELF_T_REL)
			memcpy(&value, place, size);
		value += symbol.st_value;
		if (symbol.st_shndx < linker->addresses.count)
			value += linker->addresses.items[symbol.st_shndx];
		memcpy(place, &value, size);
	}
	return table;
}

/* The relocations of the section that lies at `offset` of the file, or NULL. */
static Elf_Scn *relocations_find(Elf *elf, uint64_t offset)
{
	GElf_Shdr header, target;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) &&
		    (header.sh_type == SHT_RELA || header.sh_type == SHT_REL) &&
		    gelf_getshdr(elf_getscn(elf, header.sh_info), &target) &&
		    target.sh_type != SHT_NOBITS && target.sh_offset == offset)
			return section;
	return NULL;
}

struct error *sections_relocate(Elf *elf, const struct symbols *symbols, const char *const *names,
				struct section *sections, size_t count)
{
	struct linker linker = { elf };
	struct error *error = NULL;
	GElf_Ehdr file;

	if (!gelf_getehdr(elf, &file) || file.e_ident[EI_DATA] != ELFDATA2LSB ||
	    (file.e_machine != EM_X86_64 && file.e_machine != EM_AARCH64 &&
	     file.e_machine != EM_386))
		return error_new("only modules for x86 and little-endian aarch64 can be relocated");
	linker.machine = file.e_machine;
	sections_list(&linker);
	sections_place(&linker, symbols);
	for (size_t i = 0; i < count && !error; i++) {
		GElf_Shdr header;
		Elf_Scn *table = sections[i].size && section_find(elf, names[i], &header) ?
					 relocations_find(elf, header.sh_offset) :
					 NULL;

		if (table && !section_relocate(&linker, elf_getdata(table, NULL), &sections[i]))
			error = error_new("the relocations of its section %s are damaged",
					  names[i]);
	}
	vector_free(&linker.addresses);
	return error;
}
