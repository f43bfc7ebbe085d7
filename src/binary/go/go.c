/* A module's answers about its Go code. */
#include "binary/go/go.h"

#include "binary/go/go_table.h"
#include "binary/module_private.h"

#define X86_CALL 0xe8
#define X86_CALL_SIZE 5
#define X86_PUSH_RBP 0x55
#define AARCH64_BL 0x25 /* in the highest 6 bits */
#define AARCH64_CALL_SIZE 4
/* Where rbp, rsp and rip are in x86-64's signal frame. */
#define SAVED_RBP 120
#define SAVED_RSP 160
#define SAVED_RIP 168

void go_load(struct module_state *state)
{
	const struct image *binary =
		module_is(&state->module, TRAIT_FILE) ? module_binary(state) : NULL;

	if (binary && binary->may_have_go)
		state->go.table = go_table_new(binary);
}

void go_clear(struct go_code *go)
{
	free(go->table);
	map_free(&go->chains);
	map_free(&go->callers);
	arena_free(&go->arena);
}

static const struct go_table *table_of(struct module_state *state)
{
	module_need(state, PART_GO);
	return state->go.table;
}

bool module_has_go(struct module *module)
{
	return module && table_of(state_of(module));
}

/* The table also lists the C code that Go's own linker has placed, but tells nothing about it. */
static bool function_is_go(const struct go_function *function)
{
	return function->frame_sizes && function->name;
}

/* A place in Go code. */
struct place {
	const struct go_table *table;
	const struct image *binary;
	struct go_function function;
	uint64_t address;
};

static bool place_move(struct place *place, uint64_t address)
{
	place->address = address;
	return go_function_find(place->table, address, &place->function) &&
	       function_is_go(&place->function);
}

static bool place_find(struct module_state *state, uint64_t offset, struct place *place)
{
	if (LIKELY(!table_of(state)))
		return false;
	*place = (struct place){ state->go.table, state->binary };
	return segments_address(&state->binary->segments, offset, &place->address) &&
	       place_move(place, place->address);
}

static uint64_t place_offset(const struct place *place, uint64_t address)
{
	uint64_t offset = 0;

	segments_offset(&place->binary->segments, address, &offset);
	return offset;
}

bool go_add_symbols(struct module_state *state)
{
	const struct go_table *table = table_of(state);
	struct go_function function;
	uint64_t offset;

	for (uint32_t i = 0; table && go_function_at(table, i, &function); i++)
		if (function_is_go(&function) &&
		    segments_offset(&state->binary->segments, function.entry, &offset))
			symbols_add(&state->symbols, offset, function.size, function.name, RANK_GO);
	return table;
}

bool go_source(struct module_state *state, uint64_t offset, struct source_chain *chain)
{
	struct source_position positions[GO_INLINE_LIMIT];
	struct go_code *go = &state->go;
	struct place place;

	if (!place_find(state, offset, &place))
		return false;
	AUTO_LOCK(&state->lock);
	struct map_entry *known = map_insert(&go->chains, offset);

	if (!known->pointer) {
		chain->count =
			go_function_source(go->table, &place.function, place.address, positions);
		chain->positions =
			arena_copy(&go->arena, positions, chain->count * sizeof(*positions));
		known->pointer = arena_copy(&go->arena, chain, sizeof(*chain));
	}
	*chain = *(struct source_chain *)known->pointer;
	return true;
}

/* The runtime's ids for these change between versions, and their names do not. */
static const struct {
	const char *name;
	enum go_role role;
	bool is_assembly; /* a wrapper between the two calling conventions has the same name */
} roles[] = {
	{ "runtime.sigtramp", GO_HANDLER, true },
	{ "runtime.sigreturn", GO_SIGNAL_RETURN, true },
	{ "runtime.sigreturn__sigaction", GO_SIGNAL_RETURN, true },
	{ "runtime.asyncPreempt", GO_INJECTED, true },
	{ "runtime.sigpanic0", GO_INJECTED, true },
	{ "runtime.sigpanic", GO_INJECTED },
	{ "runtime.mcall", GO_LEAVES, true },
	{ "runtime.gogo", GO_LEAVES, true },
	{ "gogo", GO_LEAVES, true },
	{ "runtime.clone", GO_LEAVES, true },
	{ "runtime.morestack", GO_MORESTACK, true },
	{ "runtime.morestack_noctxt", GO_MORESTACK, true },
	{ "runtime.cgocallback", GO_CALLBACK, true },
	{ "runtime.systemstack_switch", GO_SUSPENDED, true },
	{ "runtime.gopreempt_m", GO_SCHEDULES },
	{ "runtime.goschedImpl", GO_SCHEDULES },
	{ "runtime.preemptPark", GO_SCHEDULES },
};

static enum go_role function_role(const struct go_function *function)
{
	bool is_assembly = function->flags & GO_ASSEMBLY;

