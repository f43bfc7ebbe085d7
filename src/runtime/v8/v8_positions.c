/* The tables that lead from an offset in code to a line, and to the functions inlined there. */
#include "base/cursor.h"
#include "runtime/v8/v8_private.h"

#define TABLE_LIMIT (2 * MIB)
#define POINT_LIMIT (256 * KIB)
#define INLINING_LIMIT 1024
#define INLINING_DEPTH_LIMIT 64
#define INLINING_SIZE 16

#define BYTECODE_WIDE 0
#define BYTECODE_EXTRA_WIDE 1

#define CODE_RELOCATIONS 8
/* An exit is a call that deoptimizes the code. */
#define EXIT_SIZE 4
#define EXIT_RECORDS_SIZE 21
#define SAFEPOINTS_HEADER_SIZE 16

/* The bytes are kept in `out`. Empty if there is no array, or it is too long. */
static struct cursor bytes_read(struct v8 *v8, uint64_t array, uint64_t offset, struct buffer *out)
{
	uint32_t size = object_integer(v8, array, ARRAY_LENGTH);

	if (size && size <= TABLE_LIMIT && object_type(v8, array) != TYPE_NONE)
		remote_add(v8->remote, array - 1 + offset, size, out);
	return cursor_of(buffer_text(out).data, out->length);
}

static struct v8_position position_unpack(uint64_t packed)
{
	bool is_in_cpp = packed & 1;

	return (struct v8_position){ is_in_cpp ? 0 : packed >> 1 & 0x3fffffff,
				     packed >> 31 & 0xffff };
}

static void point_add(struct v8_unit *unit, uint64_t offset, struct v8_position position)
{
	if (unit->points.count && offset <= vector_last(&unit->points)->offset)
		vector_last(&unit->points)->position = position;
	else if (unit->points.count < POINT_LIMIT)
		vector_push(&unit->points, (struct v8_point){ offset, 0, position });
}

/* Each entry is two differences, with their signs in the lowest bits. */
static void table_read(struct v8 *v8, struct v8_unit *unit, uint64_t table)
{
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct cursor in = bytes_read(v8, table, ARRAY_DATA, &bytes);
	uint64_t past_offset = 0, packed = 0;

	while (in.left) {
		/* The sign of this one only tells statements from expressions. */
		past_offset += cursor_uleb(&in) >> 1;
		uint64_t step = cursor_uleb(&in);

		packed += step >> 1 ^ -(step & 1);
		if (!in.overrun)
			point_add(unit, past_offset - !!past_offset, position_unpack(packed));
	}
}

void points_read_bytecode(struct v8 *v8, struct v8_unit *unit)
{
	uint64_t table = object_word(v8, unit->object, v8->layout->bytecode_positions);

	/* Until V8 needs the table, it is `undefined`, whose first word is no small integer. */
	if (!object_u32(v8, table, ARRAY_LENGTH) &&
	    object_integer(v8, table, ARRAY_LENGTH) <= TABLE_LIMIT)
		table_read(v8, unit, table);
}

struct v8_point *unit_point(const struct v8_unit *unit, uint64_t offset)
{
	size_t count = array_count_to(unit->points.items, unit->points.count, offset, offset);

	return count ? &unit->points.items[count - 1] : NULL;
}

static bool bytecode_skip(const struct v8_layout *layout, struct cursor *in)
{
	unsigned first = cursor_u8(in);
	unsigned growth = first == BYTECODE_WIDE ? 1 : first == BYTECODE_EXTRA_WIDE ? 3 : 0;
	unsigned bytecode = growth ? cursor_u8(in) : first;
	unsigned sizes = bytecode < BYTECODE_LIMIT ? layout->bytecode_sizes[bytecode] : 0;

	cursor_bytes(in, (sizes & 15) + (sizes >> 4) * growth - 1);
	return sizes && !in->overrun;
}

/* Its table has the size of the prologue, and then that of each bytecode's instructions. */
void points_read_baseline(struct v8 *v8, struct v8_unit *unit, uint64_t code,
			  const struct v8_unit *bytecode)
{
	const struct v8_layout *layout = v8->layout;
	AUTO_BUFFER struct buffer table = { 0 }, bytes = { 0 };
	const struct v8_point *last = NULL;

	if (!bytecode->points.count)
		return;
	struct cursor sizes =
		bytes_read(v8, object_word(v8, code, layout->code_positions), ARRAY_DATA, &table);
	struct cursor in = bytes_read(v8, bytecode->object, layout->bytecode_data, &bytes);

	for (uint64_t offset = cursor_uleb(&sizes); sizes.left; offset += cursor_uleb(&sizes)) {
		const struct v8_point *point = unit_point(bytecode, bytes.length - in.left);

		if (point != last && point)
			point_add(unit, offset, point->position);
		last = point;
		if (!bytecode_skip(layout, &in)) {
			vector_free(&unit->points);
			return;
		}
	}
}

