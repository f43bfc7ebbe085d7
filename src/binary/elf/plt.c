/*
 * Names for PLT entries. Linkers order and size them in many ways, so each entry is decoded: it
 * jumps through a slot of the GOT, and the slot's relocation names the callee.
 */
#include "base/containers/hash.h"
#include "base/cursor.h"
#include "binary/elf/image_symbols.h"
#include "binary/elf/section.h"

#define X86_ENDBR64 0xfa1e0ff3
#define X86_BND 0xf2
#define X86_JUMP_THROUGH_MEMORY 0x25ff
#define X86_ENDBR32 0xfb1e0ff3
#define X86_JUMP_THROUGH_EBX 0xa3ff
#define ARM64_BTI_C 0xd503245f

/* Returns the size of the code that finds the slot, or 0 if no entry starts here. */
typedef size_t stub_decoder(struct cursor code, uint64_t address, uint64_t *slot);

static size_t stub_decode_x86(struct cursor code, uint64_t address, uint64_t *slot)
{
	size_t size = code.left;

	if (code.left >= 4 && load_u32(code.at) == X86_ENDBR64)
		cursor_bytes(&code, 4);
	if (code.left && *code.at == X86_BND)
		cursor_bytes(&code, 1);
	if (cursor_u16(&code) != X86_JUMP_THROUGH_MEMORY)
		return 0;
	int64_t displacement = (int32_t)cursor_u32(&code);

	size -= code.left;
	*slot = address + size + (uint64_t)displacement;
	return code.overrun ? 0 : size;
}

/* Where the code may lie anywhere, ebx points to the GOT. `slot` comes in as that address. */
static size_t stub_decode_x86_32(struct cursor code, uint64_t address, uint64_t *slot)
{
	size_t size = code.left;

	(void)address;
	if (code.left >= 4 && load_u32(code.at) == X86_ENDBR32)
		cursor_bytes(&code, 4);
	uint16_t jump = cursor_u16(&code);

	if (jump != X86_JUMP_THROUGH_MEMORY && jump != X86_JUMP_THROUGH_EBX)
		return 0;
	*slot = (uint32_t)(cursor_u32(&code) + (jump == X86_JUMP_THROUGH_EBX ? *slot : 0));
	return code.overrun ? 0 : size - code.left;
}

