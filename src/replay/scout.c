#include "replay/scout.h"

#include "replay/rule.h"
#include "replay/unwind.h"

/* Code is cached by pieces of 512 KiB, of which most lie in one mapping. */
#define CODE_CACHE_SHIFT 19

bool scout_start(struct scout *scout, const struct stack_input *input)
{
	const struct arch *arch = input->arch;

	if (!unwind_is_possible(input) ||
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

/* A caller's frame lies inside its call instruction. */
static inline uint64_t scout_address(const struct scout *scout)
{
	return scout->pc - (scout->count > 0);
}

static inline uint64_t scout_offset(const struct scout *scout)
{
	return scout_address(scout) - scout->code.start + scout->code.offset;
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

/* Starts to fetch the index's slot for the frame. False outside the code of files. */
static inline bool frame_aim(struct scout *scout, struct frames *frames)
{
	const struct mapping *code = &scout->code;
	uint64_t address = scout_address(scout);

	if (UNLIKELY(!mapping_holds(code, address)) && !code_find(scout, frames, address))
		return false;
	scout->probe = frame_probe(code->module, scout_offset(scout), PERF_RECORD_MISC_USER);
	index_prefetch(&frames->index, scout->probe);
	return true;
}

/* Starts to fetch what is most likely the frame. */
static inline void frame_guess(struct scout *scout, const struct frames *frames)
{
	uint32_t id;

	scout->frame =
		index_next(&frames->index, &scout->probe, &id) ? frames_at(frames, id) : NULL;
	__builtin_prefetch(scout->frame);
}

static inline uint64_t scout_cfa(const struct scout *scout, struct unwind_rule rule)
{
	return (rule.kind == RULE_FROM_SP ? scout->sp : scout->fp) + (uint64_t)rule.cfa_offset;
}

/* Gets the frame and its rule, and starts to fetch what that reads from the stack. */
static inline void frame_settle(struct scout *scout, struct frames *frames, const struct arch *arch)
{
	struct module *module = scout->code.module;
	uint64_t offset = scout_offset(scout);

	if (UNLIKELY(!scout->frame ||
		     !frame_is(scout->frame, module, offset, PERF_RECORD_MISC_USER)))
		scout->frame = frames_get(frames, module, offset, PERF_RECORD_MISC_USER);
	struct unwind_rule rule = *frame_rule(scout->frame, !scout->count, arch);
	uintptr_t cfa = (uintptr_t)scout->copy.bytes + scout_cfa(scout, rule) - scout->copy.start;

	__builtin_prefetch((void *)(cfa + (uintptr_t)rule.return_offset));
	__builtin_prefetch(
		(void *)(cfa + (uintptr_t)(rule.frame_pointer_offset ?: rule.return_offset)));
}

/* False if the frame is the outermost, or is not plain. */
static inline bool frame_leave(struct scout *scout, const struct arch *arch)
{
	const struct unwind_rule rule = scout->frame->rule;
	uint64_t sp = scout->sp, cfa = scout_cfa(scout, rule), caller = scout->link, saved;
	uint64_t slot = cfa + (uint64_t)rule.frame_pointer_offset;
	/* Below the stack pointer, the epilogue has already restored it. */
	bool is_saved = (rule.frame_pointer_offset != 0) & (slot >= sp), is_leaf = !scout->count;

	/* Another scout may have had an inferred rule made anew, for the other kind of address. */
	if (UNLIKELY(!(rule.serves >> is_leaf & 1) || scout->count == SCOUT_DEPTH))
		return false;
	scout->entries[scout->count] =
		(struct stack_entry){ scout->frame, scout_address(scout), false, is_leaf };
	if (UNLIKELY(rule.kind > RULE_FROM_FP || cfa < sp + !is_leaf)) {
		scout->is_whole = rule.kind == RULE_OUTERMOST;
		scout->count += scout->is_whole;
		return false;
	}
	if (UNLIKELY(rule.return_offset ?
			     !stack_copy_read(&scout->copy, cfa + (uint64_t)rule.return_offset,
					      &caller) :
			     !is_leaf || !scout->has_link))
		return false;
	/* Without a branch for whether it was saved: that is hard to predict. */
	if (UNLIKELY(!stack_copy_read(&scout->copy, is_saved ? slot : sp, &saved)))
		return false;
	scout->count++;
	scout->fp = is_saved ? saved : scout->fp;
	scout->sp = cfa;
	scout->pc = caller & arch->address_mask;
	return true;
}

void scouts_run(struct scout **scouts, size_t count, struct frames *frames, const struct arch *arch)
{
	for (bool has_frames = false; count; has_frames = true) {
		size_t going = 0;

		for (size_t i = 0; i < count; i++) {
			struct scout *scout = scouts[i];

			if ((!has_frames || frame_leave(scout, arch)) && scout->pc &&
			    frame_aim(scout, frames))
				scouts[going++] = scout;
		}
		count = going;
		for (size_t i = 0; i < count; i++)
			frame_guess(scouts[i], frames);
		for (size_t i = 0; i < count; i++)
			frame_settle(scouts[i], frames, arch);
	}
}
