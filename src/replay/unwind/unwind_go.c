/*
 * Go's runtime moves a thread between stacks: a goroutine's, the thread's own, and one for signals.
 * The kernel copies only the one in use, so its chain of frame pointers leads on to the others.
 * morestack breaks that chain, and then only a reading of the goroutine does.
 */
#include "binary/go/go.h"
#include "format/reading.h"
#include "replay/unwind/stack_root.h"
#include "replay/unwind/walk.h"

#define GO_WORD 8
/* What a signal handler pushes on aarch64, before it makes the interrupted code call a function. */
#define INJECTED_SIZE 16
/* A "gobuf" starts with a stack pointer, a pc and a goroutine. Three more words are here zero. */
#define GOBUF_WORDS 6

struct go_walk {
	struct walk *walk;
	/* The entries before `matched` account for the words of the chain before `next`. */
	size_t matched, next;
	bool has_left_growing; /* a frame of morestack is on the stack */
	bool is_read; /* the chain is no longer the kernel's, but that of a reading */
};

static struct stack_entry *entry_back(const struct walk *walk, size_t distance)
{
	return &walk->stack->entries[walk->stack->count - 1 - distance];
}

static struct go_frame go_frame_of(const struct frame *frame)
{
	return module_go_frame(frame->module, frame->offset);
}

/* The frame so far back from the last, if it is Go code. */
static struct go_frame go_frame_back(const struct walk *walk, size_t distance)
{
	return distance < walk->stack->count - walk->first ?
		       go_frame_of(entry_back(walk, distance)->frame) :
		       (struct go_frame){ GO_NOT_GO };
}

static uint64_t *sp_of(struct walk *walk)
{
	return &walk->state.registers[walk->arch->stack_pointer];
}

/* 0 if it is not known. */
static uint64_t fp_of(const struct walk *walk, const struct cfi_frame *state)
{
	unsigned number = walk->arch->frame_pointer;

	return state->known >> number & 1 ? state->registers[number] : 0;
}

/* Whether the frame pointer is where a frame of that size keeps its record. */
static bool fp_fits(const struct walk *walk, const struct cfi_frame *state, int32_t size)
{
	uint64_t sp = state->registers[walk->arch->stack_pointer];

	return fp_of(walk, state) + GO_WORD ==
	       sp + (walk->arch->has_link_register ? 0 : (uint64_t)size);
}

static void gap_add(struct walk *walk, enum stack_end cause)
{
	if (walk->stack->count < STACK_DEPTH_LIMIT)
		stack_add_gap(walk->stack, walk->input, cause, entry_back(walk, 0)->frame);
}

/* Adds a frame that was found in the code. `known` is any frame of the same module. */
static void offset_add(struct walk *walk, struct stack_entry known, uint64_t offset)
{
	bool is_entry = module_go_frame(known.frame->module, offset).entry == offset;

	if (offset)
		frame_add(walk, known.address - known.frame->offset + offset + !is_entry, is_entry);
}

/* The entry of what the last frame's module calls before `returned`, or 0. */
static uint64_t callee_before(const struct walk *walk, uint64_t returned)
{
	const struct frame *caller = walk_find(walk, returned - 1);

	return caller->module == entry_back(walk, 0)->frame->module ?
		       module_go_callee(caller->module, caller->offset + 1) :
		       0;
}

/* The last frame has no record, so `returned` is from that of its caller, which comes between. */
static void skipped_caller_add(struct walk *walk, uint64_t returned)
{
	struct stack_entry last = *entry_back(walk, 0);
	struct module *module = last.frame->module;
	const struct frame *outer = walk_find(walk, returned - 1);
	const struct frame *inner = last.is_exact ? NULL : entry_back(walk, 1)->frame;
	uint64_t caller = module_go_skipped_caller(
		module, inner && inner->module == module ? inner->offset : 0,
		go_frame_of(last.frame).entry, outer->module == module ? outer->offset + 1 : 0);

	if (caller)
		offset_add(walk, last, caller);
	else
		gap_add(walk, STACK_GO_NO_POINTER);
}

static uint64_t chain_at(const struct walk *walk, size_t position)
{
	return words_at(walk->chain, position) & walk->arch->address_mask;
}