	for (size_t i = 0; i < COUNT_OF(roles); i++)
		if (roles[i].is_assembly == is_assembly && !strcmp(roles[i].name, function->name))
			return roles[i].role;
	if (function->flags & GO_TOP_FRAME)
		return GO_ROOT;
	return function->flags & GO_WRITES_SP ? GO_SWITCHES : GO_PLAIN;
}

static struct cursor place_code(const struct place *place, uint64_t address)
{
	return go_function_code(place->table, &place->function, address);
}

/* Whether the next instruction is `mov %rbp, OFFSET(%rsp)`, as frames begin before Go 1.21. */
static bool rbp_store_read(struct cursor *in, int32_t *offset)
{
	uint32_t start = cursor_u32(in);

	if (start == 0x246c8948)
		*offset = cursor_u8(in); /* never negative */
	else
		*offset = start == 0x24ac8948 ? (int32_t)cursor_u32(in) : 0;
	return *offset || start == 0x242c8948;
}

/* Whether an x86-64 frame of that size holds its caller's frame pointer by now. */
static bool frame_pointer_is_saved(const struct place *place, int32_t size)
{
	struct cursor in = place_code(place, place->address), start;
	int32_t offset;

	if (!size || (rbp_store_read(&in, &offset) && offset == size - 8))
		return false;
	/* One that switches stacks may have no frame, and push on the other stack. */
	if (!(place->function.flags & GO_WRITES_SP))
		return true;
	start = place_code(place, place->function.entry);
	if (cursor_u8(&start) == X86_PUSH_RBP)
		return true;
	cursor_bytes(&start, 3); /* the rest of `sub $N, %rsp` */
	return rbp_store_read(&start, &offset);
}

static struct go_frame place_frame(const struct place *place)
{
	struct go_frame frame = { function_role(&place->function),
				  place_offset(place, place->function.entry),
				  .is_assembly = place->function.flags & GO_ASSEMBLY };

	if (!go_function_frame_size(place->table, &place->function, place->address, &frame.size))
		return (struct go_frame){ GO_NO_SIZE, frame.entry };
	if (place->binary->machine == EM_X86_64)
		frame.has_record = frame_pointer_is_saved(place, frame.size);
	else
		frame.has_record = frame.size && place->binary->machine == EM_AARCH64;
	/* From Go 1.21 on, the assembler gives it a record, and then it makes another. */
	if (frame.is_assembly && !strcmp(place->function.name, "crosscall2")) {
		struct cursor start = place_code(place, place->function.entry);

		frame.has_second_record =
			place->binary->machine == EM_X86_64 && cursor_u8(&start) == X86_PUSH_RBP;
	}
	return frame;
}

struct go_frame module_go_frame(struct module *module, uint64_t offset)
{
	struct place place;

	if (!module || !place_find(state_of(module), offset, &place))
		return (struct go_frame){ GO_NOT_GO };
	return place_frame(&place);
}

static struct cfi_rule saved_at(int32_t offset)
{
	return (struct cfi_rule){ CFI_AT_OFFSET, .offset = offset };
}

static bool frame_row(struct module_state *state, struct go_frame frame, struct cfi_row *row)
{
	const struct arch *arch = arch_by_machine(state->binary->machine);

	if (!arch || frame.role == GO_NO_SIZE)
		return false;
	struct cfi_rule *returns = &row->registers[arch->return_address];
	int32_t word = state->binary->machine == EM_386 ? 4 : 8;

	*row = (struct cfi_row){ .cfa = { CFI_IN_REGISTER, arch->stack_pointer,
					  .offset = frame.size },
				 .return_address = arch->return_address };
	if (frame.role == GO_ROOT) {
		returns->how = CFI_UNDEFINED;
	} else if (arch->has_link_register) {
		/* The caller's frame pointer is saved below the stack pointer, which no copy holds.
		 */
		*returns = frame.size ? saved_at(-frame.size) : *returns;
	} else if (frame.role == GO_SIGNAL_RETURN) {
		row->is_signal_frame = true;
		row->registers[arch->frame_pointer] = saved_at(SAVED_RBP);
		row->registers[arch->stack_pointer] = saved_at(SAVED_RSP);
		*returns = saved_at(SAVED_RIP);
		return word == 8;
	} else {
		row->cfa.offset += word;
		*returns = saved_at(-word);
		if (frame.has_record)
			row->registers[arch->frame_pointer] = saved_at(-2 * word);
	}
	return true;
}

bool module_go_row(struct module *module, uint64_t offset, struct cfi_row *row)
{
	struct go_frame frame = module_go_frame(module, offset);

	return frame.role && frame_row(state_of(module), frame, row);
}

bool go_unwind_row(struct module_state *state, uint64_t offset, struct cfi_row *row, bool *has_row)
{
	struct go_frame frame = module_go_frame(&state->module, offset);

	*has_row = frame.role && frame.role <= GO_SIGNAL_RETURN && frame_row(state, frame, row);
	return frame.role;
}

