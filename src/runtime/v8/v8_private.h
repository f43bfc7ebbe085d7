/*
 * V8, as Node.js builds it for x86-64. docs/internals/v8.md explains the method.
 *
 * An *object* is a tagged pointer into V8's heap. Whatever is read from one may be stale, since
 * the collector moves objects between a sample and its unwinding.
 */
#pragma once

#include "base/containers/hash.h"
#include "runtime/runtime.h"

#define CACHE_LIMIT (32 * MIB)
#define BYTECODE_LIMIT 224
/* A frame's marker, and its count of arguments, are less than these. */
#define MARKER_LIMIT 128
#define ARGUMENT_COUNT_LIMIT 65536

/* The interpreter calls the handler of a bytecode by "mov (%r15,%r10,8),%rcx; call *%rcx". */
#define DISPATCH_CODE "\x4b\x8b\x0c\xd7\xff\xd1"

/* From the frame pointer. A frame without a context has a marker of its type there. */
enum {
	SLOT_CONTEXT = -8,
	SLOT_CLOSURE = -16,
	SLOT_ARGUMENT_COUNT = -24,
	SLOT_BYTECODE = -32,
	SLOT_BYTECODE_OFFSET = -40,
};

/* Offsets that all versions share. */
enum {
	MAP_TYPE = 12,
	ARRAY_LENGTH = 8,
	ARRAY_DATA = 16,
	SHARED_DATA = 8,
	SCRIPT_ID = 64,
	INTERPRETER_DATA_BYTECODE = 8,
};

/* Offsets of fields, unless the name says otherwise. A type that a version lacks is 0. */
struct v8_layout {
	uint32_t builtins_start, builtins_end, dispatch; /* in the file */
	uint16_t major, minor;

	uint16_t type_map, type_shared, type_scope, type_script, type_debug_info, type_bytecode;
	uint16_t type_interpreter_data, type_code, type_instructions, type_shared_wrapper;
	uint16_t type_first_function, type_last_function;
	uint8_t kind_baseline, frame_type_wasm, scope_type_function;
	uint8_t page_flags, closure_shared, shared_name, shared_script;
	uint8_t scope_flags, scope_locals, scope_start; /* the last is 0 if it follows the names */
	uint8_t bytecode_positions, bytecode_data;
	uint8_t code_data, code_positions, code_flags, code_size, code_start;
	uint8_t instructions_data, instructions_relocations; /* the last is 0 if the code has it */
	uint8_t safepoint_count;
	uint8_t index_literals, index_shared, index_inlinings; /* in the deoptimization data */
	/* Each bytecode's size, and in the upper four bits how many of its operands can widen. */
	uint8_t bytecode_sizes[BYTECODE_LIMIT];
};

struct v8_script {
	uint64_t object;
	const char *path; /* NULL if it has none, as after eval() */
	int32_t first_line;
	VECTOR(uint64_t) lines; /* where each starts; empty without its source */
};

struct v8_function {
	const char *name; /* NULL if it could not be read */
	const struct v8_script *script;
	uint32_t start; /* in the script */
};

/* Both are 1 more than their values, as in V8, so that 0 means none. */
struct v8_position {
	uint32_t in_script, inlining;
};

enum unit_kind {
	UNIT_STUB, /* generated, but no function */
	UNIT_REGEXP,
	UNIT_BYTECODE,
	UNIT_BASELINE,
	UNIT_MAGLEV,
	UNIT_TURBOFAN,
};

/* A copy of all that names the places in one array of bytecode, or one piece of machine code. */
struct v8_unit {
	enum unit_kind kind;
	uint64_t object; /* the bytecode, or what holds the instructions */
	uint64_t start, size; /* of the instructions */
	uint64_t slow_paths; /* the offset of those that TurboFan's table does not cover, or 0 */
	uint64_t exits; /* the offset of the calls that deoptimize it, or 0 */
	uint64_t shared; /* its SharedFunctionInfo */
	uint64_t bytecode; /* what baseline code was made from */
	uint64_t check; /* differs if its address is reused */
	uint64_t closure,
		check_time; /* of the last frame for which it was compared with the heap */
	struct v8_function function;
	uint64_t place; /* of the function alone, once it has been needed */
	VECTOR(struct v8_inlining {
		struct v8_function function;
		struct v8_position call;
	}) inlinings;
	VECTOR(struct v8_point {
		uint64_t offset, place;
		struct v8_position position;
	}) points; /* by rising offset */
};