static bool chain_has(const struct walk *walk, size_t position, const struct stack_entry *entry)
{
	return position < walk->chain.count &&
	       chain_at(walk, position) == entry->address + !entry->is_exact;
}

/* Moves `next` past the entry's word, if it has one, or to the end if the chain went astray. */
static void entry_match(struct go_walk *go, const struct stack_entry *entry)
{
	const struct walk *walk = go->walk;
	struct go_frame callee = go_frame_of(entry[-1].frame);

	/* Around a call of duffzero or duffcopy, a function has one record more. */
	if (callee.has_record && entry[-1].is_exact && !chain_has(walk, go->next, entry))
		go->next += chain_has(walk, go->next + 1, entry);
	if (chain_has(walk, go->next, entry)) {
		/* In a recursion, the word may be that of the next frame. */
		go->next += !callee.role || callee.has_record ||
			    (entry < entry_back(walk, 0) && entry[1].address != entry->address);
		go->next += go_frame_of(entry->frame).has_second_record;
	} else if (callee.has_record && !entry[-1].is_exact) {
		go->next = walk->chain.count;
	} else if (walk->arch->has_link_register && entry->is_exact && entry[-1].is_exact &&
		   frame_rule(entry[-1].frame, true, walk->arch)->kind == RULE_GENERAL) {
		go->next++; /* aarch64's signal frame has a record, of the link register */
	}
}

static void chain_match(struct go_walk *go)
{
	for (const struct stack *stack = go->walk->stack; go->matched < stack->count; go->matched++)
		entry_match(go, &stack->entries[go->matched]);
}

static bool chain_is_cut(const struct go_walk *go)
{
	return go->is_read ? go->walk->chain.count >= GOROUTINE_FRAME_LIMIT :
			     chain_is_at_limit(go->walk->input);
}

/*
 * C code may hold anything in the frame pointer, but hardly what leads to a thread's start, or to a
 * function of Go's and then a call of just that function.
 */
static bool chain_is_sound(const struct go_walk *go)
{
	const struct walk *walk = go->walk;
	uint64_t entry = 0;

	for (size_t i = go->next; i < walk->chain.count; i++) {
		struct frame *frame = walk_find(walk, chain_at(walk, i) - 1);

		if (!frame->module)
			return false;
		if (frame_role(frame, false, walk->arch) == ROLE_START ||
		    (entry && module_go_callee(frame->module, frame->offset + 1) == entry))
			return true;
		struct go_frame own = go_frame_of(frame);

		entry = own.entry;
		i += own.has_second_record;
	}
	return chain_is_cut(go);
}

/* Whether morestack, the last frame, has given its goroutine up, and so is the root. */
static bool morestack_schedules(const struct walk *walk)
{
	return go_frame_back(walk, 2).role == GO_SCHEDULES;
}

/* Adds the next caller from the chain. `has_record` is for the last frame. */
static bool chain_step(struct go_walk *go, bool has_record)
{
	struct walk *walk = go->walk;

	if (go->next >= walk->chain.count)
		return false;
	uint64_t returned = chain_at(walk, go->next);
	struct go_frame own = go_frame_back(walk, 0);
	struct frame *caller = walk_find(walk, returned - 1);

	/* Only assembly is called by C, and the kernel's call leads to a context that is gone. */
	if (own.role == GO_HANDLER || (own.role && !own.is_assembly && !go_frame_of(caller).role))
		return false;
	/* Before Go 1.21, aarch64's frame pointers still lead to where a stack was before it grew.
	 */
	if (has_record &&
	    (own.role == GO_SWITCHES || (own.role == GO_PLAIN && walk->arch->has_link_register))) {
		uint64_t callee = callee_before(walk, returned);

		if (callee && callee != own.entry)
			return false;
	}
	if (own.role && !has_record)
		skipped_caller_add(walk, returned);
	else if (!has_record)
		gap_add(walk, STACK_GO_C_CODE);
	if (!frame_add(walk, returned, own.role == GO_INJECTED && has_record))
		return false;
	go->next += 1 + go_frame_of(caller).has_second_record;
	go->matched = walk->stack->count;
	return true;
}

