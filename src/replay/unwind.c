#include "replay/unwind.h"

#include "replay/rule.h"
#include "replay/scout.h"

#define WORD 8
/* A frame record, on both architectures: the caller's frame pointer, then the return address. */
#define FRAME_RECORD_SIZE (2 * WORD)
/* Chosen only to bound the search: arguments beyond it just leave the stack marked as truncated. */
#define ARGUMENT_LIMIT 4096
/* The kernel shortens a copy by less than this to fit the sample's other fields in a record. */
#define COPY_SLACK 4096

struct walk {
	const struct stack_input *input;
	const struct arch *arch;
	struct stack *stack;
	struct stack_copy copy;
	struct cfi_frame state;
	/*
	 * Every register is tracked until the stack has more entries than this. After that, only
	 * the pc, sp, the frame pointer and the return address are, which is much quicker.
	 */
	size_t tracked_count;
	bool is_exact; /* the pc is no return address */
};

enum step {
	STEP_TAKEN,
	STEP_OUTERMOST,
	STEP_BEYOND_COPY,
	STEP_STUCK,
	STEP_NEEDS_ALL, /* start again, and track every register as far as this frame */
};

bool sampled_register(const struct stack_input *input, unsigned bit, uint64_t *value)
{
	uint64_t mask = input->event->attr.sample_regs_user;
	size_t index = (size_t)__builtin_popcountll(mask & ((UINT64_C(1) << bit) - 1));

	if (!(mask >> bit & 1))
		return false;
	*value = words_at(input->sample->user_registers.values, index);
	return true;
}

bool unwind_is_possible(const struct stack_input *input)
{
	const struct arch *arch = input->arch;
	uint64_t mask = input->event->attr.sample_regs_user;

	return input->event->attr.sample_type & PERF_SAMPLE_STACK_USER && arch &&
	       input->sample->user_registers.abi == PERF_SAMPLE_REGS_ABI_64 &&
	       mask >> arch->sampled_pc & mask >> arch->sampled[arch->stack_pointer] & 1;
}

static void register_load(struct walk *walk, unsigned number)
{
	if (sampled_register(walk->input, walk->arch->sampled[number],
			     &walk->state.registers[number]))
		walk->state.known |= 1U << number;
}

static void walk_start(struct walk *walk)
{
	const struct arch *arch = walk->arch;

	walk->state.known = 0;
	walk->is_exact = true;
	sampled_register(walk->input, arch->sampled_pc, &walk->state.pc);
	register_load(walk, arch->stack_pointer);
	register_load(walk, arch->frame_pointer);
	register_load(walk, arch->return_address);
	for (unsigned number = 0; walk->tracked_count && number < arch->register_count; number++)
		register_load(walk, number);
	walk->copy =
		(struct stack_copy){ walk->state.registers[arch->stack_pointer],
				     walk->input->sample->stack_size, walk->input->sample->stack };
}

static bool register_is_known(const struct walk *walk, unsigned number)
{
	return walk->state.known >> number & 1;
}

static inline enum step rule_step(struct walk *walk, const struct unwind_rule *rule)
{
	const struct arch *arch = walk->arch;
	uint64_t *registers = walk->state.registers, pc = registers[arch->return_address];
	unsigned base = rule->kind == RULE_FROM_SP ? arch->stack_pointer : arch->frame_pointer;
	uint64_t sp = registers[arch->stack_pointer];
	uint64_t cfa = registers[base] + (uint64_t)rule->cfa_offset;
	uint64_t slot = cfa + (uint64_t)rule->frame_pointer_offset;

	/* Only a function that has called nothing can have no frame. */
	if (UNLIKELY(!register_is_known(walk, base) || cfa < sp + !walk->is_exact))
		return STEP_STUCK;
	if (!rule->return_offset) {
		if (!walk->is_exact || !register_is_known(walk, arch->return_address))
			return STEP_STUCK;
	} else if (!stack_copy_read(&walk->copy, cfa + (uint64_t)rule->return_offset, &pc)) {
		return STEP_BEYOND_COPY;
	}
	/* Below the stack pointer, the epilogue has already restored it. */
	if (rule->frame_pointer_offset && slot >= sp) {
		walk->state.known &= ~(1U << arch->frame_pointer);
		if (stack_copy_read(&walk->copy, slot, &registers[arch->frame_pointer]))
			walk->state.known |= 1U << arch->frame_pointer;
	}
	registers[arch->stack_pointer] = cfa;
	walk->state.pc = pc & arch->address_mask;
	walk->is_exact = false;
	return STEP_TAKEN;
}

