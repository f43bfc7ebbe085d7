#include "replay/unwind/batch_unwinder.h"

#include "replay/unwind/rule.h"
#include "replay/unwind/unwind.h"

/* Code is cached by pieces of 512 KiB, of which most lie in one mapping. */
#define CODE_CACHE_SHIFT 19

bool scout_start(struct scout *scout, const struct stack_input *input)
{
	const struct arch *arch = input->arch;

	if (input->sample->user_registers.abi != PERF_SAMPLE_REGS_ABI_64 ||
	    !unwind_is_possible(input) ||
	    !sampled_register(input, arch->sampled[arch->frame_pointer], &scout->fp))
		return false;
	sampled_register(input, arch->sampled_pc, &scout->pc);
	sampled_register(input, arch->sampled[arch->stack_pointer], &scout->sp);
	scout->has_link =
		arch->has_link_register &&
		sampled_register(input, arch->sampled[arch->return_address], &scout->link);
	scout->copy =
		(struct stack_copy){ scout->sp, input->sample->stack_size, input->sample->stack };
	scout->view = input->view;
	scout->code = (struct mapping){ 0 };
	scout->count = 0;
	scout->is_whole = false;
	return true;
}

/* Gets the mapping that holds `address`. False unless that is code from a file. */
static bool code_find(struct scout *scout, struct frames *frames, uint64_t address)
{
	struct known_code *known =
		&frames->code[probe_of(address >> CODE_CACHE_SHIFT).hash % COUNT_OF(frames->code)];

	if (known->stamp != scout->view->stamp || !mapping_holds(&known->mapping, address)) {
		struct mapping code;

		if (!space_find_part(scout->view->user, address, &code) || !code.is_code ||
		    code.module->kind == MODULE_PERF_MAP)
			return false;
		*known = (struct known_code){ scout->view->stamp, code };
	}
	scout->code = known->mapping;
	return true;
}

/* Starts to fetch the index's slot for the frame at `address`. False outside the code of files. */
static inline bool frame_aim(struct scout *scout, struct frames *frames, uint64_t address)
{
	const struct mapping *code = &scout->code;

	if (UNLIKELY(!mapping_holds(code, address)) && !code_find(scout, frames, address))
		return false;
	scout->address = address;
	scout->offset = address - code->start + code->offset;
	scout->probe = frame_probe(code->module, scout->offset, PERF_RECORD_MISC_USER);
	index_prefetch(&frames->index, scout->probe);
	return true;
}

/* Starts to fetch what is most likely the frame. */
static inline void frame_guess(struct scout *scout, const struct frames *frames)
{
	struct probe probe = scout->probe;
	uint32_t id;

	scout->frame = index_next(&frames->index, &probe, &id) ? frames_at(frames, id) : NULL;
	prefetch(scout->frame);
}

/* Notes the frame's rule, and starts to fetch what that reads from the stack. */
static inline void rule_take(struct scout *scout, const struct unwind_rule *rule)
{
	scout->rule = *rule;
	scout->cfa =
		(rule->kind == RULE_FROM_SP ? scout->sp : scout->fp) + (uint64_t)rule->cfa_offset;
	uintptr_t cfa = (uintptr_t)scout->copy.bytes + scout->cfa - scout->copy.start;

	prefetch_many((void *)(cfa + (uintptr_t)rule->return_offset));
	prefetch_many(
		(void *)(cfa + (uintptr_t)(rule->frame_pointer_offset ?: rule->return_offset)));
}

/* For those whose frames have no rules yet. Finding one misses the cache at each of its steps. */
static void rules_find(struct scout **scouts, size_t count, bool is_leaf, const struct arch *arch)
{
	for (unsigned step = 0; count > 1 && step < CFI_FETCH_STEPS; step++)
		for (size_t i = 0; i < count; i++)
			module_fetch_row(scouts[i]->code.module, scouts[i]->offset, step);
	for (size_t i = 0; i < count; i++)
		rule_take(scouts[i], frame_rule(scouts[i]->frame, is_leaf, arch));
}

