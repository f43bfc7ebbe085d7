#include "replay/unwind/batch_unwinder.h"

#include "replay/unwind/rule.h"
#include "replay/unwind/unwind.h"

/* Code is cached by pieces of 512 KiB, of which most lie in one mapping. */
#define CODE_CACHE_SHIFT 19

bool batch_unwinder_start(struct batch_unwinder *unwinder, const struct stack_input *input)
{
	const struct arch *arch = input->arch;

	if (input->sample->user_registers.abi != PERF_SAMPLE_REGS_ABI_64 ||
	    !unwind_is_possible(input) || (input->maps->has_runtime && input->runtimes) ||
	    !sampled_register(input, arch->sampled[arch->frame_pointer], &unwinder->fp))
		return false;
	sampled_register(input, arch->sampled_pc, &unwinder->pc);
	sampled_register(input, arch->sampled[arch->stack_pointer], &unwinder->sp);
	unwinder->has_link =
		arch->has_link_register &&
		sampled_register(input, arch->sampled[arch->return_address], &unwinder->link);
	unwinder->copy = (struct stack_copy){ unwinder->sp, input->sample->stack_size,
					      input->sample->stack };
	unwinder->maps = input->maps;
	unwinder->code = (struct mapping){ 0 };
	unwinder->count = 0;
	unwinder->is_whole = false;
	return true;
}

/* Gets the mapping that holds `address`. False unless that is code from a file. */
static bool code_find(struct batch_unwinder *unwinder, struct frames *frames, uint64_t address)
{
	struct known_code *known = &frames->code[hash_cursor_of(address >> CODE_CACHE_SHIFT).hash %
						 COUNT_OF(frames->code)];

	if (known->stamp != unwinder->maps->stamp || !mapping_holds(&known->mapping, address)) {
		struct mapping code;

		if (!space_find_part(unwinder->maps->user, address, &code) || !code.is_code ||
		    module_is(code.module, TRAIT_ANONYMOUS))
			return false;
		*known = (struct known_code){ unwinder->maps->stamp, code };
	}
	unwinder->code = known->mapping;
	return true;
}

/* Starts to fetch the index's slot for the frame at `address`. False outside the code of files. */
static inline bool frame_aim(struct batch_unwinder *unwinder, struct frames *frames,
			     uint64_t address)
{
	const struct mapping *code = &unwinder->code;

	if (UNLIKELY(!mapping_holds(code, address)) && !code_find(unwinder, frames, address))
		return false;
	unwinder->address = address;
	unwinder->offset = address - code->start + code->offset;
	unwinder->cursor = frame_cursor(code->module, unwinder->offset, PERF_RECORD_MISC_USER);
	index_prefetch(&frames->index, unwinder->cursor);
	return true;
}

/* Starts to fetch what is most likely the frame. */
static inline void frame_guess(struct batch_unwinder *unwinder, const struct frames *frames)
{
	struct hash_cursor cursor = unwinder->cursor;
	uint32_t id;

	unwinder->frame = index_next(&frames->index, &cursor, &id) ? frames_at(frames, id) : NULL;
	prefetch(unwinder->frame);
}

/* Notes the frame's rule, and starts to fetch what that reads from the stack. */
static inline void rule_take(struct batch_unwinder *unwinder, const struct unwind_rule *rule)
{
	unwinder->rule = *rule;
	unwinder->cfa = (rule->kind == RULE_FROM_SP ? unwinder->sp : unwinder->fp) +
			(uint64_t)rule->cfa_offset;
	uintptr_t cfa = (uintptr_t)unwinder->copy.bytes + unwinder->cfa - unwinder->copy.start;

	prefetch_many((void *)(cfa + (uintptr_t)rule->return_offset));
	prefetch_many(
		(void *)(cfa + (uintptr_t)(rule->frame_pointer_offset ?: rule->return_offset)));
}

/* For those whose frames have no rules yet. Finding one misses the cache at each of its steps. */
static void rules_find(struct batch_unwinder **unwinders, size_t count, bool is_leaf,
		       const struct arch *arch)
{
	for (unsigned step = 0; count > 1 && step < CFI_FETCH_STEPS; step++)
		for (size_t i = 0; i < count; i++)
			module_fetch_row(unwinders[i]->code.module, unwinders[i]->offset, step);
	for (size_t i = 0; i < count; i++)
		rule_take(unwinders[i], frame_rule(unwinders[i]->frame, is_leaf, arch));
}