/* For a return address that no call left, so that the byte before it means nothing. */
static void last_entry_make_exact(struct walk *walk)
{
	struct stack_entry *entry = &walk->stack->entries[walk->stack->count - 1];

	entry->address++;
	entry->is_exact = true;
	entry->frame = frames_find(walk->input->frames, walk->input->view, PERF_RECORD_MISC_USER,
				   entry->address);
}

static enum step row_step(struct walk *walk, const struct frame *frame)
{
	static const enum step steps[] = {
		[CFI_STEPPED] = STEP_TAKEN,
		[CFI_OUTERMOST] = STEP_OUTERMOST,
		[CFI_BEYOND_COPY] = STEP_BEYOND_COPY,
		[CFI_STUCK] = STEP_STUCK,
	};
	const uint64_t *sp = &walk->state.registers[walk->arch->stack_pointer];
	uint64_t least_sp = *sp + !walk->is_exact;
	struct cfi_row row;
	bool is_inferred;

	if (!frame_row(frame, walk->is_exact, &row, &is_inferred))
		return STEP_STUCK;
	enum step step = steps[cfi_step(&row, walk->arch, &walk->copy, &walk->state)];

	if (step != STEP_TAKEN)
		return step;
	/* A handler may run on a stack of its own, but otherwise callers lie higher. */
	if (!row.is_signal_frame && *sp < least_sp)
		return STEP_STUCK;
	/* The kernel's trampoline is entered at its first byte: nothing called it. */
	if (row.is_signal_frame && !walk->is_exact)
		last_entry_make_exact(walk);
	walk->is_exact = row.is_signal_frame;
	return STEP_TAKEN;
}

/* Whether the stack pointer is where the kernel left it: at argc, which the arguments follow. */
static bool is_at_process_start(const struct walk *walk)
{
	uint64_t sp = walk->state.registers[walk->arch->stack_pointer], count, word;

	if (!stack_copy_read(&walk->copy, sp, &count) || !count || count > ARGUMENT_LIMIT)
		return false;
	for (uint64_t i = 1, last = sp; i <= count; i++, last = word)
		if (!stack_copy_read(&walk->copy, sp + WORD * i, &word) || word <= last)
			return false;
	return stack_copy_read(&walk->copy, sp + WORD * (count + 1), &word) && !word;
}

/* A JIT's names are read once, so a recorder must not ask for them while more may come. */
static const struct symbol *compiled_symbol(struct frame *frame)
{
	return module_is_generated(frame->module) ? NULL : frame_symbol(frame);
}

/*
 * Whether a frame without a rule is the padding before a function. makecontext() starts a stack by
 * planting that function's address as the one to return to.
 */
static bool is_at_context_start(const struct walk *walk, struct frame *frame)
{
	struct cfi_row row;

	return !walk->is_exact && !compiled_symbol(frame) &&
	       !walk->stack->entries[walk->stack->count - 2].frame->rule.is_inferred &&
	       module_unwind_row(frame->module, frame->offset + 1, &row);
}

/* Whether the frame pointer, while this frame runs, points to its own frame record. */
static bool frame_has_record(struct frame *frame, bool is_exact, const struct arch *arch)
{
	const struct unwind_rule *rule = frame_rule(frame, is_exact, arch);

	if (rule->kind == RULE_MISSING)
		return module_is_generated(frame->module) || frame_symbol(frame);
	return rule->frame_pointer_offset &&
	       rule->return_offset == rule->frame_pointer_offset + WORD &&
	       (rule->kind == RULE_FROM_FP ?
			rule->cfa_offset == -rule->frame_pointer_offset :
			rule->kind == RULE_FROM_SP &&
				(arch->has_link_register || (rule->is_inferred && !is_exact)));
}

/*
 * On aarch64 a frame record may lie anywhere in its frame, so it does not give the caller's stack
 * pointer. The caller's own record does, if it has one.
 */