static bool last_has_record(const struct walk *walk)
{
	const struct stack_entry *last = entry_back(walk, 0);

	return frame_has_record(last->frame, last->is_exact, walk->arch);
}

static enum stack_end chain_fail(const struct go_walk *go)
{
	const struct walk *walk = go->walk;

	if (go->next >= walk->chain.count && chain_is_cut(go))
		return go->is_read ? STACK_GO_GROWING : STACK_CHAIN_LIMIT;
	if (!walk->chain.count)
		return go_frame_back(walk, 0).role > GO_SCHEDULES || walk->has_left_stack ?
			       STACK_GO_NO_CHAIN :
			       STACK_TOO_DEEP;
	for (size_t i = walk->first; i < walk->stack->count; i++)
		if (module_is(walk->stack->entries[i].frame->module, TRAIT_FILE) &&
		    !go_frame_of(walk->stack->entries[i].frame).role &&
		    !frame_has_record(walk->stack->entries[i].frame, i == walk->first, walk->arch))
			return stack_stop(walk->stack, STACK_GO_C_CODE,
					  walk->stack->entries[i].frame);
	if (go->has_left_growing && !go->is_read)
		return STACK_GO_GROWING;
	return walk->arch->has_link_register ? STACK_GO_AARCH64 : STACK_GO_NO_POINTER;
}

/* The return addresses of the goroutine that has called morestack, the last frame, or none. */
static struct words goroutine_chain(const struct go_walk *go)
{
	const struct walk *walk = go->walk;
	const struct stack_entry *last = entry_back(walk, 0);
	struct words reading = sample_stowed(walk->input->sample, READING_STOWED);

	/* Under a signal's handler, morestack may not have saved the goroutine's state yet. */
	if (go->is_read || reading.count < 3 || words_at(reading, 0) != READING_GOROUTINE ||
	    (last->is_exact && walk->stack->count != walk->first + 1))
		return (struct words){ 0 };
	uint64_t returned = words_at(reading, 1), callee = callee_before(walk, returned);
	struct go_frame caller = go_frame_of(walk_find(walk, returned - 1));

	/* A plugin calls it through a stub. */
	if (!caller.role || caller.size ||
	    (callee && module_go_frame(last->frame->module, callee).role != GO_MORESTACK))
		return (struct words){ 0 };
	return (struct words){ reading.bytes + GO_WORD, reading.count - 1 };
}

/* Adds the function that needs more stack, whose own return address is next in the new chain. */
static bool goroutine_enter(struct go_walk *go)
{
	struct words chain = goroutine_chain(go);

	if (!chain.count || !frame_add(go->walk, words_at(chain, 0), false))
		return false;
	go->walk->chain = chain;
	go->is_read = true;
	go->next = 1;
	go->matched = go->walk->stack->count;
	return true;
}

/* Adds cgocallback's callers on C's stack, as far as the chain can be trusted. */
static void c_callers_add(struct go_walk *go)
{
	struct walk *walk = go->walk;
	bool is_in_c = false;

	chain_match(go);
	for (bool is_sound = chain_is_sound(go);
	     go->next < walk->chain.count && (is_sound || last_has_record(walk));) {
		bool is_go = go_frame_of(walk_find(walk, chain_at(walk, go->next) - 1)).role;

		if ((is_in_c && is_go) || !chain_step(go, last_has_record(walk)))
			break;
		is_in_c |= !is_go;
	}
}

static enum stack_end chain_finish(struct go_walk *go, bool has_record)
{
	struct walk *walk = go->walk;
	/* The callee of a switch may be C code, which has left its own value there. */
	bool is_trusted = go_frame_back(walk, 0).role &&
			  (entry_back(walk, 0)->is_exact || go_frame_back(walk, 1).role);