static inline void frames_settle(struct batch_unwinder **unwinders, size_t count,
				 struct frames *frames, bool is_leaf, const struct arch *arch)
{
	struct batch_unwinder *lacking[BATCH_UNWINDER_COUNT];
	size_t lacking_count = 0;

	for (size_t i = 0; i < count; i++)
		frame_guess(unwinders[i], frames);
	for (size_t i = 0; i < count; i++) {
		struct batch_unwinder *unwinder = unwinders[i];
		struct module *module = unwinder->code.module;

		if (UNLIKELY(!unwinder->frame ||
			     !frame_is(unwinder->frame, module, unwinder->offset,
				       PERF_RECORD_MISC_USER)))
			unwinder->frame =
				frames_get(frames, module, unwinder->offset, PERF_RECORD_MISC_USER);
		if (LIKELY(frame_has_rule(unwinder->frame, is_leaf)))
			rule_take(unwinder, &unwinder->frame->rule);
		else
			lacking[lacking_count++] = unwinder;
	}
	if (lacking_count)
		rules_find(lacking, lacking_count, is_leaf, arch);
}

/* Leaves the frame that is so deep. False if that is the outermost, or is not plain. */
static inline bool frame_leave(struct batch_unwinder *unwinder, size_t depth, uint64_t address_mask)
{
	const struct unwind_rule *rule = &unwinder->rule;
	uint64_t sp = unwinder->sp, cfa = unwinder->cfa, caller = unwinder->link, saved;
	uint64_t slot = cfa + (uint64_t)rule->frame_pointer_offset;
	/* Below the stack pointer, the epilogue has already restored it. */
	uint64_t if_saved = -(uint64_t)((rule->frame_pointer_offset != 0) & (slot >= sp));

	unwinder->entries[depth] =
		(struct stack_entry){ unwinder->frame, unwinder->address, false, !depth };
	if (UNLIKELY(rule->kind > RULE_FROM_FP || rule->is_inferred || cfa < sp + !!depth)) {
		unwinder->is_whole = rule->kind == RULE_OUTERMOST;
		unwinder->count += unwinder->is_whole;
		return false;
	}
	if (UNLIKELY(rule->return_offset ?
			     !stack_copy_read(&unwinder->copy, cfa + (uint64_t)rule->return_offset,
					      &caller) :
			     depth || !unwinder->has_link))
		return false;
	/* Without a branch for whether it was saved: that is hard to predict. */
	if (UNLIKELY(!stack_copy_read(&unwinder->copy, sp ^ ((sp ^ slot) & if_saved), &saved)))
		return false;
	unwinder->count = depth + 1;
	unwinder->fp ^= (unwinder->fp ^ saved) & if_saved;
	unwinder->sp = cfa;
	unwinder->pc = caller & address_mask;
	return true;
}

/*
 * Takes each batch unwinder one frame further. Those that can go on stay, and it returns how many.
 */
static ALWAYS_INLINE size_t unwinders_step(struct batch_unwinder **unwinders, size_t count,
					   size_t depth, struct frames *frames,
					   const struct arch *arch)
{
	const uint64_t mask = arch->address_mask;
	size_t going = 0;

	frames_settle(unwinders, count, frames, !depth, arch);
	for (size_t i = 0; i < count; i++) {
		struct batch_unwinder *unwinder = unwinders[i];

		/* A caller's frame lies inside its call instruction. */
		if (frame_leave(unwinder, depth, mask) && unwinder->pc &&
		    frame_aim(unwinder, frames, unwinder->pc - 1))
			unwinders[going++] = unwinder;
	}
	return going;
}

void batch_unwinders_run(struct batch_unwinder **unwinders, size_t count, struct frames *frames,
			 const struct arch *arch)
{
	size_t going = 0;

	for (size_t i = 0; i < count; i++)
		if (frame_aim(unwinders[i], frames, unwinders[i]->pc))
			unwinders[going++] = unwinders[i];
	if (going)
		going = unwinders_step(unwinders, going, 0, frames, arch);
	for (size_t depth = 1; going && depth < BATCH_UNWINDER_DEPTH; depth++)
		going = unwinders_step(unwinders, going, depth, frames, arch);
}
