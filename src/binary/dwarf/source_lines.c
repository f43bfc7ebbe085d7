#include "binary/dwarf/source_lines.h"

#include <dwarf.h>

/* It holds up to the address of the next. */
struct line_row {
	uint64_t address;
	uint32_t file, line;
};

/* Rows of rising addresses. After them comes one more, at `end`. */
struct line_sequence {
	uint64_t start, end;
	const struct line_row *rows;
	size_t count, place;
};

struct line_table {
	struct line_file *files;
	const struct line_sequence *sequences; /* sorted, and apart */
	size_t file_count, sequence_count;
};

struct decoder {
	const struct source_file *file;
	struct arena *arena;
	struct cursor in;
	unsigned offset_size;
	uint8_t address_step, line_range, opcode_base;
	int8_t line_base;
	const uint8_t *operand_counts; /* of the standard opcodes, from 1 */
	VECTOR(struct line_file) folders, files;
	VECTOR(struct line_row) rows; /* of the sequence that has not yet ended */
	VECTOR(struct line_sequence) sequences;
};

static const char *string_read(struct cursor *in)
{
	const char *string = cursor_text(in).data;

	return in->overrun ? NULL : string;
}

/* The section ends in a zero. */
static const char *string_at(const struct section *section, uint64_t offset)
{
	return offset < section->size ? (const char *)section->bytes + offset : NULL;
}

struct field {
	uint64_t number;
	const char *string;
};

static struct field field_read(struct decoder *decoder, uint64_t form)
{
	const struct source_file *file = decoder->file;
	struct cursor *in = &decoder->in;

	switch (form) {
	case DW_FORM_string:
		return (struct field){ .string = string_read(in) };
	case DW_FORM_strp:
	case DW_FORM_line_strp:
		return (struct field){
			.string = string_at(form == DW_FORM_strp ? file->strings : file->paths,
					    source_number(decoder->file, in, decoder->offset_size))
		};
	case DW_FORM_udata:
		return (struct field){ cursor_uleb(in) };
	case DW_FORM_data1:
		return (struct field){ cursor_u8(in) };
	case DW_FORM_data2:
		return (struct field){ source_number(decoder->file, in, 2) };
	case DW_FORM_data4:
		return (struct field){ source_number(decoder->file, in, 4) };
	case DW_FORM_data8:
		return (struct field){ source_number(decoder->file, in, 8) };
	case DW_FORM_data16:
	case DW_FORM_block:
		cursor_bytes(in, form == DW_FORM_block ? cursor_uleb(in) : 16);
		return (struct field){ 0 };
	default:
		cursor_fail(in);
		return (struct field){ 0 };
	}
}

static void file_add(struct decoder *decoder, const char *name, uint64_t folder)
{
	bool has_folder = name && *name != '/' && folder < decoder->folders.count;

	vector_push(&decoder->files,
		    (struct line_file){ has_folder ? decoder->folders.items[folder].name : NULL,
					name });
}

/* In DWARF 5, a list of folders or files starts with the forms of an entry's fields. */
static void entries_read(struct decoder *decoder, bool are_folders)
{
	struct cursor *in = &decoder->in;
	uint64_t kinds[UINT8_MAX], forms[UINT8_MAX];
	size_t width = cursor_u8(in);

	for (size_t i = 0; i < width; i++) {
		kinds[i] = cursor_uleb(in);
		forms[i] = cursor_uleb(in);
	}
	for (uint64_t count = cursor_uleb(in); count && width && !in->overrun; count--) {
		const char *name = NULL;
		uint64_t folder = 0;

		for (size_t i = 0; i < width; i++) {
			struct field field = field_read(decoder, forms[i]);

			name = kinds[i] == DW_LNCT_path ? field.string : name;
			folder = kinds[i] == DW_LNCT_directory_index ? field.number : folder;
		}
		if (are_folders)
			vector_push(&decoder->folders, (struct line_file){ .name = name });
		else
			file_add(decoder, name, folder);
	}
}

