#include "binary/go/go_table.h"

#include "base/containers/hash.h"
#include "binary/elf/section.h"

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1
#define NONE UINT32_MAX
/* Which of a function's numbered values, and which of its numbered data, tell of inlined calls. */
#define VALUES_INLINED 2
#define DATA_INLINED 3

/*
 * The words of the runtime's "moduledata". It alone says where the code and the inlined calls are,
 * and it leads to the table where the linker has merged that into another section. Each slice is an
 * address, a length and a capacity.
 */
enum word {
	WORD_HEADER,
	SLICE_NAMES = 1,
	SLICE_UNITS = 4,
	SLICE_FILES = 7,
	SLICE_VALUES = 10,
	SLICE_RECORDS = 13,
	SLICE_INDEX = 16,
	WORD_CODE_START = 20,
	WORD_CODE_END,
	WORD_TEXT,
	WORD_DATA_1_18 = 38,
	WORD_DATA_1_20 = 40,
	WORD_COUNT
};

struct go_table {
	const struct image *image;
	bool is_1_20;
	uint8_t quantum; /* the size of the shortest instruction */
	uint64_t text;
	uint32_t count;
	/* `index` has a pair for each function, and one more: its start, and its record's place. */
	struct cursor index, records, values, units, data;
	struct cursor names, files; /* each ends in a zero */
};

struct search {
	const struct image *image;
	size_t word_size;
	struct map relocated; /* what the dynamic linker writes, by address */
	bool has_relocated;
};

static struct cursor segment_cursor(const struct image *image, const struct segment *segment)
{
	struct cursor file =
		cursor_after(cursor_of(image->bytes.data, image->bytes.length), segment->offset);

	return cursor_part(&file, segment->size);
}

/* To the end of the segment. */
static struct cursor image_cursor(const struct image *image, uint64_t address)
{
	vector_each(segment, &image->segments)
		if (address - segment->address < segment->size)
			return cursor_after(segment_cursor(image, segment),
					    address - segment->address);
	return (struct cursor){ .overrun = true };
}

static void relocations_read(struct search *search)
{
	AUTO_ELF Elf *elf = elf_of_bytes(search->image->bytes);
	GElf_Shdr header;

	search->has_relocated = true;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header) || header.sh_type != SHT_RELA ||
		    !(header.sh_flags & SHF_ALLOC))
			continue;
		Elf_Data *entries = elf_getdata(section, NULL);
		Elf_Data *symbols = elf_getdata(elf_getscn(elf, header.sh_link), NULL);
		GElf_Rela entry;

		for (int i = 0; gelf_getrela(entries, i, &entry); i++) {
			GElf_Sym symbol = { 0 };

			gelf_getsym(symbols, (int)GELF_R_SYM(entry.r_info), &symbol);
			map_insert(&search->relocated, entry.r_offset)->number =
				symbol.st_value + (uint64_t)entry.r_addend;
		}
		/* The PLT's come in a later section. */
		if (search->relocated.entries.count)
			return;
	}
}

static inline uint64_t word_at(const struct search *search, const uint8_t *words, size_t number)
{
	return search->word_size == 8 ? load_u64(words + 8 * number) : load_u32(words + 4 * number);
}

/* In code that may be loaded anywhere, some linkers leave an address to a relocation. */
static uint64_t address_at(struct search *search, const uint8_t *words, uint64_t start,
			   size_t number)
{
	if (word_at(search, words, number))
		return word_at(search, words, number);
	if (!search->has_relocated)
		relocations_read(search);
	const struct map_entry *entry =
		map_find(&search->relocated, start + number * search->word_size);

	return entry ? entry->number : 0;
}

/* Lengths are not relocated, and little else is six full slices in a row. */
static bool may_be_module_data(const struct search *search, const uint8_t *words)
{
	for (size_t slice = SLICE_NAMES; slice <= SLICE_INDEX; slice += 3)
		if (!word_at(search, words, slice + 1) ||
		    word_at(search, words, slice + 1) != word_at(search, words, slice + 2))
			return false;
	return word_at(search, words, SLICE_INDEX + 1) <
	       word_at(search, words, SLICE_RECORDS + 1) / 8;
}

static bool ends_in_zero(struct cursor strings)
{
	return strings.left && !strings.at[strings.left - 1];
}