static size_t call_size(const struct place *place)
{
	return place->binary->machine == EM_AARCH64 ? AARCH64_CALL_SIZE : X86_CALL_SIZE;
}

/* What the instruction that `in` starts with calls, if it is at `address`. 0 if it is no call. */
static uint64_t call_target(const struct place *place, struct cursor in, uint64_t address)
{
	if (place->binary->machine == EM_AARCH64) {
		uint32_t instruction = cursor_u32(&in);
		int64_t distance = (int32_t)(instruction << 6) >> 4;

		return instruction >> 26 == AARCH64_BL ? address + (uint64_t)distance : 0;
	}
	if (cursor_u8(&in) != X86_CALL)
		return 0;
	return address + X86_CALL_SIZE + (uint64_t)(int32_t)cursor_u32(&in);
}

static bool callee_find(struct module_state *state, uint64_t returned, struct place *place)
{
	if (!place_find(state, returned - 1, place))
		return false;
	uint64_t call = place->address + 1 - call_size(place);

	return place_move(place, call_target(place, place_code(place, call), call)) &&
	       place->address == place->function.entry;
}

uint64_t module_go_callee(struct module *module, uint64_t returned)
{
	struct place callee;

	return callee_find(state_of(module), returned, &callee) ?
		       place_offset(&callee, callee.address) :
		       0;
}

/* A search for the calls of one function. */
struct calls {
	uint64_t target;
	struct source_position line; /* that they must be on, if it has a file */
	size_t count;
	uint64_t last; /* the address of its last byte */
};

static struct source_position place_line(const struct place *place, uint64_t address)
{
	struct source_position positions[GO_INLINE_LIMIT];

	return go_function_source(place->table, &place->function, address, positions) ?
		       positions[0] :
		       (struct source_position){ 0 };
}

static void calls_search(struct calls *calls, const struct place *place)
{
	uint64_t address = place->function.entry;
	size_t step = place->binary->machine == EM_AARCH64 ? AARCH64_CALL_SIZE : 1;

	for (struct cursor in = place_code(place, address); in.left;
	     cursor_bytes(&in, step), address += step) {
		if (call_target(place, in, address) != calls->target)
			continue;
		struct source_position line =
			calls->line.file ? place_line(place, address) : calls->line;

		if (line.file == calls->line.file && line.line == calls->line.line) {
			calls->count++;
			calls->last = address + call_size(place) - 1;
		}
	}
}

/* In the functions of the package, which lie together. */
static void calls_search_around(struct calls *calls, const struct place *inner)
{
	for (int step = -1; step <= 1; step += 2) {
		struct place near = *inner;

		while (go_function_at(near.table, near.function.number + (uint32_t)step,
				      &near.function) &&
		       near.function.unit == inner->function.unit)
			calls_search(calls, &near);
	}
}

/* In `systemstack(func() {`, the call and the function that it runs are on one line. */
static uint64_t skipped_caller_find(struct module_state *state, uint64_t inner_offset,
				    uint64_t entry, uint64_t returned)
{
	struct place skipping, inner, caller;

	if (!place_find(state, entry, &skipping))
		return 0;
	struct calls all = { skipping.address }, on_line = all;

	if (place_find(state, inner_offset, &inner))
		on_line.line = place_line(&inner, inner.function.entry);
	if (!callee_find(state, returned, &caller)) {
		if (on_line.line.file)
			calls_search_around(&on_line, &inner);
		return on_line.count == 1 ? place_offset(&skipping, on_line.last) : 0;
	}
	/* Its frame record was not skipped after all, as in a function's last instructions. */
	if (caller.address == skipping.address)
		return 0;
	calls_search(&all, &caller);
	calls_search(&on_line, &caller);
	if (all.count == 1 || on_line.count == 1)
		return place_offset(&caller, all.count == 1 ? all.last : on_line.last);
	return place_offset(&caller, caller.address);
}

uint64_t module_go_skipped_caller(struct module *module, uint64_t inner, uint64_t entry,
				  uint64_t returned)
{
	struct module_state *state = state_of(module);
	struct skip {
		uint64_t inner, entry, returned, caller;
	} skip = { module_go_frame(module, inner).entry, entry, returned }, *known;

	if (!table_of(state))
		return 0;
	AUTO_LOCK(&state->lock);
	struct map_entry *slot =
		map_insert(&state->go.callers, hash_pair(hash_pair(skip.inner, entry), returned));

	known = slot->pointer;
	if (!known || memcmp(known, &skip, offsetof(struct skip, caller)) != 0) {
		skip.caller = skipped_caller_find(state, skip.inner, entry, returned);
		known = slot->pointer = arena_copy(&state->go.arena, &skip, sizeof(skip));
	}
	return known->caller;
}
