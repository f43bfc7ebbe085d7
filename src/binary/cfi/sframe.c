#include "binary/cfi/sframe.h"

#include <dwarf.h>

#include "base/containers/hash.h"
#include "base/os/lock.h"
#include "binary/elf/section.h"

#define SEGMENT_TYPE 0x6474e554 /* PT_GNU_SFRAME, which older headers lack */
#define MAGIC 0xdee2
#define ABI_AARCH64 2
#define ABI_X86_64 3
#define FLAG_SORTED 1
#define FLAG_FROM_FIELD 4 /* a function's address counts from its field, not from the header */
/* Version 1 does not say how long a repeated block is, and has them only in the PLT. */
#define PLT_ENTRY_SIZE 16

/* The bits of a function's first info byte. */
#define INFO_START_SIZE 0x0f
#define INFO_REPEATS 0x10
#define INFO_SIGNAL 0x80
/* The values of its second. */
#define TYPE_MASK 0x1f
#define TYPE_FLEXIBLE 1
/* The bits of a control word, in a flexible function's rows. A register's number follows. */
#define CONTROL_REGISTER 1
#define CONTROL_LOAD 2
#define CONTROL_BITS 3

/* An FDE. */
struct function {
	uint64_t start;
	struct cursor rows; /* FREs, to the end of their table */
	uint32_t size, row_count;
	uint8_t version, info, type, block_size;
	int8_t frame_pointer_offset, return_offset; /* from the CFA, if they are fixed; or 0 */
};

struct sframe {
	const struct arch *arch;
	VECTOR(struct function) functions; /* sorted */
	pthread_mutex_t lock; /* for the expressions */
	struct strings expressions;
};

/* Takes the rest of an FDE. Version 3 moved the last fields to the start of its rows. */
static void function_read(struct cursor *in, struct cursor rows, struct function *function)
{
	function->size = cursor_u32(in);
	cursor_bytes(&rows, cursor_u32(in));
	struct cursor *fields = function->version == 3 ? &rows : in;

	function->row_count = function->version == 3 ? cursor_u16(fields) : cursor_u32(fields);
	function->info = cursor_u8(fields);
	if (function->version == 3)
		function->type = cursor_u8(fields) & TYPE_MASK;
	function->block_size = function->version == 1 ? PLT_ENTRY_SIZE : cursor_u8(fields);
	cursor_bytes(in, function->version == 2 ? 2 : 0);
	function->rows = rows;
}

/* Takes one header with its tables from `in`, which is the rest of `section`. */
static bool table_read(struct sframe *sframe, const struct section *section, struct cursor *in)
{
	static const uint8_t entry_sizes[] = { 0, 17, 20, 16 };
	const uint8_t *header = in->at;
	uint16_t magic = cursor_u16(in);
	struct function common = { .version = cursor_u8(in) };
	uint8_t flags = cursor_u8(in), abi = cursor_u8(in);

	common.frame_pointer_offset = (int8_t)cursor_u8(in);
	common.return_offset = (int8_t)cursor_u8(in);
	uint8_t extra_size = cursor_u8(in);
	uint32_t count = cursor_u32(in);

	cursor_u32(in); /* the number of rows */
	uint32_t rows_size = cursor_u32(in), entries_at = cursor_u32(in), rows_at = cursor_u32(in);

	cursor_bytes(in, extra_size);
	if (magic != MAGIC || !common.version || common.version >= COUNT_OF(entry_sizes) ||
	    abi != (sframe->arch->elf_machine == EM_AARCH64 ? ABI_AARCH64 : ABI_X86_64))
		return false;
	struct cursor entries = cursor_part(in, rows_at), rows = cursor_part(in, rows_size);

	cursor_bytes(&entries, entries_at);
	entries = cursor_part(&entries, (uint64_t)count * entry_sizes[common.version]);
	/* Only GNU ld sorts. Others leave the assembler's addresses, whatever the flag says. */
	bool is_from_field = flags & FLAG_FROM_FIELD || !(flags & FLAG_SORTED);

	while (entries.left && !in->overrun) {
		struct function function = common;

		function.start = section->address +
				 (uint64_t)((is_from_field ? entries.at : header) - section->bytes);
		function.start += common.version == 3 ? cursor_u64(&entries) :
							(uint64_t)(int32_t)cursor_u32(&entries);
		function_read(&entries, rows, &function);
		if (function.size && !function.rows.overrun)
			vector_push(&sframe->functions, function);
	}
	return !in->overrun;
}