static size_t stub_decode_arm64(struct cursor code, uint64_t address, uint64_t *slot)
{
	uint32_t adrp = cursor_u32(&code);
	size_t skipped = adrp == ARM64_BTI_C ? 4 : 0;

	if (skipped)
		adrp = cursor_u32(&code);
	uint32_t load = cursor_u32(&code);

	/* adrp x16, PAGE; ldr x17, [x16, OFFSET] */
	if ((adrp & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211)
		return 0;
	uint64_t pages = (adrp >> 3 & 0x1ffffc) | (adrp >> 29 & 3);

	pages = (pages ^ 0x100000) - 0x100000;
	*slot = (((address + skipped) >> 12) + pages) * 4096 + (uint64_t)(load >> 10 & 0xfff) * 8;
	return skipped + 8;
}

static const struct stub_format {
	uint16_t machine;
	uint8_t alignment, largest;
	uint32_t indirect_relocation;
	stub_decoder *decode;
} formats[] = {
	{ EM_X86_64, 8, 16, R_X86_64_IRELATIVE, stub_decode_x86 },
	{ EM_386, 8, 16, R_386_IRELATIVE, stub_decode_x86_32 },
	{ EM_AARCH64, 4, 24, R_AARCH64_IRELATIVE, stub_decode_arm64 },
};

struct stubs {
	const struct image *binary;
	const struct stub_format *format;
	const struct image_table *dynamic;
	struct symbols *symbols;
	uint64_t table; /* the address of the GOT */
	VECTOR(struct stub { uint64_t offset, size; }) found;
	struct map unnamed; /* from a slot to its number in `found` */
};

static void stubs_decode(struct stubs *stubs, const struct image_section *section)
{
	struct text code = image_section_bytes(stubs->binary, &section->header);
	size_t first = stubs->found.count;
	uint64_t offset, slot;

	if (!segments_offset(&stubs->binary->segments, section->header.sh_addr, &offset))
		return;
	/* The code that calls the dynamic linker has the section's name. */
	if (!strcmp(section->name, ".plt"))
		symbols_add(stubs->symbols, offset, code.length, ".plt", RANK_UNSIZED);
	for (size_t at = 0, size; at < code.length;
	     at += align_up(MAX_OF(size, 1), stubs->format->alignment)) {
		slot = stubs->table;
		size = stubs->format->decode(cursor_of(code.data + at, code.length - at),
					     section->header.sh_addr + at, &slot);
		if (!size)
			continue;
		if (stubs->found.count > first) {
			struct stub *previous = vector_last(&stubs->found);

			previous->size = MIN_OF(previous->size, offset + at - previous->offset);
		}
		map_insert(&stubs->unnamed, slot)->number = stubs->found.count;
		vector_push(&stubs->found,
			    (struct stub){ offset + at,
					   MIN_OF(code.length - at, stubs->format->largest) });
	}
}

static void stub_name(struct stubs *stubs, struct stub stub, const GElf_Rela *relocation)
{
	struct symbol_candidate indirect = { stub.offset, .size = (uint32_t)stub.size,
					     .rank = RANK_INDIRECT_STUB, .binding = STB_GLOBAL };
	GElf_Sym entry;
	const char *name =
		image_table_entry(stubs->dynamic, GELF_R_SYM(relocation->r_info), &entry);

	if (name)
		symbols_add(stubs->symbols, stub.offset, stub.size, name, RANK_STUB);
	else if (GELF_R_TYPE(relocation->r_info) == stubs->format->indirect_relocation &&
		 segments_offset(&stubs->binary->segments, (uint64_t)relocation->r_addend,
				 &indirect.resolver))
		vector_push(&stubs->symbols->candidates, indirect);
}

/* Backwards, because the relative relocations come first, and there can be millions. */
static void stubs_name(struct stubs *stubs, Elf_Data *relocations)
{
	size_t count = relocations ? relocations->d_size / (relocations->d_type == ELF_T_REL ?
								    sizeof(Elf32_Rel) :
								    sizeof(Elf64_Rela)) :
				     0;
	GElf_Rela relocation;

	while (stubs->unnamed.entries.count && count &&
	       relocation_read(relocations, (int)--count, -1, &relocation)) {
		const struct map_entry *entry = map_find(&stubs->unnamed, relocation.r_offset);

		if (entry) {
			stub_name(stubs, stubs->found.items[entry->number], &relocation);
			map_remove(&stubs->unnamed, relocation.r_offset);
		}
	}
}

void image_add_stubs(const struct image *binary, const struct image_table *dynamic,
		     struct symbols *symbols)
{
	struct stubs stubs = { binary, NULL, dynamic, symbols };
	AUTO_VECTOR VECTOR(Elf_Scn *) relocations = { 0 };

	for (size_t i = 0; i < COUNT_OF(formats); i++)
		if (formats[i].machine == binary->machine)
			stubs.format = &formats[i];
	for (struct image_section section = { 0 };
	     binary->machine == EM_386 && image_next_section(binary, &section);)
		if (!strcmp(section.name, ".got.plt") ||
		    (!stubs.table && !strcmp(section.name, ".got")))
			stubs.table = section.header.sh_addr;
	for (struct image_section section = { 0 };
	     stubs.format && image_next_section(binary, &section);) {
		struct text name = text_of(section.name);

		if (text_starts(name, ".plt") || text_is(name, ".iplt"))
			stubs_decode(&stubs, &section);
		else if ((section.header.sh_type == SHT_RELA ||
			  section.header.sh_type == SHT_REL) &&
			 (section.header.sh_flags & SHF_ALLOC))
			vector_push(&relocations, section.handle);
	}
	while (relocations.count)
		stubs_name(&stubs, elf_getdata(relocations.items[--relocations.count], NULL));
	vector_free(&stubs.found);
	map_free(&stubs.unnamed);
}