static void stack_pointer_recover(struct walk *walk)
{
	const struct arch *arch = walk->arch;
	uint64_t *registers = walk->state.registers;
	struct frame *caller = frames_find(walk->input->frames, walk->input->view,
					   PERF_RECORD_MISC_USER, walk->state.pc - 1);
	const struct unwind_rule *rule = frame_rule(caller, false, arch);

	if (rule->kind != RULE_FROM_SP)
		return;
	if (frame_has_record(caller, false, arch) && register_is_known(walk, arch->frame_pointer))
		registers[arch->stack_pointer] = registers[arch->frame_pointer] -
						 (uint64_t)rule->frame_pointer_offset -
						 (uint64_t)rule->cfa_offset;
	else
		walk->state.known &= ~(1U << arch->stack_pointer);
}

/* The start of a function is none, if no function ends there. */
static bool may_be_return_address(const struct walk *walk, uint64_t address)
{
	const struct mapping *mapping = view_find(walk->input->view, false, address);
	struct cfi_row row;

	if (!mapping || !mapping->is_code)
		return false;
	uint64_t offset = address - mapping->start + mapping->offset;

	return module_unwind_row(mapping->module, offset - 1, &row) ||
	       !module_unwind_row(mapping->module, offset, &row);
}

/*
 * Whether the frame record at `fp` must be this frame's own. Were it a caller's, this frame's
 * return address would lie below it, and nothing there can be one.
 */
static bool record_is_own(const struct walk *walk, uint64_t fp)
{
	const struct arch *arch = walk->arch;
	uint64_t sp = walk->state.registers[arch->stack_pointer], word;

	if (!register_is_known(walk, arch->stack_pointer) ||
	    (arch->has_link_register && walk->is_exact))
		return false;
	for (; sp < fp; sp += WORD)
		if (!stack_copy_read(&walk->copy, sp, &word) ||
		    may_be_return_address(walk, word & arch->address_mask))
			return false;
	return true;
}

static enum step guess_step(struct walk *walk, struct frame *frame)
{
	static const struct unwind_rule frame_record = { FRAME_RECORD_SIZE, -WORD,
							 -FRAME_RECORD_SIZE, RULE_FROM_FP };
	const struct arch *arch = walk->arch;
	uint64_t fp = walk->state.registers[arch->frame_pointer];

	if (is_at_process_start(walk))
		return STEP_OUTERMOST;
	if (is_at_context_start(walk, frame)) {
		last_entry_make_exact(walk);
		return STEP_OUTERMOST;
	}
	if (!frame->module || fp % WORD || fp < walk->state.registers[arch->stack_pointer])
		return STEP_STUCK;
	if (!module_is_generated(frame->module) && !frame_symbol(frame) && !record_is_own(walk, fp))
		return STEP_STUCK;
	/* Nothing says where this frame saved the others. */
	walk->state.known &= 1U << arch->stack_pointer | 1U << arch->frame_pointer;
	enum step step = rule_step(walk, &frame_record);

	if (step == STEP_TAKEN && arch->has_link_register)
		stack_pointer_recover(walk);
	return step == STEP_TAKEN && !walk->state.pc ? STEP_STUCK : step;
}

/* /proc gives only the stack pointer of a sleeping thread. */
static bool frame_pointer_is_sampled(const struct stack_input *input)
{
	unsigned bit = input->arch->sampled[input->arch->frame_pointer];

	return input->event->attr.sample_regs_user >> bit & 1;
}

static void frame_pointer_recover(struct walk *walk, const struct frame *frame)
{
	const struct arch *arch = walk->arch;
	uint64_t *registers = walk->state.registers, value;

	if (frame_pointer_is_sampled(walk->input) ||
	    !module_frame_size(frame->module, frame->offset, &value))
		return;
	registers[arch->frame_pointer] = registers[arch->stack_pointer] + value;
	walk->state.known |= 1U << arch->frame_pointer;
}

static inline enum step walk_step(struct walk *walk, struct frame *frame)
{
	const struct unwind_rule *rule = frame_rule(frame, walk->is_exact, walk->arch);
	/* A frame that a signal interrupted may have saved registers below its stack pointer. */
	bool tracks_all = walk->stack->count <= walk->tracked_count ||
			  (walk->tracked_count && walk->is_exact);

	if (UNLIKELY(!register_is_known(walk, walk->arch->frame_pointer)) &&
	    rule->kind == RULE_FROM_FP)
		frame_pointer_recover(walk, frame);
	if (LIKELY(rule->kind <= RULE_FROM_FP && !tracks_all))
		return rule_step(walk, rule);
	if (rule->kind == RULE_OUTERMOST)
		return STEP_OUTERMOST;
	if (rule->kind == RULE_MISSING)
		return guess_step(walk, frame);
	return tracks_all ? row_step(walk, frame) : STEP_NEEDS_ALL;
}