static uint64_t index_entry(const struct go_table *table, size_t number)
{
	return table->text + load_u32(table->index.at + 8 * number);
}

/* Fills `table`, if the words at `start` are the module data. */
static bool module_data_read(struct search *search, const uint8_t *words, uint64_t start,
			     struct go_table *table)
{
	const struct image *image = search->image;
	struct cursor header = image_cursor(image, address_at(search, words, start, WORD_HEADER));
	uint32_t magic = cursor_u32(&header), padding = cursor_u16(&header);
	const struct {
		struct cursor *part;
		enum word slice;
		size_t item_size;
	} slices[] = { { &table->names, SLICE_NAMES, 1 },     { &table->units, SLICE_UNITS, 1 },
		       { &table->files, SLICE_FILES, 1 },     { &table->values, SLICE_VALUES, 1 },
		       { &table->records, SLICE_RECORDS, 1 }, { &table->index, SLICE_INDEX, 8 } };

	table->is_1_20 = magic == MAGIC_1_20;
	table->quantum = cursor_u8(&header);
	if ((magic != MAGIC_1_18 && magic != MAGIC_1_20) || padding || !table->quantum ||
	    cursor_u8(&header) != search->word_size)
		return false;
	for (size_t i = 0; i < COUNT_OF(slices); i++) {
		struct cursor in =
			image_cursor(image, address_at(search, words, start, slices[i].slice));
		uint64_t size = word_at(search, words, slices[i].slice + 1) * slices[i].item_size;

		/* The units' length is in bytes in some versions, and in entries in others. */
		*slices[i].part = slices[i].slice == SLICE_UNITS ? in : cursor_part(&in, size);
		if (in.overrun)
			return false;
	}
	table->count = (uint32_t)(table->index.left / 8 - 1);
	table->text = address_at(search, words, start, WORD_TEXT);
	table->data =
		image_cursor(image, address_at(search, words, start,
					       table->is_1_20 ? WORD_DATA_1_20 : WORD_DATA_1_18));
	/* The ends differ if a linker has moved parts of the code apart. */
	return table->count == cursor_u32(&header) && ends_in_zero(table->names) &&
	       ends_in_zero(table->files) &&
	       index_entry(table, 0) == address_at(search, words, start, WORD_CODE_START) &&
	       index_entry(table, table->count) == address_at(search, words, start, WORD_CODE_END);
}

static bool segment_search(struct search *search, const struct segment *segment,
			   struct go_table *table)
{
	struct cursor in = segment_cursor(search->image, segment);
	size_t step = search->word_size;

	for (size_t at = -segment->address % step; at + WORD_COUNT * step <= in.left; at += step)
		if (UNLIKELY(may_be_module_data(search, in.at + at)) &&
		    module_data_read(search, in.at + at, segment->address + at, table))
			return true;
	return false;
}

struct go_table *go_table_new(const struct image *image)
{
	struct search search = { image, image->bytes.data[EI_CLASS] == ELFCLASS64 ? 8 : 4 };
	struct go_table table = { image };
	bool is_found = false;

	/* Writable data comes last. */
	for (size_t i = image->segments.count; !is_found && i--;)
		is_found = segment_search(&search, &image->segments.items[i], &table);
	map_free(&search.relocated);
	return is_found ? memcpy(NEW(struct go_table), &table, sizeof(table)) : NULL;
}

/* NULL unless a string starts at `offset`. */
static const char *string_at(struct cursor strings, uint32_t offset)
{
	bool is_start = offset < strings.left && (!offset || !strings.at[offset - 1]);

	return is_start && strings.at[offset] ? (const char *)strings.at + offset : NULL;
}

/* One of the next `count` numbers, or `absent`. */
static uint32_t numbered_read(struct cursor *in, uint32_t count, uint32_t number, uint32_t absent)
{
	const uint8_t *all = cursor_array(in, count, 4);

	return all && number < count ? load_u32(all + (size_t)4 * number) : absent;
}

