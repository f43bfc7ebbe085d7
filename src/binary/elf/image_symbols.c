#include "binary/elf/image_symbols.h"

#include <errno.h>

#include "binary/disasm/instruction.h"

/* Where a section's symbols go. */
struct placement {
	uint64_t first_value, offset;
	uint64_t size; /* 0 for a section that is not mapped from the file */
	bool is_code;
};

struct error *image_table_open(const struct image *image, unsigned type, struct image_table *table)
{
	Elf *elf = image->elf;

	*table = (struct image_table){ 0 };
	for (struct image_section section = { 0 }; image_next_section(image, &section);) {
		GElf_Shdr names;

		if (section.header.sh_type != type || !section.header.sh_size)
			continue;
		errno = 0;
		table->entries = elf_getdata(section.handle, NULL);
		if (errno == ENOMEM)
			memory_check(table->entries);
		if (gelf_getshdr(elf_getscn(elf, section.header.sh_link), &names) &&
		    names.sh_type == SHT_STRTAB)
			table->names = image_section_bytes(image, &names);
		if (!table->entries || table->entries->d_type != ELF_T_SYM ||
		    !table->names.length || table->names.data[table->names.length - 1])
			return error_new("%s is damaged: its symbol table cannot be read",
					 image->path);
		table->count = table->entries->d_size / gelf_fsize(elf, ELF_T_SYM, 1, EV_CURRENT);
		break;
	}
	return NULL;
}

const char *image_table_entry(const struct image_table *table, size_t index, GElf_Sym *entry)
{
	if (index >= table->count || !gelf_getsym(table->entries, (int)index, entry) ||
	    !entry->st_name || entry->st_name >= table->names.length)
		return NULL;
	return table->names.data + entry->st_name;
}

/* `module_size` grows as the kernel lays out a module's code: in order, without the init code. */
static struct placement section_place(const struct image_section *section,
				      const struct image *binary, uint64_t *module_size)
{
	const GElf_Shdr *header = &section->header;
	struct placement place = { .is_code = header->sh_flags & SHF_EXECINSTR };

	if (!(header->sh_flags & SHF_ALLOC) || (header->sh_flags & SHF_TLS))
		return place;
	if (binary->type != ET_REL) {
		place.first_value = header->sh_addr;
		if (segments_offset(&binary->segments, header->sh_addr, &place.offset) ||
		    (header->sh_flags & SHF_WRITE &&
		     segments_bss_offset(&binary->segments, header->sh_addr, &place.offset)))
			place.size = header->sh_size;
	} else if (place.is_code && !text_starts(text_of(section->name), ".init")) {
		place.offset = align_up(*module_size, MAX_OF(header->sh_addralign, 1));
		place.size = header->sh_size;
		*module_size = place.offset + place.size;
	}
	return place;
}

void image_place_code(const struct image *binary, struct segments *code)
{
	uint64_t module_size = 0;

	for (struct image_section section = { 0 }; image_next_section(binary, &section);) {
		struct placement place = section_place(&section, binary, &module_size);

		if (place.is_code && place.size && section.header.sh_type != SHT_NOBITS)
			vector_push(code, (struct segment){ section.header.sh_offset, place.offset,
							    place.size });
	}
}

static bool is_wanted(const GElf_Sym *entry, const char *name, const struct placement *place)
{
	unsigned type = GELF_ST_TYPE(entry->st_info);
	unsigned visibility = GELF_ST_VISIBILITY(entry->st_other);

	if (type == STT_FUNC || type == STT_GNU_IFUNC || type == STT_OBJECT)
		return true;
	/* "$x" and "$d" only tell Arm's code from its data. */
	return type == STT_NOTYPE && place->is_code && visibility != STV_HIDDEN &&
	       visibility != STV_INTERNAL && name[0] != '$';
}

static enum symbol_rank entry_rank(const GElf_Sym *entry)
{
	unsigned binding = GELF_ST_BIND(entry->st_info);

	if (!entry->st_size)
		return RANK_UNSIZED;
	if (GELF_ST_TYPE(entry->st_info) == STT_NOTYPE)
		return RANK_LABEL;
	if (binding == STB_WEAK)
		return RANK_WEAK;
	return binding == STB_GLOBAL ? RANK_GLOBAL : RANK_LOCAL;
}

void image_add_symbols(const struct image *image, const struct image_table *table,
		       const struct image *binary, struct symbols *symbols)
{
	AUTO_VECTOR VECTOR(struct placement) places = { 0 };
	uint64_t module_size = 0;

	vector_extend(&places, 1);
	for (struct image_section section = { 0 };
	     places.count < SHN_LORESERVE && image_next_section(image, &section);)
		vector_push(&places, section_place(&section, binary, &module_size));
	vector_reserve(&symbols->candidates, MIN_OF(table->count, SYMBOL_COUNT_LIMIT));
	for (size_t i = 0; i < table->count; i++) {
		GElf_Sym entry;
		const char *name = image_table_entry(table, i, &entry);

		if (!name || entry.st_shndx >= places.count)
			continue;
		const struct placement *place = &places.items[entry.st_shndx];
		uint64_t within = entry.st_value - place->first_value;

		/* The lowest bit marks Thumb code. */
		if (image->machine == EM_ARM && GELF_ST_TYPE(entry.st_info) == STT_FUNC)
			within &= ~UINT64_C(1);
		if (within >= place->size || !is_wanted(&entry, name, place))
			continue;
		uint64_t room = place->size - within;

		/* In a stripped binary, functions without names may come before the next symbol. */
		if (!entry.st_size && place->is_code && image == binary && !binary->has_symbols &&
		    place->offset + within < binary->bytes.length)
			room = function_size(code_after(
				(struct code){ (const uint8_t *)binary->bytes.data,
					       MIN_OF(binary->bytes.length, place->offset + place->size),
					       instruction_set_of(binary->machine) },
				place->offset + within)) ?: room;
		symbols_add_bound(symbols, place->offset + within,
				  entry.st_size ? MIN_OF(entry.st_size, room) : room, name,
				  entry_rank(&entry), GELF_ST_BIND(entry.st_info));
	}
}