	chain_match(go);
	if (!is_trusted && !chain_is_sound(go))
		return chain_fail(go);
	for (bool is_sound = !is_trusted;; has_record = last_has_record(walk)) {
		enum go_role role = go_frame_back(walk, 0).role;

		if (role == GO_LEAVES || role == GO_ROOT ||
		    (role == GO_MORESTACK && morestack_schedules(walk)) ||
		    (!role && !has_record &&
		     stack_role(walk->stack, walk->first, walk->arch) == ROLE_START))
			return STACK_WHOLE;
		go->has_left_growing |= role == GO_MORESTACK;
		has_record |= role == GO_MORESTACK && goroutine_enter(go);
		/* The frame pointers that C has saved lead to where the stack was before it moved.
		 */
		if (role == GO_CALLBACK && go->is_read) {
			c_callers_add(go);
			return stack_role(walk->stack, walk->first, walk->arch) == ROLE_START ?
				       STACK_WHOLE :
				       STACK_GO_GROWING;
		}
		if (!role && !has_record && !is_sound && !(is_sound = chain_is_sound(go)))
			return chain_fail(go);
		if (!chain_step(go, has_record))
			return chain_fail(go);
	}
}

/* Leaves `frame` by its size. */
static enum step size_step(const struct walk *walk, const struct frame *frame,
			   struct cfi_frame *state)
{
	struct cfi_row row;

	if (!module_go_row(frame->module, frame->offset, &row))
		return STEP_STUCK;
	enum cfi_step step = cfi_step(&row, walk->arch, &walk->copy, state);

	return step == CFI_STEPPED     ? STEP_TAKEN :
	       step == CFI_BEYOND_COPY ? STEP_BEYOND_COPY :
					 STEP_STUCK;
}

/* Leaves a function that switches stacks by its size, if it is still on its caller's stack. */
static bool unswitched_step(struct walk *walk, struct go_frame own)
{
	const struct frame *frame = entry_back(walk, 0)->frame;
	struct cfi_frame state = walk->state;

	/* The link register outlasts a switch. */
	if (walk->arch->has_link_register && !own.size &&
	    !(walk->is_exact && fp_fits(walk, &state, 0)))
		return false;
	if (size_step(walk, frame, &state) != STEP_TAKEN)
		return false;
	uint64_t callee = callee_before(walk, state.pc);
	struct go_frame caller = go_frame_of(walk_find(walk, state.pc - 1));

	/* Those that never return are also reached by a jump from a twin. */
	if (callee != own.entry &&
	    (own.role == GO_SWITCHES || module_go_frame(frame->module, callee).role != own.role))
		return false;
	/* The other stack may hold an old return address. */
	if (!walk->arch->has_link_register && caller.has_record && fp_of(walk, &state) &&
	    !fp_fits(walk, &state, caller.size))
		return false;
	walk->state = state;
	return true;
}

/* The other stack is in the copy if it is the same one, or happens to lie just above. */
static enum step switched_step(struct walk *walk, struct go_frame own)
{
	uint64_t fp = fp_of(walk, &walk->state), saved, returned;

	if (walk->arch->has_link_register || !stack_copy_read(&walk->copy, fp, &saved) ||
	    !stack_copy_read(&walk->copy, fp + GO_WORD, &returned) ||
	    !go_frame_of(walk_find(walk, returned - 1)).role)
		return STEP_BEYOND_COPY;
	if (!own.has_record)
		skipped_caller_add(walk, returned);
	walk->state.pc = returned;
	walk->state.registers[walk->arch->frame_pointer] = saved;
	*sp_of(walk) = fp + 2 * GO_WORD;
	return STEP_TAKEN;
}

/* Whether the words at `address` say who called the function that needs more stack. */
static bool gobuf_read(struct walk *walk, uint64_t address, struct cfi_frame *caller)
{
	uint64_t words[GOBUF_WORDS], fp = fp_of(walk, &walk->state);

	for (size_t i = 0; i < GOBUF_WORDS; i++)
		if (!stack_copy_read(&walk->copy, address + i * GO_WORD, &words[i]) ||
		    !words[i] != (i >= 3))
			return false;
	struct go_frame frame = go_frame_of(walk_find(walk, words[1] - 1));

	*caller = walk->state;
	caller->registers[walk->arch->stack_pointer] = words[0];
	caller->pc = words[1];
	/* The goroutine's stack is not this one. */
	return frame.role && words[0] - address > GO_WORD * 128 &&
	       (words[0] | words[2]) % GO_WORD == 0 &&
	       (!fp || walk->arch->has_link_register || fp_fits(walk, caller, frame.size));
}