/* Adds the frame of `pc`. NULL for a caller outside all code, which cannot be a true one. */
static inline struct frame *frame_add(struct walk *walk, uint64_t pc, bool is_exact)
{
	uint64_t address = pc - !is_exact;
	struct frame *frame =
		frames_find(walk->input->frames, walk->input->view, PERF_RECORD_MISC_USER, address);

	if (UNLIKELY((!frame->module && !is_exact) || walk->stack->count == STACK_DEPTH_LIMIT))
		return NULL;
	walk->stack->entries[walk->stack->count++] =
		(struct stack_entry){ frame, address, false, is_exact };
	return frame;
}

static enum step walk_run(struct walk *walk)
{
	const struct scout *scout = walk->tracked_count ? NULL : walk->input->scout;
	struct stack *stack = walk->stack;
	enum step step = STEP_TAKEN;

	if (scout) {
		memcpy(stack->entries + stack->count, scout->entries,
		       scout->count * sizeof(*scout->entries));
		stack->count += scout->count;
		if (LIKELY(scout->is_whole))
			return STEP_OUTERMOST;
	}
	walk_start(walk);
	if (scout) {
		walk->state.pc = scout->pc;
		walk->state.registers[walk->arch->stack_pointer] = scout->sp;
		walk->state.registers[walk->arch->frame_pointer] = scout->fp;
		walk->is_exact = !scout->count;
	}
	while (step == STEP_TAKEN && (walk->state.pc || walk->is_exact)) {
		struct frame *frame = frame_add(walk, walk->state.pc, walk->is_exact);

		step = frame ? walk_step(walk, frame) : STEP_STUCK;
	}
	/* A return address of 0 is the other way to mark the outermost frame. */
	return step == STEP_TAKEN ? STEP_OUTERMOST : step;
}

/* The C library's outermost frames have no frame records, and say nothing that a user needs. */
static bool frame_starts_thread(struct frame *frame)
{
	const struct symbol *symbol = compiled_symbol(frame);

	return symbol &&
	       (!strcmp(symbol->raw_name, "main") || !strcmp(symbol->raw_name, "start_thread"));
}

/* Goes on from the end of the copy by the kernel's chain, if that passed through the same frame. */
static enum stack_end chain_follow(struct walk *walk, struct words chain)
{
	const struct arch *arch = walk->arch;
	struct frame *frame = walk->stack->entries[walk->stack->count - 1].frame;
	bool is_full = walk->copy.size &&
		       walk->copy.size + COPY_SLACK > walk->input->event->attr.sample_stack_user;
	enum stack_end end = is_full ? STACK_TOO_DEEP : STACK_NOT_COPIED;
	size_t next = 1; /* the first is the pc */
	uint64_t fp = 0;

	if (!register_is_known(walk, arch->frame_pointer) ||
	    !sampled_register(walk->input, arch->sampled[arch->frame_pointer], &fp))
		return end;
	for (; next < chain.count && fp != walk->state.registers[arch->frame_pointer]; next++)
		if (!stack_copy_read(&walk->copy, fp, &fp))
			return end;
	for (bool is_exact = walk->is_exact;
	     next < chain.count && frame_has_record(frame, is_exact, arch);
	     next++, is_exact = false) {
		frame = frame_add(walk, words_at(chain, next) & arch->address_mask, false);
		if (!frame)
			break;
		if (frame_rule(frame, false, arch)->kind == RULE_OUTERMOST ||
		    frame_starts_thread(frame))
			end = STACK_WHOLE;
	}
	return end;
}

enum stack_end unwind(struct stack *stack, const struct stack_input *input, struct words chain)
{
	struct walk walk = { input, input->arch, stack };
	size_t first = stack->count;
	enum step step = walk_run(&walk);

	/* Seldom does a second frame need them all. */
	while (step == STEP_NEEDS_ALL) {
		walk.tracked_count = walk.tracked_count ? SIZE_MAX : stack->count;
		stack->count = first;
		step = walk_run(&walk);
	}
	if (step == STEP_BEYOND_COPY)
		return chain_follow(&walk, chain);
	if (step == STEP_OUTERMOST)
		return STACK_WHOLE;
	return frame_pointer_is_sampled(input) ? STACK_NO_RULE : STACK_NO_REGISTER;
}