static inline void frames_settle(struct scout **scouts, size_t count, struct frames *frames,
				 bool is_leaf, const struct arch *arch)
{
	struct scout *lacking[SCOUT_COUNT];
	size_t lacking_count = 0;

	for (size_t i = 0; i < count; i++)
		frame_guess(scouts[i], frames);
	for (size_t i = 0; i < count; i++) {
		struct scout *scout = scouts[i];
		struct module *module = scout->code.module;

		if (UNLIKELY(!scout->frame ||
			     !frame_is(scout->frame, module, scout->offset, PERF_RECORD_MISC_USER)))
			scout->frame =
				frames_get(frames, module, scout->offset, PERF_RECORD_MISC_USER);
		if (LIKELY(frame_has_rule(scout->frame, is_leaf)))
			rule_take(scout, &scout->frame->rule);
		else
			lacking[lacking_count++] = scout;
	}
	if (lacking_count)
		rules_find(lacking, lacking_count, is_leaf, arch);
}

/* Leaves the frame that is so deep. False if that is the outermost, or is not plain. */
static inline bool frame_leave(struct scout *scout, size_t depth, uint64_t address_mask)
{
	const struct unwind_rule *rule = &scout->rule;
	uint64_t sp = scout->sp, cfa = scout->cfa, caller = scout->link, saved;
	uint64_t slot = cfa + (uint64_t)rule->frame_pointer_offset;
	/* Below the stack pointer, the epilogue has already restored it. */
	uint64_t if_saved = -(uint64_t)((rule->frame_pointer_offset != 0) & (slot >= sp));

	scout->entries[depth] = (struct stack_entry){ scout->frame, scout->address, false, !depth };
	if (UNLIKELY(rule->kind > RULE_FROM_FP || rule->is_inferred || cfa < sp + !!depth)) {
		scout->is_whole = rule->kind == RULE_OUTERMOST;
		scout->count += scout->is_whole;
		return false;
	}
	if (UNLIKELY(rule->return_offset ?
			     !stack_copy_read(&scout->copy, cfa + (uint64_t)rule->return_offset,
					      &caller) :
			     depth || !scout->has_link))
		return false;
	/* Without a branch for whether it was saved: that is hard to predict. */
	if (UNLIKELY(!stack_copy_read(&scout->copy, sp ^ ((sp ^ slot) & if_saved), &saved)))
		return false;
	scout->count = depth + 1;
	scout->fp ^= (scout->fp ^ saved) & if_saved;
	scout->sp = cfa;
	scout->pc = caller & address_mask;
	return true;
}

/* Takes each scout one frame further. Those that can go on stay, and it returns how many. */
static ALWAYS_INLINE size_t scouts_step(struct scout **scouts, size_t count, size_t depth,
					struct frames *frames, const struct arch *arch)
{
	const uint64_t mask = arch->address_mask;
	size_t going = 0;

	frames_settle(scouts, count, frames, !depth, arch);
	for (size_t i = 0; i < count; i++) {
		struct scout *scout = scouts[i];

		/* A caller's frame lies inside its call instruction. */
		if (frame_leave(scout, depth, mask) && scout->pc &&
		    frame_aim(scout, frames, scout->pc - 1))
			scouts[going++] = scout;
	}
	return going;
}

void scouts_run(struct scout **scouts, size_t count, struct frames *frames, const struct arch *arch)
{
	size_t going = 0;

	for (size_t i = 0; i < count; i++)
		if (frame_aim(scouts[i], frames, scouts[i]->pc))
			scouts[going++] = scouts[i];
	if (going)
		going = scouts_step(scouts, going, 0, frames, arch);
	for (size_t depth = 1; going && depth < SCOUT_DEPTH; depth++)
		going = scouts_step(scouts, going, depth, frames, arch);
}