static struct section section_locate(Elf *elf)
{
	GElf_Shdr header = { 0 };
	GElf_Phdr segment;

	if (!section_find(elf, ".sframe", &header)) {
		header = (GElf_Shdr){ 0 };
		for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
			if (segment.p_type == SEGMENT_TYPE)
				header = (GElf_Shdr){ .sh_addr = segment.p_vaddr,
						      .sh_offset = segment.p_offset,
						      .sh_size = segment.p_filesz };
	}
	struct cursor in = section_file_part(elf, header.sh_offset, header.sh_size);

	return (struct section){ in.at, in.left, header.sh_addr };
}

static int function_compare(const void *first, const void *second)
{
	const struct function *a = first, *b = second;

	return COMPARE(a->start, b->start) ?: COMPARE(a->rows.at, b->rows.at);
}

struct sframe *sframe_new(Elf *elf, const struct arch *arch)
{
	struct section section = section_locate(elf);
	struct cursor in = cursor_of(section.bytes, section.size);

	if (!in.left || (arch->elf_machine != EM_X86_64 && arch->elf_machine != EM_AARCH64))
		return NULL;
	struct sframe *sframe = NEW(struct sframe);

	sframe->arch = arch;
	pthread_mutex_init(&sframe->lock, NULL);
	/* A linker that does not know the format joins its objects' tables, with zeros between. */
	while (table_read(sframe, &section, &in))
		while (in.left && !*in.at)
			cursor_u8(&in);
	vector_sort(&sframe->functions, function_compare);
	return sframe;
}

void sframe_free(struct sframe *sframe)
{
	if (!sframe)
		return;
	vector_free(&sframe->functions);
	strings_free(&sframe->expressions);
	pthread_mutex_destroy(&sframe->lock);
	free(sframe);
}

/* The data words of an FRE. */
struct words_left {
	struct cursor in;
	unsigned size_code;
	bool is_from_sp; /* the CFA, and not from the frame pointer */
};

static uint32_t number_read(struct cursor *in, unsigned size_code)
{
	if (size_code > 2)
		cursor_fail(in);
	return size_code == 2 ? cursor_u32(in) : size_code == 1 ? cursor_u16(in) : cursor_u8(in);
}

static int32_t offset_read(struct words_left *words)
{
	uint32_t number = number_read(&words->in, words->size_code);

	return words->size_code == 2 ? (int32_t)number :
	       words->size_code == 1 ? (int16_t)number :
				       (int8_t)number;
}

/* The last FRE that starts at or before `offset` in the function. */
static bool words_find(const struct function *function, uint64_t offset, struct words_left *found)
{
	struct cursor in = function->rows;
	bool has_found = false;

	if (function->info & INFO_REPEATS) {
		if (!function->block_size)
			return false;
		offset %= function->block_size;
	}
	for (uint32_t i = 0; i < function->row_count && i < function->size && !in.overrun; i++) {
		if (number_read(&in, function->info & INFO_START_SIZE) > offset)
			break;
		unsigned info = cursor_u8(&in), size_code = info >> 5 & 3;

		*found = (struct words_left){ cursor_part(&in, (info >> 1 & 15) << size_code),
					      size_code, info & 1 };
		has_found = true;
	}
	return has_found && !in.overrun;
}

/* Rows have no other way to say that a value lies at an offset from a register. */
static struct cfi_rule load_rule(struct sframe *sframe, uint8_t base, int32_t offset, bool is_cfa)
{
	uint8_t code[] = {
		DW_OP_breg0 + base, 0, DW_OP_const4s, 0, 0, 0, 0, DW_OP_plus, DW_OP_deref
	};
	struct cfi_rule rule = { is_cfa ? CFI_IS_EXPRESSION : CFI_AT_EXPRESSION,
				 .expression_size = sizeof(code) - !is_cfa };