/* Before DWARF 5, both lists count from 1, and end with an empty name. */
static void old_entries_read(struct decoder *decoder)
{
	struct cursor *in = &decoder->in;
	const char *name;

	vector_extend(&decoder->folders, 1);
	vector_extend(&decoder->files, 1);
	while ((name = string_read(in)) && *name)
		vector_push(&decoder->folders, (struct line_file){ .name = name });
	while ((name = string_read(in)) && *name) {
		file_add(decoder, name, cursor_uleb(in));
		cursor_uleb(in); /* its time */
		cursor_uleb(in); /* its size */
	}
}

/* Returns the program, which is empty if the header is not understood. */
static struct cursor header_read(struct decoder *decoder, struct cursor body)
{
	struct cursor *in = &decoder->in;
	uint64_t version = source_number(decoder->file, &body, 2);

	if (version < 2 || version > 5)
		return (struct cursor){ 0 };
	cursor_bytes(&body, version == 5 ? 2 : 0); /* the sizes of addresses and of segments */
	*in = cursor_part(&body, source_number(decoder->file, &body, decoder->offset_size));
	decoder->address_step = cursor_u8(in);
	cursor_bytes(in, version >= 4 ? 2 : 1); /* for VLIW processors, and for breakpoints */
	decoder->line_base = (int8_t)cursor_u8(in);
	decoder->line_range = cursor_u8(in);
	decoder->opcode_base = cursor_u8(in);
	decoder->operand_counts = cursor_bytes(in, decoder->opcode_base - 1U);
	if (version == 5) {
		entries_read(decoder, true);
		entries_read(decoder, false);
	} else {
		old_entries_read(decoder);
	}
	return in->overrun || !decoder->line_range ? (struct cursor){ 0 } : body;
}

/* Of the rows at one address, only the last has any code. */
static inline void row_add(struct decoder *decoder, struct line_row row)
{
	while (decoder->rows.count && vector_last(&decoder->rows)->address >= row.address)
		decoder->rows.count--;
	vector_push(&decoder->rows, row);
}

static void sequence_end(struct decoder *decoder, struct line_row end)
{
	row_add(decoder, end);
	const struct line_row *rows = decoder->rows.items;
	size_t count = decoder->rows.count;

	if (count > 1 && rows->address >= decoder->file->code_start)
		vector_push(&decoder->sequences,
			    (struct line_sequence){
				    rows->address, end.address,
				    arena_copy(decoder->arena, rows, count * sizeof(*rows)),
				    count - 1, decoder->sequences.count });
	decoder->rows.count = 0;
}

static void program_run(struct decoder *decoder, struct cursor in)
{
	const struct line_row first = { 0, 1, 1 };
	const unsigned base = decoder->opcode_base, range = decoder->line_range;
	const uint64_t step = decoder->address_step;
	struct line_row row = first;

	while (in.left) {
		unsigned opcode = cursor_u8(&in);

		if (opcode >= base) {
			row.address += (opcode - base) / range * step;
			row.line += (opcode - base) % range + (unsigned)decoder->line_base;
			row_add(decoder, row);
		} else if (!opcode) {
			struct cursor body = cursor_part(&in, cursor_uleb(&in));

			opcode = cursor_u8(&body);
			if (opcode == DW_LNE_set_address)
				row.address = source_number(decoder->file, &body, body.left);
			if (opcode == DW_LNE_end_sequence) {
				sequence_end(decoder, row);
				row = first;
			}
		} else if (opcode == DW_LNS_copy) {
			row_add(decoder, row);
		} else if (opcode == DW_LNS_advance_pc) {
			row.address += cursor_uleb(&in) * step;
		} else if (opcode == DW_LNS_const_add_pc) {
			row.address += (UINT8_MAX - base) / range * step;
		} else if (opcode == DW_LNS_fixed_advance_pc) {
			row.address += source_number(decoder->file, &in, 2);
		} else if (opcode == DW_LNS_advance_line) {
			row.line += (uint32_t)cursor_sleb(&in);
		} else if (opcode == DW_LNS_set_file) {
			row.file = (uint32_t)cursor_uleb(&in);
		} else {
			for (size_t i = decoder->operand_counts[opcode - 1]; i && in.left; i--)
				cursor_uleb(&in);
		}
	}
}