/* The `own` state of a process. */
struct v8 {
	const struct v8_layout *layout;
	struct remote *remote;
	struct places *places;
	uint64_t now;
	uint64_t builtins[4]; /* where the builtins were last found; a process has several copies */
	/* The innermost interpreted frame has its offset in a register. */
	uint64_t leaf_fp, leaf_bytecode_offset;

	struct v8_cache {
		size_t size; /* roughly, of all that has been added */
		struct strings names;
		struct map scripts; /* by a hash of what identifies them */
		struct map bytecodes; /* units, by their objects */
		VECTOR(struct code_entry {
			uint64_t start;
			struct v8_unit *unit;
		}) codes; /* sorted, and without overlaps */
		struct map owners; /* the SharedFunctionInfo of a bytecode, at the last search */
		struct map foreign; /* when a page of code was found to lie outside the heap */
		uint64_t next_search;
	} cache;
};

static inline bool is_object(uint64_t word)
{
	return (word & 7) == 1 && word > REMOTE_PAGE_SIZE && !(word >> 56);
}

static inline uint64_t object_word(struct v8 *v8, uint64_t object, uint64_t offset)
{
	return is_object(object) ? remote_word(v8->remote, object - 1 + offset) : 0;
}

static inline uint32_t object_u32(struct v8 *v8, uint64_t object, uint64_t offset)
{
	return is_object(object) ? (uint32_t)remote_number(v8->remote, object - 1 + offset, 4) : 0;
}

/* A small integer is the upper half of its word. */
static inline uint32_t object_integer(struct v8 *v8, uint64_t object, uint64_t offset)
{
	return object_u32(v8, object, offset + 4);
}

static inline uint64_t array_slot(uint64_t index)
{
	return ARRAY_DATA + 8 * index;
}

/* v8_heap.c */
#define TYPE_NONE UINT32_MAX
uint32_t object_type(struct v8 *v8, uint64_t object);
bool object_is(struct v8 *v8, uint64_t object, uint16_t type);
/* Whether it lies where the collector moves objects within milliseconds, or is gone. */
bool object_is_young(struct v8 *v8, uint64_t object);
/* The SharedFunctionInfo of a closure that cannot have moved lately, or 0. */
uint64_t closure_settled_shared(struct v8 *v8, uint64_t closure);
/* Each gives 0 if there is none. */
uint64_t shared_script(struct v8 *v8, uint64_t shared);
uint64_t shared_bytecode(struct v8 *v8, uint64_t shared);
/* Searches the scripts that are known, unless that was done only just now. */
uint64_t bytecode_search_owner(struct v8 *v8, uint64_t bytecode);
struct v8_function function_read(struct v8 *v8, uint64_t shared);
/* `in_script` is as in struct v8_position. Without one, this has the function's first line. */
struct source_position function_position(const struct v8_function *function, uint32_t in_script);

/* v8_positions.c. These fill in a unit's points, and the last its inlinings too. */
void points_read_bytecode(struct v8 *v8, struct v8_unit *unit);
void points_read_baseline(struct v8 *v8, struct v8_unit *unit, uint64_t code,
			  const struct v8_unit *bytecode);
void points_read_optimized(struct v8 *v8, struct v8_unit *unit, uint64_t code);
/* The last point that lies at or before `offset`, or NULL. */
struct v8_point *unit_point(const struct v8_unit *unit, uint64_t offset);
/* `point` may be NULL. 0 if a function there has no name. */
uint64_t unit_place(struct v8 *v8, struct v8_unit *unit, struct v8_point *point);

/* v8_units.c. A unit lasts until the next call. `closure` is the frame's, or 0. */
struct v8_unit *unit_of_bytecode(struct v8 *v8, uint64_t bytecode, uint64_t closure);
struct v8_unit *unit_of_code(struct v8 *v8, uint64_t address, uint64_t closure);
void cache_clear(struct v8_cache *cache);

/* v8_x86.c */
/*
 * For code that was interrupted while the frame pointer was still, or again, its caller's: makes
 * the cursor the caller's. Otherwise it returns false.
 */
bool frameless_leave(struct v8 *v8, struct stack_cursor *cursor, const struct v8_unit *unit);
/* The first point that Maglev's code would come to from `pc`, or NULL. */
struct v8_point *point_ahead(struct v8 *v8, const struct v8_unit *unit, uint64_t pc);
/* Where the code from `pc` on next jumps or returns: gives the address after that, or its target.
 */
uint64_t block_end(struct v8 *v8, uint64_t pc);
uint64_t block_target(struct v8 *v8, uint64_t pc);

/* v8_step.c and v8_roles.c */
enum runtime_step v8_step(struct runtime_process *process, struct stack_cursor *cursor,
			  uint64_t *place);
enum native_role v8_role(const char *module, const char *symbol);
