#include "replay/stack.h"

#include "replay/unwind.h"

static const struct {
	uint64_t marker;
	unsigned mode;
} contexts[] = {
	{ PERF_CONTEXT_USER, PERF_RECORD_MISC_USER },
	{ PERF_CONTEXT_KERNEL, PERF_RECORD_MISC_KERNEL },
	{ PERF_CONTEXT_HV, PERF_RECORD_MISC_HYPERVISOR },
	{ PERF_CONTEXT_GUEST_KERNEL, PERF_RECORD_MISC_GUEST_KERNEL },
	{ PERF_CONTEXT_GUEST_USER, PERF_RECORD_MISC_GUEST_USER },
};

/* PERF_RECORD_MISC_CPUMODE_UNKNOWN for a marker that names no mode. */
static unsigned context_mode(uint64_t marker)
{
	for (size_t i = 0; i < COUNT_OF(contexts); i++)
		if (contexts[i].marker == marker)
			return contexts[i].mode;
	return PERF_RECORD_MISC_CPUMODE_UNKNOWN;
}

static uint64_t context_marker(unsigned mode)
{
	for (size_t i = 0; i < COUNT_OF(contexts); i++)
		if (contexts[i].mode == mode)
			return contexts[i].marker;
	return PERF_CONTEXT_USER;
}

/*
 * If the kernel was told to leave a chain's user part out, then `archive` has unwound it, and its
 * addresses lie inside their calls already. perf's waits have theirs from BPF.
 */
static bool chain_was_unwound(const struct event *event, unsigned mode)
{
	return UNLIKELY(event->attr.exclude_callchain_user) && mode == PERF_RECORD_MISC_USER &&
	       !event_is_off_cpu(event);
}

/* With `stops_at_user`, it leaves the user part out, and returns it. */
static struct words chain_add(struct stack *stack, const struct stack_input *input,
			      struct words chain, unsigned mode, bool stops_at_user)
{
	struct stack_entry *entry = stack->entries + stack->count;
	struct frame_finder finder = frame_finder_of(input->frames, input->view, mode);
	bool is_exact = true;
	size_t i = 0;

	chain.count = MIN_OF(chain.count, STACK_DEPTH_LIMIT - stack->count);
	for (; i < chain.count; i++) {
		uint64_t address = words_at(chain, i);

		if (UNLIKELY(address >= PERF_CONTEXT_MAX)) {
			/* Only a cookie follows. */
			if (address == CONTEXT_USER_DEFERRED)
				chain.count = i + 1;
			if (address == PERF_CONTEXT_USER && i + 1 == chain.count && !is_exact &&
			    mode == PERF_RECORD_MISC_USER)
				stack->end = STACK_TRUNCATED;
			mode = context_mode(address);
			finder = frame_finder_of(input->frames, input->view, mode);
			is_exact = true;
			continue;
		}
		if (UNLIKELY(stops_at_user) && mode == PERF_RECORD_MISC_USER)
			break;
		bool is_past_frame = !is_exact && address && !chain_was_unwound(input->event, mode);

		*entry++ = (struct stack_entry){ frame_find(finder, address - is_past_frame),
						 address, is_past_frame, is_exact };
		is_exact = false;
	}
	stack->count = (size_t)(entry - stack->entries);
	return (struct words){ i < chain.count ? chain.bytes + 8 * i : NULL, chain.count - i };
}

/* With `--call-graph lbr`, the branches are the calls in user code that have not returned. */
static bool branches_are_calls(const struct stack_input *input)
{
	return input->sample->branches.count &&
	       input->event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK;
}

/* The innermost call's target stands for the leaf, as in perf. */
static void calls_add(struct stack *stack, const struct stack_input *input)
{
	struct frame_finder finder =
		frame_finder_of(input->frames, input->view, PERF_RECORD_MISC_USER);
	struct words branches = input->sample->branches;

	for (size_t i = 0; i <= branches.count / 3 && stack->count < STACK_DEPTH_LIMIT; i++) {
		uint64_t address = words_at(branches, i ? 3 * (i - 1) : 1);

		stack->entries[stack->count++] =
			(struct stack_entry){ frame_find(finder, address), address, false, !i };
	}
}

void stack_build(struct stack *stack, const struct stack_input *input)
{
	bool unwinds = input->scout || unwind_is_possible(input),
	     has_calls = branches_are_calls(input);

	stack->count = 0;
	stack->end = STACK_AS_RECORDED;
	if (event_is_wall(input->event) && (sample_state(input->sample) || !input->sample->ip))
		stack->entries[stack->count++] =
			(struct stack_entry){ frames_get_state(input->frames, input->sample) };
	struct words user = chain_add(stack, input, input->sample->callchain, input->mode,
				      unwinds || has_calls);

	if (unwinds)
		stack->end = unwind(stack, input, input->deferred.count ? input->deferred : user);
	else if (has_calls)
		calls_add(stack, input);
	else if (input->deferred.count)
		chain_add(stack, input, input->deferred, PERF_RECORD_MISC_USER, false);
	if (stack_is_truncated(stack))
		stack->entries[stack->count++] =
			(struct stack_entry){ frames_get(input->frames, NULL, 0, MODE_TRUNCATED) };
}

size_t stack_encode(const struct stack *stack, size_t word_limit, struct buffer *out)
{
	size_t count = stack->count - stack_is_truncated(stack), words = 0, i = 0;

	for (; i < count && words + 3 <= word_limit; i++, words++) {
		const struct stack_entry *entry = &stack->entries[i];

		if (!i || entry->is_exact || entry->frame->mode != entry[-1].frame->mode) {
			buffer_add_u64(out, context_marker(entry->frame->mode));
			words++;
		}
		buffer_add_u64(out, entry->address);
	}
	if (i == stack->count)
		return words;
	buffer_add_u64(out, PERF_CONTEXT_USER);
	return words + 1;
}