	memcpy(code + 3, &offset, sizeof(offset));
	AUTO_LOCK(&sframe->lock);
	rule.expression = (const uint8_t *)strings_intern(
		&sframe->expressions, (struct text){ (const char *)code, sizeof(code) });
	return rule;
}

/* A control word and an offset. A control word of 0 stands alone, and leaves the rule as it is. */
static void flexible_read(struct sframe *sframe, struct words_left *words, bool is_cfa,
			  struct cfi_rule *rule)
{
	uint32_t control = words->in.left ? number_read(&words->in, words->size_code) : 0;
	uint32_t base = control >> CONTROL_BITS;
	int32_t offset = control ? offset_read(words) : 0;

	if (control & CONTROL_REGISTER ? base >= sframe->arch->register_count : is_cfa)
		cursor_fail(&words->in);
	else if (control & CONTROL_REGISTER && control & CONTROL_LOAD)
		*rule = load_rule(sframe, (uint8_t)base, offset, is_cfa);
	else if (control & CONTROL_REGISTER)
		*rule = (struct cfi_rule){ CFI_IN_REGISTER, (uint8_t)base, .offset = offset };
	else if (control)
		*rule = (struct cfi_rule){ control & CONTROL_LOAD ? CFI_AT_OFFSET : CFI_IS_OFFSET,
					   .offset = offset };
}

static struct cfi_rule saved_rule(int32_t offset)
{
	return (struct cfi_rule){ offset ? CFI_AT_OFFSET : CFI_SAME, .offset = offset };
}

static bool row_make(struct sframe *sframe, const struct function *function,
		     struct words_left words, struct cfi_row *row)
{
	const struct arch *arch = sframe->arch;
	struct cfi_rule *saved[] = { &row->registers[arch->return_address],
				     &row->registers[arch->frame_pointer] };
	const int8_t fixed[] = { function->return_offset, function->frame_pointer_offset };
	bool is_flexible = function->type == TYPE_FLEXIBLE;

	*row = (struct cfi_row){
		{ CFI_IN_REGISTER, words.is_from_sp ? arch->stack_pointer : arch->frame_pointer },
		.return_address = arch->return_address,
		.is_signal_frame = function->version == 3 && function->info & INFO_SIGNAL
	};
	/* Nothing says where the others went. Without any words, the frame is the outermost. */
	for (size_t i = 0; i < arch->register_count; i++)
		row->registers[i].how = i == arch->stack_pointer ? CFI_SAME : CFI_UNDEFINED;
	if (!words.in.left)
		return !row->is_signal_frame;
	if (is_flexible)
		flexible_read(sframe, &words, true, &row->cfa);
	else
		row->cfa.offset = offset_read(&words);
	for (size_t i = 0; i < COUNT_OF(saved); i++) {
		*saved[i] = saved_rule(fixed[i]);
		if (is_flexible)
			flexible_read(sframe, &words, false, saved[i]);
		else if (!fixed[i] && words.in.left)
			*saved[i] = saved_rule(offset_read(&words));
	}
	return !words.in.overrun;
}

static int function_locate(const void *key, const void *element)
{
	const struct function *function = element;
	uint64_t address = *(const uint64_t *)key;

	return address < function->start ? -1 : address - function->start >= function->size;
}

bool sframe_find(struct sframe *sframe, uint64_t address, struct cfi_row *row)
{
	const struct function *function =
		sframe && sframe->functions.count ?
			bsearch(&address, sframe->functions.items, sframe->functions.count,
				sizeof(*function), function_locate) :
			NULL;
	struct words_left words = { 0 };

	if (!function || function->type > TYPE_FLEXIBLE)
		return false;
	/* From version 3, a plain function without rows is the outermost. */
	if (!words_find(function, address - function->start, &words) &&
	    (function->version < 3 || function->row_count || function->type))
		return false;
	return row_make(sframe, function, words, row);
}