/*
 * morestack is called before its caller has a frame, so frame pointers skip two functions.
 * newstack, which it calls, keeps the return address of the first among its variables.
 */
static enum step morestack_step(struct go_walk *go)
{
	struct walk *walk = go->walk;
	struct cfi_frame caller, found;
	size_t count = 0;

	if (morestack_schedules(walk))
		return STEP_OUTERMOST;
	go->has_left_growing = true;
	/* In its first instructions, they are those of an earlier call. */
	if (goroutine_chain(go).count || !go_frame_back(walk, 2).role)
		return STEP_BEYOND_COPY;
	uint64_t size = MIN_OF((uint64_t)go_frame_back(walk, 1).size, walk->copy.size);

	for (uint64_t address = *sp_of(walk) - size; address < *sp_of(walk); address += GO_WORD) {
		if (gobuf_read(walk, address, &caller) && (!count || caller.pc != found.pc)) {
			found = caller;
			count++;
		}
	}
	if (count != 1)
		return STEP_BEYOND_COPY;
	offset_add(walk, *entry_back(walk, 0), callee_before(walk, found.pc));
	walk->state = found;
	return STEP_TAKEN;
}

/* On a goroutine, cgocallback lies on top of the call that went to C, and the C frames elsewhere.
 */
static enum step callback_step(struct go_walk *go)
{
	struct walk *walk = go->walk;
	struct stack_entry own = *entry_back(walk, 0);
	enum step step = size_step(walk, own.frame, &walk->state);

	if (step != STEP_TAKEN)
		return step;
	struct frame *below = walk_find(walk, walk->state.pc);
	enum go_role role = go_frame_of(below).role;

	/* C made the thread, and the goroutine is only lent to it. */
	if (role == GO_ROOT)
		return STEP_BEYOND_COPY;
	if (role != GO_SUSPENDED)
		return STEP_TAKEN;
	step = size_step(walk, below, &walk->state);
	if (step != STEP_TAKEN)
		return step;
	c_callers_add(go);
	const struct frame *caller = walk_find(walk, walk->state.pc - 1);
	uint64_t next = go->next < walk->chain.count ? chain_at(walk, go->next) : 0;
	uint64_t entry = caller->module == own.frame->module ?
				 module_go_callee(caller->module, caller->offset + 1) :
				 0;
	/* The chain has asmcgocall only if the C function that it called has a frame record. */
	bool has_switch = entry && go_frame_of(walk_find(walk, next - 1)).entry == entry;

	if (has_switch && chain_step(go, last_has_record(walk)))
		return STEP_TAKEN;
	gap_add(walk,
		next || !chain_is_at_limit(walk->input) ? STACK_GO_C_CODE : STACK_CHAIN_LIMIT);
	offset_add(walk, own, entry);
	return STEP_TAKEN;
}

static enum step handler_step(struct walk *walk)
{
	enum step step = size_step(walk, entry_back(walk, 0)->frame, &walk->state);

	if (step != STEP_TAKEN)
		return step;
	enum go_role caller = go_frame_of(walk_find(walk, walk->state.pc)).role;

	/* The kernel's trampoline is entered at its first byte: nothing called it. */
	walk->is_exact = caller == GO_SIGNAL_RETURN;
	/* While the kernel sets the registers up, some are still those of the interrupted code. */
	return caller && !walk->is_exact ? STEP_STUCK : STEP_TAKEN;
}

static enum step injected_step(struct walk *walk)
{
	enum step step = size_step(walk, entry_back(walk, 0)->frame, &walk->state);
	unsigned link = walk->arch->return_address;

	if (step != STEP_TAKEN || !walk->arch->has_link_register)
		return step;
	if (!stack_copy_read(&walk->copy, *sp_of(walk), &walk->state.registers[link]))
		return STEP_STUCK;
	walk->state.known |= 1U << link;
	*sp_of(walk) += INJECTED_SIZE;
	return STEP_TAKEN;
}

/* Leaves the last frame, which has no row. STEP_BEYOND_COPY says that the chain may lead on. */
static enum step runtime_step(struct go_walk *go, struct go_frame own)
{
	struct walk *walk = go->walk;
	enum step step = STEP_STUCK;

