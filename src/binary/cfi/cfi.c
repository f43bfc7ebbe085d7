/* Finds the entry that covers an address. */
#include "binary/cfi/cfi.h"

#include <dwarf.h>

#include "base/containers/bucket_index.h"
#include "base/containers/hash.h"
#include "base/os/lock.h"
#include "binary/cfi/cfi_entry.h"
#include "binary/cfi/cfi_infer.h"
#include "binary/cfi/sframe.h"
#include "binary/disasm/instruction.h"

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
	struct bucket_index buckets;
	struct map checkpoints; /* by the offset of the entry */
};

#define PAIR_SIZE 8

/* Linkers make two to five loaded segments. */
#define SEGMENT_LIMIT 16
/* A function with a longer program has many places to be sampled in, so it gets checkpoints. */
#define SHORT_PROGRAM KIB
/* Checkpoints take twice the room of their programs, which in a damaged file can overlap. */
#define MARKED_SIZE_LIMIT (16 * MIB)

struct cfi {
	const struct arch *arch;
	uint64_t entry_point;
	struct section segments[SEGMENT_LIMIT];
	struct table eh_frame, debug_frame;
	struct sframe *sframe;
	pthread_mutex_t lock; /* for the checkpoints */
	size_t marked_size; /* of the programs that have them */
};

/* Returns the address of .eh_frame_hdr, or 0. This needs no section headers. */
static uint64_t segments_read(struct cfi *cfi, Elf *elf)
{
	uint64_t header = 0;
	GElf_Phdr segment;
	size_t count = 0;

	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		struct cursor in = section_file_part(elf, segment.p_offset, segment.p_filesz);

		if (segment.p_type == PT_GNU_EH_FRAME && in.left)
			header = segment.p_vaddr;
		if (segment.p_type == PT_LOAD && count < SEGMENT_LIMIT)
			cfi->segments[count++] =
				(struct section){ in.at, in.left, segment.p_vaddr };
	}
	return header;
}

static struct section segment_holding(const struct cfi *cfi, uint64_t address)
{
	for (size_t i = 0; i < SEGMENT_LIMIT; i++)
		if (address - cfi->segments[i].address < cfi->segments[i].size)
			return cfi->segments[i];
	return (struct section){ 0 };
}

