/* Finds the unit of a frame in the heap, and keeps it for when the heap has changed or gone. */
#include "base/clock.h"
#include "runtime/v8/v8_private.h"

/* So long, frames of the same closure at the same address need no look at the heap. */
#define TRUST_TIME (20 * NS_PER_MS)
#define FOREIGN_TIME NS_PER_SECOND
#define CODE_ALIGNMENT 32
#define CODE_SIZE_LIMIT (2 * MIB)
#define CODE_KIND 15
#define KIND_REGEXP 3
#define INSTRUCTIONS_CODE 8
#define WRAPPER_SHARED 8

static void unit_clear(struct v8_unit *unit)
{
	vector_free(&unit->inlinings);
	vector_free(&unit->points);
}

static void unit_free(struct v8_unit *unit)
{
	if (unit)
		unit_clear(unit);
	free(unit);
}

void cache_clear(struct v8_cache *cache)
{
	vector_each(entry, &cache->scripts.entries)
		vector_free(&((struct v8_script *)entry->pointer)->lines);
	vector_each(entry, &cache->bytecodes.entries)
		unit_free(entry->pointer);
	vector_each(entry, &cache->codes)
		unit_free(entry->unit);
	strings_free(&cache->names);
	map_free_pointers(&cache->scripts);
	map_free(&cache->bytecodes);
	vector_free(&cache->codes);
	map_free(&cache->owners);
	map_free(&cache->foreign);
	*cache = (struct v8_cache){ 0 };
}

/* Code from eval() comes and goes, so its addresses are soon another's. */
static bool unit_is_fleeting(const struct v8_unit *unit)
{
	return unit->function.script && !unit->function.script->path;
}

static bool unit_is_trusted(const struct v8 *v8, const struct v8_unit *unit, uint64_t closure)
{
	return unit && unit->closure == closure && v8->now - unit->check_time < TRUST_TIME &&
	       !unit_is_fleeting(unit);
}

static struct v8_unit *unit_confirm(const struct v8 *v8, struct v8_unit *unit, uint64_t closure)
{
	unit->closure = closure;
	unit->check_time = v8->now;
	return unit;
}

/* For when the heap no longer has what a sample ran. It may have had it until just now. */
static struct v8_unit *unit_recall(struct v8 *v8, struct v8_unit *unit, uint64_t closure)
{
	if (!unit || unit_is_fleeting(unit))
		return NULL;
	/* The heap of a worker thread goes when the thread ends. */
	bool is_gone = !remote_read(v8->remote, unit->object, &(char){ 0 }, 1);

	return is_gone || (closure && unit->closure == closure) ? unit : NULL;
}

static struct v8_unit *unit_keep(struct v8 *v8, const struct v8_unit *fresh, uint64_t closure)
{
	struct v8_unit *unit = NEW(struct v8_unit);

	*unit = *fresh;
	v8->cache.size += sizeof(*unit) + unit->points.capacity * sizeof(*unit->points.items) +
			  unit->inlinings.capacity * sizeof(*unit->inlinings.items);
	return unit_confirm(v8, unit, closure);
}

/* Nothing leads from a bytecode to its function, but any guess can be proved. */
static uint64_t bytecode_owner(struct v8 *v8, uint64_t bytecode, uint64_t closure,
			       const struct v8_unit *known)
{
	/* A closure that has moved leaves its fields behind, until they are overwritten. */
	uint64_t shared = object_word(v8, closure, v8->layout->closure_shared);

	if (known && shared_bytecode(v8, known->shared) == bytecode)
		return known->shared;
	if (shared_bytecode(v8, shared) == bytecode)
		return shared;
	return object_is(v8, bytecode, v8->layout->type_bytecode) ?
		       bytecode_search_owner(v8, bytecode) :
		       0;
}

/* An old closure knows better than a heap that may have been compacted since the sample. */
static bool closure_objects(struct v8 *v8, uint64_t closure, uint64_t shared)
{
	return object_word(v8, closure, v8->layout->closure_shared) != shared &&
	       closure_settled_shared(v8, closure);
}

