/* Finds the entry that covers an address. */
#include "binary/cfi.h"

#include <dwarf.h>

#include "base/vector.h"
#include "binary/cfi_entry.h"

/* Where the code of an FDE starts, and where the FDE is in its section. */
struct place {
	uint64_t start, offset;
};

struct table {
	struct cfi_section section;
	/* The linker's sorted index: pairs of 32-bit distances from `base`, to code and to FDE. */
	const uint8_t *pairs;
	size_t pair_count;
	uint64_t base;
	/* Made here, when there is no such index. */
	VECTOR(struct place) places;
};

#define PAIR_SIZE 8

struct cfi {
	struct table eh_frame, debug_frame;
};

static bool segment_find(Elf *elf, uint32_t type, const uint64_t *holding, GElf_Phdr *segment)
{
	for (int i = 0; gelf_getphdr(elf, i, segment); i++)
		if (segment->p_type == type &&
		    (!holding || *holding - segment->p_vaddr < segment->p_filesz))
			return true;
	return false;
}

/* What is loaded at `address`, to the end of its segment. This needs no section headers. */
static struct section loaded_at(Elf *elf, uint64_t address)
{
	GElf_Phdr segment;
	struct cursor in;

	if (!segment_find(elf, PT_LOAD, &address, &segment))
		return (struct section){ 0 };
	in = section_file_part(elf, segment.p_offset, segment.p_filesz);
	cursor_bytes(&in, address - segment.p_vaddr);
	return (struct section){ in.at, in.left, address };
}

/* Reads .eh_frame_hdr, which says where .eh_frame is and nearly always indexes it. */
static void header_read(Elf *elf, struct table *table)
{
	uint8_t version, pointer_encoding, count_encoding, pair_encoding;
	uint64_t address, count;
	struct section header;
	GElf_Phdr segment;
	struct cursor in;

	if (!segment_find(elf, PT_GNU_EH_FRAME, NULL, &segment) || !segment.p_filesz)
		return;
	header = loaded_at(elf, segment.p_vaddr);
	in = cursor_of(header.bytes, header.size);
	version = cursor_u8(&in);
	pointer_encoding = cursor_u8(&in);
	count_encoding = cursor_u8(&in);
	pair_encoding = cursor_u8(&in);
	address = cfi_pointer_read(&in, pointer_encoding, &header);
	if (version != 1 || in.overrun)
		return;
	table->section.data = loaded_at(elf, address);
	count = cfi_pointer_read(&in, count_encoding, &header);
	table->pairs = cursor_array(&in, count, PAIR_SIZE);
	table->base = header.address;
	if (!in.overrun && pair_encoding == (DW_EH_PE_datarel | DW_EH_PE_sdata4))
		table->pair_count = count;
}

static int place_compare(const void *left, const void *right)
{
	const struct place *a = left, *b = right;

	return a->start != b->start ? COMPARE(a->start, b->start) : COMPARE(a->offset, b->offset);
}

static void table_index(Elf *elf, const char *name, struct table *table)
{
	struct section named;
	uint64_t offset = 0;

	error_free(section_load(elf, name, &named));
	if (named.bytes)
		table->section.data = named;
	do {
		struct cfi_entry entry;

		/* The entries of functions that the linker dropped start at 0. */
		if (cfi_entry_read(&table->section, offset, &entry) && entry.start && entry.size)
			vector_push(&table->places, (struct place){ entry.start, offset });
	} while ((offset = cfi_entry_next(&table->section, offset)));
	vector_sort(&table->places, place_compare);
}

static size_t table_count(const struct table *table)
{
	return table->pair_count + table->places.count;
}

static struct place table_at(const struct table *table, size_t position)
{
	const uint8_t *pair;

	if (!table->pair_count)
		return table->places.items[position];
	pair = table->pairs + position * PAIR_SIZE;
	return (struct place){ table->base + (uint64_t)(int32_t)load_u32(pair),
			       table->base + (uint64_t)(int32_t)load_u32(pair + 4) -
				       table->section.data.address };
}

static bool table_find(const struct table *table, uint64_t address, struct cfi_row *row)
{
	size_t first = 0, count = table_count(table);
	struct cfi_entry entry;

	if (!count)
		return false;
	for (; count > 1; count -= count / 2)
		if (table_at(table, first + count / 2).start <= address)
			first += count / 2;
	return cfi_entry_read(&table->section, table_at(table, first).offset, &entry) &&
	       address - entry.start < entry.size && cfi_entry_run(&entry, address, row);
}

struct cfi *cfi_new(Elf *elf)
{
	GElf_Ehdr header;
	struct cfi *cfi;

	if (!gelf_getehdr(elf, &header) || header.e_ident[EI_CLASS] != ELFCLASS64 ||
	    header.e_ident[EI_DATA] != ELFDATA2LSB || header.e_type == ET_REL)
		return NULL;
	cfi = NEW(struct cfi);
	header_read(elf, &cfi->eh_frame);
	if (!cfi->eh_frame.pair_count)
		table_index(elf, ".eh_frame", &cfi->eh_frame);
	cfi->debug_frame.section.is_debug_frame = true;
	table_index(elf, ".debug_frame", &cfi->debug_frame);
	if (table_count(&cfi->eh_frame) || table_count(&cfi->debug_frame))
		return cfi;
	cfi_free(cfi);
	return NULL;
}

static void table_free(struct table *table)
{
	section_free(&table->section.data);
	vector_free(&table->places);
}

void cfi_free(struct cfi *cfi)
{
	if (!cfi)
		return;
	table_free(&cfi->eh_frame);
	table_free(&cfi->debug_frame);
	free(cfi);
}

bool cfi_find(const struct cfi *cfi, uint64_t address, struct cfi_row *row)
{
	return table_find(&cfi->eh_frame, address, row) ||
	       table_find(&cfi->debug_frame, address, row);
}