bool go_function_at(const struct go_table *table, uint32_t number, struct go_function *function)
{
	if (number >= table->count)
		return false;
	uint64_t entry = index_entry(table, number), end = index_entry(table, number + 1);
	struct cursor in =
		cursor_after(table->records, load_u32(table->index.at + (size_t)8 * number + 4));
	bool is_in_place = table->text + cursor_u32(&in) == entry && end >= entry;

	*function = (struct go_function){ entry, end - entry,
					  string_at(table->names, cursor_u32(&in)), number };
	cursor_bytes(&in, 8); /* the size of its arguments, and where deferred calls return */
	function->frame_sizes = cursor_u32(&in);
	function->files = cursor_u32(&in);
	function->lines = cursor_u32(&in);
	uint32_t value_count = cursor_u32(&in);

	function->unit = cursor_u32(&in);
	cursor_bytes(&in, table->is_1_20 ? 5 : 1); /* its first line, and the runtime's id for it */
	function->flags = (uint8_t)cursor_u16(&in);
	uint8_t data_count = cursor_u8(&in);

	function->inlined = numbered_read(&in, value_count, VALUES_INLINED, 0);
	function->inlined_calls = numbered_read(&in, data_count, DATA_INLINED, NONE);
	return is_in_place && !in.overrun;
}

bool go_function_find(const struct go_table *table, uint64_t address, struct go_function *function)
{
	uint32_t first = 0;

	for (uint32_t count = table->count; count > 1; count -= count / 2)
		first += index_entry(table, first + count / 2) <= address ? count / 2 : 0;
	return go_function_at(table, first, function) && address - function->entry < function->size;
}

struct cursor go_function_code(const struct go_table *table, const struct go_function *function,
			       uint64_t address)
{
	struct cursor in = image_cursor(table->image, function->entry);

	return cursor_after(cursor_part(&in, function->size), address - function->entry);
}

/*
 * Values by address are pairs: the change of the value, with its sign in the lowest bit, and for
 * how many instructions it then holds. They start from -1, which is also the answer where there is
 * none.
 */
static int32_t value_find(const struct go_table *table, const struct go_function *function,
			  uint32_t place, uint64_t address)
{
	struct cursor in = cursor_after(table->values, place);
	uint64_t left = (address - function->entry) / table->quantum;
	uint32_t value = NONE;

	for (bool is_first = true; place && !in.overrun; is_first = false) {
		uint32_t change = (uint32_t)cursor_uleb(&in);

		if (!change && !is_first)
			break;
		uint64_t length = cursor_uleb(&in);

		value += change >> 1 ^ -(change & 1);
		if (left < length)
			return (int32_t)value;
		left -= length;
	}
	return -1;
}

bool go_function_frame_size(const struct go_table *table, const struct go_function *function,
			    uint64_t address, int32_t *size)
{
	*size = value_find(table, function, function->frame_sizes, address);
	return *size >= 0 && *size < INT32_MAX - 16;
}

static struct source_position position_find(const struct go_table *table,
					    const struct go_function *function, uint64_t address)
{
	int32_t file = value_find(table, function, function->files, address);
	int32_t line = value_find(table, function, function->lines, address);
	struct cursor in =
		cursor_after(table->units, 4 * ((uint64_t)function->unit + (uint32_t)file));
	const char *path = string_at(table->files, cursor_u32(&in));

	if (file < 0 || line < 0 || in.overrun)
		return (struct source_position){ function->name };
	return (struct source_position){ function->name, path, (uint32_t)line };
}

uint32_t go_function_source(const struct go_table *table, const struct go_function *function,
			    uint64_t address, struct source_position positions[GO_INLINE_LIMIT])
{
	/* An inlined call gives its function's name, and then an instruction of its caller. */
	size_t call_size = table->is_1_20 ? 16 : 20, name_place = table->is_1_20 ? 4 : 12;

	for (uint32_t count = 0; count < GO_INLINE_LIMIT;) {
		int32_t call = value_find(table, function, function->inlined, address);
		struct source_position *position = &positions[count++];

		*position = position_find(table, function, address);
		if (call < 0 || function->inlined_calls == NONE)
			return count > 1 || position->file ? count : 0;
		struct cursor in = cursor_after(table->data, function->inlined_calls + name_place +
								     call_size * (uint32_t)call);

		position->function = string_at(table->names, cursor_u32(&in));
		address = function->entry + cursor_u32(&in);
		if (in.overrun || !position->function ||
		    address - function->entry >= function->size)
			break;
	}
	return 0;
}