/* Fleeting code may be younger than the sample, so the frame's closure must lead to it. */
static bool unit_name(struct v8 *v8, struct v8_unit *unit, uint64_t closure)
{
	unit->function = function_read(v8, unit->shared);
	return unit->function.name &&
	       (!unit_is_fleeting(unit) ||
		object_word(v8, closure, v8->layout->closure_shared) == unit->shared);
}

struct v8_unit *unit_of_bytecode(struct v8 *v8, uint64_t bytecode, uint64_t closure)
{
	struct v8_unit *known = map_get(&v8->cache.bytecodes, bytecode);

	if (unit_is_trusted(v8, known, closure))
		return known;
	uint64_t shared = is_object(bytecode) ? bytecode_owner(v8, bytecode, closure, known) : 0;

	if (!shared || closure_objects(v8, closure, shared))
		return unit_recall(v8, known, closure);
	const uint64_t marks[] = {
		shared,
		object_word(v8, shared, v8->layout->shared_name),
		object_word(v8, shared_script(v8, shared), SCRIPT_ID),
		object_word(v8, bytecode, v8->layout->bytecode_positions),
	};
	struct v8_unit fresh = { UNIT_BYTECODE, bytecode,
				 .size = object_integer(v8, bytecode, ARRAY_LENGTH),
				 .shared = shared, .check = hash_bytes(marks, sizeof(marks), 0) };

	if (known && known->check == fresh.check)
		return unit_confirm(v8, known, closure);
	if (!unit_name(v8, &fresh, closure))
		return unit_recall(v8, known, closure);
	points_read_bytecode(v8, &fresh);
	remote_forget(v8->remote);
	if (shared_bytecode(v8, shared) != bytecode) {
		unit_clear(&fresh);
		return unit_recall(v8, known, closure);
	}
	unit_free(known);
	return map_insert(&v8->cache.bytecodes, bytecode)->pointer = unit_keep(v8, &fresh, closure);
}

/* Given the object that holds instructions, gives the one that describes them, or 0. */
static uint64_t code_of(struct v8 *v8, uint64_t object)
{
	const struct v8_layout *layout = v8->layout;

	if (!layout->type_instructions)
		return object_is(v8, object, layout->type_code) ? object : 0;
	if (!object_is(v8, object, layout->type_instructions))
		return 0;
	uint64_t code = object_word(v8, object, INSTRUCTIONS_CODE);

	return object_is(v8, code, layout->type_code) &&
			       object_word(v8, code, layout->code_start) ==
				       object - 1 + layout->instructions_data ?
		       code :
		       0;
}

static bool code_holds(struct v8 *v8, uint64_t object, uint64_t address)
{
	return address - (object - 1 + v8->layout->instructions_data) <
	       object_u32(v8, code_of(v8, object), v8->layout->code_size);
}

/* Goes back to the nearest header. It is the instructions after it that are aligned. */
static uint64_t header_search(struct v8 *v8, uint64_t address)
{
	uint64_t page = address / REMOTE_PAGE_SIZE, map;
	uint64_t at = address - address % CODE_ALIGNMENT - v8->layout->instructions_data;
	const struct map_entry *foreign = map_find(&v8->cache.foreign, page);

	if (foreign && v8->now - foreign->number < FOREIGN_TIME)
		return 0;
	for (; address - at < CODE_SIZE_LIMIT; at -= CODE_ALIGNMENT) {
		if (!remote_read(v8->remote, at, &map, sizeof(map)))
			break;
		if (is_object(map) && code_of(v8, at + 1))
			return code_holds(v8, at + 1, address) ? at + 1 : 0;
	}
	if (address - at > CODE_SIZE_LIMIT / 8) {
		v8->cache.size += foreign ? 0 : 2 * sizeof(*foreign);
		map_insert(&v8->cache.foreign, page)->number = v8->now;
	}
	return 0;
}

/* All but its tables and names. */
static struct v8_unit code_describe(struct v8 *v8, uint64_t object, uint64_t code, uint64_t closure)
{
	const struct v8_layout *layout = v8->layout;
	uint64_t data = object_word(v8, code, layout->code_data), serial = 0;
	unsigned kind = object_u32(v8, code, layout->code_flags) & CODE_KIND;
	struct v8_unit unit = { kind == KIND_REGEXP ? UNIT_REGEXP : UNIT_STUB, object,
				object - 1 + layout->instructions_data,
				object_u32(v8, code, layout->code_size) };