static int sequence_compare(const void *first, const void *second)
{
	const struct line_sequence *a = first, *b = second;

	return COMPARE(a->start, b->start) ?: COMPARE(a->place, b->place);
}

/* Of functions that the linker has folded into one, the first gives the lines. */
static void sequences_sort(struct decoder *decoder)
{
	struct line_sequence *all = decoder->sequences.items;
	size_t kept = 0;

	vector_sort(&decoder->sequences, sequence_compare);
	vector_each(sequence, &decoder->sequences)
		if (!kept || sequence->start >= all[kept - 1].end)
			all[kept++] = *sequence;
	decoder->sequences.count = kept;
}

static struct line_table *table_read(struct line_tables *tables, const struct source_file *file,
				     uint64_t offset)
{
	struct decoder decoder = { file, &tables->arena, .offset_size = 4 };
	struct cursor in = cursor_after(cursor_of(file->lines->bytes, file->lines->size), offset);
	struct line_table *table = ARENA_NEW(&tables->arena, struct line_table);
	uint64_t size = source_number(file, &in, 4);

	if (size == UINT32_MAX)
		size = source_number(file, &in, decoder.offset_size = 8);
	in = cursor_part(&in, size);
	/* Sound tables do not overlap. Others could have the section read once for each unit. */
	if (in.left > file->lines->size - tables->bytes_read)
		cursor_fail(&in);
	tables->bytes_read += in.left;
	program_run(&decoder, header_read(&decoder, in));
	sequences_sort(&decoder);
	table->files = arena_copy(&tables->arena, decoder.files.items,
				  decoder.files.count * sizeof(*table->files));
	table->sequences = arena_copy(&tables->arena, decoder.sequences.items,
				      decoder.sequences.count * sizeof(*table->sequences));
	table->file_count = decoder.files.count;
	table->sequence_count = decoder.sequences.count;
	vector_free(&decoder.folders);
	vector_free(&decoder.files);
	vector_free(&decoder.rows);
	vector_free(&decoder.sequences);
	return table;
}

const struct line_table *line_tables_get(struct line_tables *tables, const struct source_file *file,
					 Dwarf_Die *unit)
{
	Dwarf_Attribute attribute;
	Dwarf_Word offset;

	if (dwarf_formudata(dwarf_attr(unit, DW_AT_stmt_list, &attribute), &offset))
		offset = file->lines->size;
	struct map_entry *entry = map_insert(&tables->by_offset, offset);

	if (!entry->pointer)
		entry->pointer = table_read(tables, file, offset);
	return entry->pointer;
}

void line_tables_free(struct line_tables *tables)
{
	map_free(&tables->by_offset);
	arena_free(&tables->arena);
	tables->bytes_read = 0;
}

struct line_file *line_table_file(const struct line_table *table, uint64_t number)
{
	return number < table->file_count && table->files[number].name ? &table->files[number] :
									 NULL;
}

struct line_file *line_table_find(const struct line_table *table, uint64_t address, uint32_t *line)
{
	size_t begun = array_count_to(table->sequences, table->sequence_count, start, address);

	if (!begun || address >= table->sequences[begun - 1].end)
		return NULL;
	const struct line_sequence *sequence = &table->sequences[begun - 1];
	const struct line_row *row =
		sequence->rows + array_count_to(sequence->rows, sequence->count, address, address) -
		1;

	*line = row->line;
	return line_table_file(table, row->file);
}