/* Reads .eh_frame_hdr, which says where .eh_frame is and nearly always indexes it. */
static void header_read(struct cfi *cfi, uint64_t header)
{
	struct section segment = segment_holding(cfi, header), frames;
	struct cursor in = section_cursor(&segment, header), entries;
	uint8_t version = cursor_u8(&in), pointer_encoding = cursor_u8(&in);
	uint8_t count_encoding = cursor_u8(&in), pair_encoding = cursor_u8(&in);
	uint64_t address = cfi_pointer_read(&in, pointer_encoding, &segment), count;
	struct table *table = &cfi->eh_frame;

	if (version != 1 || in.overrun)
		return;
	frames = segment_holding(cfi, address);
	entries = section_cursor(&frames, address);
	table->section.data = (struct section){ entries.at, entries.left, address };
	count = cfi_pointer_read(&in, count_encoding, &segment);
	table->pairs = cursor_array(&in, count, PAIR_SIZE);
	table->base = header;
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

static inline struct place table_at(const struct table *table, size_t position)
{
	const uint8_t *pair;

	if (!table->pair_count)
		return table->places.items[position];
	pair = table->pairs + position * PAIR_SIZE;
	return (struct place){ table->base + (uint64_t)(int32_t)load_u32(pair),
			       table->base + (uint64_t)(int32_t)load_u32(pair + 4) -
				       table->section.data.address };
}

static uint64_t table_start(const void *table, size_t position)
{
	return table_at(table, position).start;
}

static void table_buckets(struct table *table)
{
	table->buckets =
		bucket_index_of(table, table->pair_count + table->places.count, table_start);
}

/* Where the only FDE is that may cover `address`. If there is none, it is beyond the section. */
static uint64_t table_search(const struct table *table, uint64_t address)
{
	size_t count = table->pair_count + table->places.count;

	if (!count)
		return UINT64_MAX;
	size_t first = bucket_index_narrow(&table->buckets, address, &count);

	for (; count > 1; count -= count / 2)
		first += table_start(table, first + count / 2) <= address ? count / 2 : 0;
	return table_at(table, first).offset;
}

static bool table_find_entry(const struct table *table, uint64_t address, struct cfi_entry *entry)
{
	return cfi_entry_read(&table->section, table_search(table, address), entry) &&
	       address - entry->start < entry->size;
}

static const struct cfi_checkpoints *checkpoints_get(struct cfi *cfi, struct table *table,
						     const struct cfi_entry *entry)
{
	if (LIKELY(entry->program.left <= SHORT_PROGRAM))
		return NULL;
	AUTO_LOCK(&cfi->lock);
	struct map_entry *known = map_insert(&table->checkpoints, entry->offset);

	if (!known->pointer && cfi->marked_size < MARKED_SIZE_LIMIT) {
		known->pointer = cfi_entry_checkpoint(entry);
		cfi->marked_size += entry->program.left;
	}
	return known->pointer;
}

static bool table_find(struct cfi *cfi, struct table *table, uint64_t address, struct cfi_row *row)
{
	struct cfi_entry entry;

	return table_find_entry(table, address, &entry) &&
	       cfi_entry_run(&entry, checkpoints_get(cfi, table, &entry), address, row);
}

struct cfi *cfi_new(Elf *elf)
{
	GElf_Ehdr header;
	struct cfi *cfi;

	if (!gelf_getehdr(elf, &header) || header.e_ident[EI_DATA] != ELFDATA2LSB ||
	    header.e_type == ET_REL || !arch_by_machine(header.e_machine))
		return NULL;
	cfi = NEW(struct cfi);
	cfi->arch = arch_by_machine(header.e_machine);
	pthread_mutex_init(&cfi->lock, NULL);
	cfi->entry_point = header.e_entry;
	cfi->eh_frame.section.is_narrow = cfi->debug_frame.section.is_narrow =
		header.e_ident[EI_CLASS] == ELFCLASS32;
	header_read(cfi, segments_read(cfi, elf));
	if (!cfi->eh_frame.pair_count)
		table_index(elf, ".eh_frame", &cfi->eh_frame);
	cfi->debug_frame.section.is_debug_frame = true;
	table_index(elf, ".debug_frame", &cfi->debug_frame);
	table_buckets(&cfi->eh_frame);
	table_buckets(&cfi->debug_frame);
	cfi->sframe = sframe_new(elf, cfi->arch);
	return cfi;
}

static void table_free(struct table *table)
{
	section_free(&table->section.data);
	vector_free(&table->places);
	free(table->buckets.firsts);
	map_free_pointers(&table->checkpoints);
}

void cfi_free(struct cfi *cfi)
{
	if (!cfi)
		return;
	table_free(&cfi->eh_frame);
	table_free(&cfi->debug_frame);
	sframe_free(cfi->sframe);
	pthread_mutex_destroy(&cfi->lock);
	free(cfi);
}

bool cfi_find(struct cfi *cfi, uint64_t address, struct cfi_row *row)
{
	return table_find(cfi, &cfi->eh_frame, address, row) ||
	       table_find(cfi, &cfi->debug_frame, address, row) ||
	       sframe_find(cfi->sframe, address, row);
}

bool cfi_find_extent(struct cfi *cfi, uint64_t address, uint64_t *start, uint64_t *size)
{
	struct cfi_entry entry;

	if (!table_find_entry(&cfi->eh_frame, address, &entry))
		return false;
	*start = entry.start;
	*size = entry.size;
	return true;
}

void cfi_fetch(const struct cfi *cfi, uint64_t address, unsigned step)
{
	const struct table *table = &cfi->eh_frame;

	if (!table->pair_count || !table->buckets.firsts)
		return;
	if (step < BUCKET_INDEX_FETCH_STEPS) {
		bucket_index_fetch(&table->buckets, address, step, table->pairs, PAIR_SIZE);
		return;
	}
	uintptr_t entry = (uintptr_t)table->section.data.bytes + table_search(table, address);

	prefetch((void *)entry);
	prefetch((void *)(entry + CACHE_LINE));
}

/* Whether the code at the entry point runs straight on to `pc`. */
static bool is_in_entry_code(const struct cfi *cfi, const struct section *segment, uint64_t pc,
			     bool after_call)
{
	struct cursor in = section_cursor(segment, cfi->entry_point);
	struct code code = { in.at, in.left, instruction_set_of(cfi->arch->elf_machine),
			     cfi->entry_point };
	struct instruction instruction = { 0 };

	if (!cfi->entry_point || pc - cfi->entry_point >= ENTRY_CODE_SIZE)
		return false;
	for (; code.address < pc; code = code_after(code, instruction.length)) {
		if (!instruction_decode(code, code.address, &instruction) ||
		    instruction.flow == FLOW_JUMP || instruction.flow == FLOW_RETURN)
			return false;
		/* A call that does not return may be followed by the function that it calls. */
		if (instruction.is_direct && instruction.target > code.address &&
		    instruction.target <= pc - after_call && instruction.flow == FLOW_CALL)
			return false;
	}
	return true;
}

bool cfi_infer(const struct cfi *cfi, uint64_t pc, bool after_call, struct cfi_row *row)
{
	const struct arch *arch = cfi->arch;
	struct section code = segment_holding(cfi, pc);
	bool is_x86 = arch->elf_machine != EM_AARCH64;

	if (is_x86 ? cfi_signal_frame_x86(&code, arch, pc, row) ||
			     cfi_infer_x86(&code, arch, pc, after_call, row) :
		     cfi_infer_aarch64(&code, pc, row))
		return true;
	*row = (struct cfi_row){ .cfa = { CFI_IN_REGISTER, arch->stack_pointer },
				 .return_address = arch->return_address };
	row->registers[arch->return_address].how = CFI_UNDEFINED;
	return is_in_entry_code(cfi, &code, pc, after_call) ||
	       (is_x86 && (cfi_is_in_new_thread_x86(&code, pc) ||
			   cfi_infer_from_entry_x86(&code, arch, pc, row)));
}

bool cfi_infer_in(struct text code, uint64_t address, uint64_t pc, struct cfi_row *row)
{
	return cfi_infer_x86(&(struct section){ (const uint8_t *)code.data, code.length, address },
			     arch_by_machine(EM_X86_64), pc, false, row);
}

bool cfi_frame_size(const struct cfi *cfi, uint64_t address, uint64_t *size)
{
	struct section code = segment_holding(cfi, address);
	struct cfi_entry entry;

	if (cfi->arch->elf_machine == EM_AARCH64 ||
	    !table_find_entry(&cfi->eh_frame, address, &entry))
		return false;
	struct cursor in = section_cursor(&code, entry.start);

	code = (struct section){ in.at, MIN_OF(in.left, entry.size), entry.start };
	return cfi_frame_size_x86(&code, cfi->arch, address, size);
}