	if (kind == layout->kind_baseline) {
		if (object_is(v8, data, layout->type_interpreter_data))
			data = object_word(v8, data, INTERPRETER_DATA_BYTECODE);
		const struct v8_unit *bytecode = unit_of_bytecode(v8, data, closure);

		unit.kind = UNIT_BASELINE;
		unit.shared = bytecode ? bytecode->shared : 0;
		serial = bytecode ? bytecode->check : 0;
		unit.bytecode = data;
	} else if (kind > layout->kind_baseline) {
		unit.kind = kind == layout->kind_baseline + 1U ? UNIT_MAGLEV : UNIT_TURBOFAN;
		unit.shared = object_word(v8, data, array_slot(layout->index_shared));
		if (object_is(v8, unit.shared, layout->type_shared_wrapper))
			unit.shared = object_word(v8, unit.shared, WRAPPER_SHARED);
		serial = object_word(v8, data, array_slot(layout->index_shared - 1));
	}
	const uint64_t marks[] = { object, unit.size, kind, data, unit.shared, serial };

	unit.check = hash_bytes(marks, sizeof(marks), 0);
	return unit;
}

/* False if it is a function's, and that cannot be read, or changes meanwhile. */
static bool code_read(struct v8 *v8, struct v8_unit *unit, uint64_t code, uint64_t closure)
{
	if (unit->kind < UNIT_BASELINE)
		return true;
	if (!unit_name(v8, unit, closure))
		return false;
	if (unit->kind == UNIT_BASELINE)
		points_read_baseline(v8, unit, code, map_get(&v8->cache.bytecodes, unit->bytecode));
	else
		points_read_optimized(v8, unit, code);
	remote_forget(v8->remote);
	if (code_describe(v8, unit->object, code_of(v8, unit->object), closure).check ==
	    unit->check)
		return true;
	unit_clear(unit);
	return false;
}

static size_t codes_count_to(const struct v8_cache *cache, uint64_t address)
{
	return array_count_to(cache->codes.items, cache->codes.count, start, address);
}

/* It takes the place of those that it overlaps. */
static struct v8_unit *code_insert(struct v8_cache *cache, struct v8_unit *unit)
{
	size_t end = codes_count_to(cache, unit->start + unit->size - 1), first = end;

	vector_reserve(&cache->codes, 1);
	struct code_entry *codes = cache->codes.items;

	while (first && codes[first - 1].start + codes[first - 1].unit->size > unit->start)
		unit_free(codes[--first].unit);
	memmove(codes + first + 1, codes + end, (cache->codes.count - end) * sizeof(*codes));
	cache->codes.count += 1 + first - end;
	codes[first] = (struct code_entry){ unit->start, unit };
	return unit;
}

struct v8_unit *unit_of_code(struct v8 *v8, uint64_t address, uint64_t closure)
{
	size_t count = codes_count_to(&v8->cache, address);
	struct v8_unit *known = count ? v8->cache.codes.items[count - 1].unit : NULL;

	if (known && address - known->start >= known->size)
		known = NULL;
	if (unit_is_trusted(v8, known, closure))
		return known;
	uint64_t object = known && code_holds(v8, known->object, address) ?
				  known->object :
				  header_search(v8, address);
	uint64_t code = code_of(v8, object);

	if (!code)
		return unit_recall(v8, known, closure);
	struct v8_unit fresh = code_describe(v8, object, code, closure);

	if (address - fresh.start >= fresh.size ||
	    (fresh.kind >= UNIT_BASELINE && closure_objects(v8, closure, fresh.shared)))
		return unit_recall(v8, known, closure);
	if (known && known->check == fresh.check)
		return unit_confirm(v8, known, closure);
	if (!code_read(v8, &fresh, code, closure))
		return unit_recall(v8, known, closure);
	return code_insert(&v8->cache, unit_keep(v8, &fresh, closure));
}