static void inlinings_read(struct v8 *v8, struct v8_unit *unit, uint64_t data)
{
	const struct v8_layout *layout = v8->layout;
	uint64_t literals = object_word(v8, data, array_slot(layout->index_literals));
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct cursor in = bytes_read(
		v8, object_word(v8, data, array_slot(layout->index_inlinings)), ARRAY_DATA, &bytes);

	while (in.left >= INLINING_SIZE && unit->inlinings.count < INLINING_LIMIT) {
		struct v8_inlining inlining = { .call = position_unpack(cursor_u64(&in)) };
		uint32_t index = (uint32_t)cursor_u64(&in);

		if (index == UINT32_MAX)
			inlining.function = unit->function;
		else if (index < object_integer(v8, literals, ARRAY_LENGTH))
			inlining.function = function_read(
				v8, object_word(v8, literals, array_slot(index)) & ~UINT64_C(2));
		vector_push(&unit->inlinings, inlining);
	}
}

/*
 * Each exit has four records among the relocations: its position in the script, its inlining, its
 * reason and its number. A record is a mode, a distance in the code and a value. The modes' numbers
 * differ between versions, but these four always follow one another.
 */
static bool exit_parse(struct cursor in, struct v8_position *position, uint32_t *number)
{
	unsigned first = cursor_u8(&in), distance = cursor_u8(&in);

	position->in_script = cursor_u32(&in) + 1;
	bool is_exit = (first & 3) == 3 && cursor_u16(&in) == first + 4;

	position->inlining = cursor_u32(&in) + 1;
	is_exit &= cursor_u16(&in) == first + 8;
	cursor_u8(&in);
	is_exit &= cursor_u16(&in) == first + 12;
	*number = cursor_u32(&in);
	return is_exit && !in.overrun && (!*number || distance == EXIT_SIZE);
}

static void exits_read(struct v8 *v8, struct v8_unit *unit, uint64_t relocations)
{
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct cursor in = bytes_read(v8, relocations, ARRAY_DATA, &bytes);
	struct v8_position position;
	uint32_t number;

	/* V8 writes them backwards. */
	for (size_t i = 0, j = bytes.length; i + 1 < j; i++, j--) {
		char byte = bytes.data[i];

		bytes.data[i] = bytes.data[j - 1];
		bytes.data[j - 1] = byte;
	}
	while (in.left) {
		bool is_exit = exit_parse(in, &position, &number);

		if (is_exit)
			point_add(unit, unit->exits + (uint64_t)number * EXIT_SIZE, position);
		cursor_bytes(&in, is_exit ? EXIT_RECORDS_SIZE : 1);
	}
}

/*
 * Maglev keeps no table of positions. Its safepoints follow its instructions, and lead from the
 * return address of each call to the exit for that call.
 */
static void safepoints_read(struct v8 *v8, struct v8_unit *unit)
{
	uint64_t table = unit->start + unit->size, at = table + SAFEPOINTS_HEADER_SIZE;
	uint64_t header = remote_word(v8->remote, table + v8->layout->safepoint_count);
	size_t count = MIN_OF((uint32_t)header, POINT_LIMIT), exit_count = unit->points.count;
	size_t mask_size = header >> 33 & 7, pc_size = header >> 36 & 7,
	       index_size = header >> 39 & 7;
	bool has_exits = header >> 32 & 1;

	for (size_t i = 0; has_exits && i < count; i++) {
		uint64_t offset = remote_number(v8->remote, at, pc_size);
		uint64_t index = remote_number(v8->remote, at + pc_size, index_size) - 1;
		uint64_t exit = remote_number(v8->remote, at + pc_size + index_size, pc_size) - 1;

		if (index < exit_count && unit->points.items[index].offset == exit)
			vector_push(
				&unit->points,
				(struct v8_point){ offset, 0, unit->points.items[index].position });
		at += 2 * pc_size + index_size + 1 + mask_size;
	}
	vector_sort_by(&unit->points, offset);
}

void points_read_optimized(struct v8 *v8, struct v8_unit *unit, uint64_t code)
{
	const struct v8_layout *layout = v8->layout;
	uint64_t data = object_word(v8, code, layout->code_data);

	unit->exits = object_integer(v8, data, array_slot(layout->index_inlinings + 1));
	inlinings_read(v8, unit, data);
	if (unit->kind == UNIT_TURBOFAN)
		table_read(v8, unit, object_word(v8, code, layout->code_positions));
	if (unit->points.count)
		unit->slow_paths = block_end(v8, unit->start + vector_last(&unit->points)->offset) -
				   unit->start;
	exits_read(v8, unit,
		   layout->instructions_relocations ?
			   object_word(v8, unit->object, layout->instructions_relocations) :
			   object_word(v8, code, CODE_RELOCATIONS));
	if (unit->kind == UNIT_MAGLEV)
		safepoints_read(v8, unit);
}

uint64_t unit_place(struct v8 *v8, struct v8_unit *unit, struct v8_point *point)
{
	struct source_position chain[INLINING_DEPTH_LIMIT];
	struct v8_position position = point ? point->position : (struct v8_position){ 0 };
	uint64_t *place = point ? &point->place : &unit->place;
	uint32_t count = 0;

	if (*place || !unit->function.name)
		return *place;
	while (position.inlining) {
		if (position.inlining > unit->inlinings.count || count == COUNT_OF(chain) - 1)
			return 0;
		const struct v8_inlining *inlining = &unit->inlinings.items[position.inlining - 1];

		if (!inlining->function.name)
			return 0;
		chain[count++] = function_position(&inlining->function, position.in_script);
		position = inlining->call;
	}
	chain[count++] = function_position(&unit->function, position.in_script);
	return *place = places_add(v8->places, (struct source_chain){ chain, count });
}