	if (own.role == GO_HANDLER)
		step = handler_step(walk);
	else if (own.role == GO_INJECTED)
		step = injected_step(walk);
	else if (own.role == GO_CALLBACK)
		step = callback_step(go);
	else if (own.role < GO_CALLBACK && unswitched_step(walk, own))
		step = STEP_TAKEN;
	else if (own.role == GO_SWITCHES)
		step = switched_step(walk, own);
	else if (own.role == GO_MORESTACK)
		step = morestack_step(go);
	else if (own.role == GO_LEAVES)
		step = STEP_OUTERMOST;
	if (step == STEP_TAKEN && own.role != GO_HANDLER)
		walk->is_exact = own.role == GO_INJECTED;
	return step;
}

static enum step plain_step(struct walk *walk, struct frame *frame)
{
	enum step step = walk_step(walk, frame);

	if (step != STEP_NEEDS_ALL)
		return step;
	/* Go code saves no others for its caller. */
	walk->state.known &= 1U << walk->arch->stack_pointer | 1U << walk->arch->frame_pointer;
	walk->tracked_count = SIZE_MAX;
	return walk_step(walk, frame);
}

static enum stack_end go_run(struct walk *walk)
{
	struct go_walk go = { walk, walk->first + 1, 1 };
	struct go_frame own = go_frame_back(walk, 0);
	enum step step = STEP_BEYOND_COPY;

	/* 32-bit code keeps no frame pointers. */
	if (walk->arch->word_size != GO_WORD)
		return own.role == GO_LEAVES ? STACK_WHOLE : STACK_GO_NO_POINTER;
	if (own.role > GO_SIGNAL_RETURN)
		step = runtime_step(&go, own);
	while (step == STEP_TAKEN && walk->state.pc) {
		struct frame *frame = walk_find(walk, walk->state.pc - !walk->is_exact);

		if (!frame->module || !frame_add(walk, walk->state.pc, walk->is_exact))
			return STACK_GO_NO_POINTER;
		bool has_rule = frame_rule(frame, walk->is_exact, walk->arch)->kind != RULE_MISSING;

		own = has_rule ? (struct go_frame){ GO_NOT_GO } : go_frame_of(frame);
		step = own.role ? runtime_step(&go, own) : plain_step(walk, frame);
	}
	own = go_frame_back(walk, 0);
	if (step == STEP_OUTERMOST || (step == STEP_TAKEN && !own.role))
		return STACK_WHOLE;
	if (step != STEP_BEYOND_COPY)
		return own.role ? STACK_GO_NO_POINTER : STACK_NO_RULE;
	/* An interrupted function may not have made its record yet. */
	if (own.role && own.role <= GO_SCHEDULES && walk->is_exact)
		return chain_finish(&go, (own.size || !walk->arch->has_link_register) &&
						 fp_fits(walk, &walk->state, own.size));
	return chain_finish(&go, last_has_record(walk));
}

/* aarch64's vDSO has no rules. Go's call of it is in the link register, or else in the first
 * record. */
static bool vdso_leave(struct walk *walk)
{
	const struct module *module = entry_back(walk, 0)->frame->module;

	if (!module || module->kind != MODULE_VDSO || !walk->arch->has_link_register ||
	    walk->stack->count != walk->first + 1 || walk->chain.count < 2)
		return false;
	uint64_t returns[] = { walk->state.registers[walk->arch->return_address] &
				       walk->arch->address_mask,
			       chain_at(walk, 1) };

	for (size_t i = 0; i < COUNT_OF(returns); i++) {
		if (go_frame_of(walk_find(walk, returns[i] - 1)).role == GO_SWITCHES) {
			walk->is_exact = false;
			walk->state.known = 0;
			return frame_add(walk, returns[i], false);
		}
	}
	return false;
}

enum stack_end unwind_go(struct walk *walk, enum step step)
{
	if (!(step == STEP_BEYOND_COPY && go_frame_back(walk, 0).role) && !vdso_leave(walk))
		return STACK_AS_RECORDED;
	enum stack_end end = go_run(walk);

	return end == STACK_WHOLE ? end : stack_stop(walk->stack, end, entry_back(walk, 0)->frame);
}
