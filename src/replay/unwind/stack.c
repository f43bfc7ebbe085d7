#include "replay/unwind/stack.h"

#include "binary/go/go.h"
#include "replay/sink.h"
#include "replay/unwind/history.h"
#include "replay/unwind/language.h"
#include "replay/unwind/lbr_stitch.h"
#include "replay/unwind/stack_root.h"
#include "replay/unwind/unwind.h"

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

static struct stack_entry gap_entry(const struct stack_input *input)
{
	struct frames *frames = input->frames;

	frames->gap = frames->gap ?: frames_get(frames, NULL, 0, MODE_TRUNCATED);
	return (struct stack_entry){ frames->gap };
}

void stack_add_gap(struct stack *stack, const struct stack_input *input, enum stack_end cause,
		   struct frame *culprit)
{
	stack_stop(stack, cause, culprit);
	stack->entries[stack->count++] = gap_entry(input);
}

bool chain_is_at_limit(const struct stack_input *input)
{
	struct words chain = input->deferred.count ? input->deferred : input->sample->callchain;
	size_t count = 0;

	if (input->sample->stack && input->event->attr.exclude_callchain_user)
		count = sample_stowed(input->sample, CHAIN_STOWED).count;
	if (LIKELY(count + chain.count < event_chain_limit(input->event)))
		return false;
	for (size_t i = 0; i < chain.count; i++)
		count += words_at(chain, i) < PERF_CONTEXT_MAX;
	return count >= event_chain_limit(input->event);
}

/* With `stops_at_user`, it leaves the user part out, and returns it. */
static struct words chain_add(struct stack *stack, const struct stack_input *input,
			      struct words chain, unsigned mode, bool stops_at_user)
{
	struct stack_entry *entry = stack->entries + stack->count;
	struct frame_finder finder = frame_finder_of(input->frames, input->maps, mode);
	bool is_exact = true;
	size_t i = 0;

	chain.count = MIN_OF(chain.count, STACK_DEPTH_LIMIT - stack->count);
	for (; i < chain.count; i++) {
		uint64_t address = words_at(chain, i);

		if (UNLIKELY(address >= PERF_CONTEXT_MAX)) {
			/* Only a cookie follows. */
			if (address == CONTEXT_USER_DEFERRED)
				chain.count = i + 1;
			if (address == PERF_CONTEXT_USER && !is_exact &&
			    mode == PERF_RECORD_MISC_USER) {
				if (i + 1 == chain.count) {
					stack->end = STACK_TRUNCATED;
				} else if (words_at(chain, i + 1) == PERF_CONTEXT_USER) {
					stack_stop(stack, STACK_TRUNCATED, NULL);
					*entry++ = gap_entry(input);
					i++;
					continue;
				}
			}
			mode = context_mode(address);
			finder = frame_finder_of(input->frames, input->maps, mode);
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
static bool event_has_calls(const struct event *event)
{
	return event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK;
}

/* Whether perch has made its call chains, and marked those that stop short. */
static bool event_was_unwound(const struct event *event)
{
	return event->attr.sample_max_stack == CHAIN_UNWOUND || event_is_wall(event) ||
	       (chain_was_unwound(event, PERF_RECORD_MISC_USER) && !event_has_calls(event));
}

static bool sample_has_calls(const struct stack_input *input)
{
	return input->sample->branches.count && event_has_calls(input->event);
}

/* The innermost call's target stands for the leaf, as in perf. */
static enum stack_end calls_walk(struct stack *stack, const struct stack_input *input,
				 struct words chain)
{
	struct frame_finder finder =
		frame_finder_of(input->frames, input->maps, PERF_RECORD_MISC_USER);
	struct words branches = input->sample->branches;
	const call_list *stitched =
		input->stitcher ? lbr_stitch(input->stitcher, input->event, input->sample) : NULL;
	size_t count = stitched ? stitched->count : branch_count(input->sample);

	(void)chain;
	for (size_t i = 0; i <= count && stack->count < STACK_DEPTH_LIMIT; i++) {
		uint64_t address = stitched && i ? stitched->items[count - i].from :
						   words_at(branches, i ? 3 * (i - 1) : 1);

		stack->entries[stack->count++] =
			(struct stack_entry){ frame_find(finder, address), address, false, !i };
	}
	return STACK_AS_RECORDED;
}

static enum stack_end chain_walk(struct stack *stack, const struct stack_input *input,
				 struct words chain)
{
	if (chain.count)
		chain_add(stack, input, chain, PERF_RECORD_MISC_USER, false);
	if (input->deferred.count)
		chain_add(stack, input, input->deferred, PERF_RECORD_MISC_USER, false);
	return stack->end;
}

size_t stack_find_user(const struct stack *stack)
{
	size_t first = 0;

	while (first < stack->count && stack->entries[first].frame->mode != PERF_RECORD_MISC_USER)
		first++;
	return first;
}

/*
 * A chain of frame pointers ends at the first function that keeps none. Only its module matters,
 * and the first frame of that stands for all.
 */
static struct frame *chain_culprit(struct stack *stack, size_t first, struct frames *frames)
{
	const struct stack_entry *last = stack_last(stack);

	while (last > stack->entries + first && !last->frame->module)
		last--;
	return frames_get(frames, last->frame->module, 0, PERF_RECORD_MISC_USER);
}

/* How a stack ends that the kernel or the CPU has made. Neither of them tells. */
static enum stack_end chain_judge(struct stack *stack, const struct stack_input *input)
{
	bool has_calls = sample_has_calls(input);
	size_t first = stack_find_user(stack);

	if (first == stack->count)
		return chain_is_at_limit(input) ? STACK_CHAIN_LIMIT : STACK_AS_RECORDED;
	enum role role = stack_role(stack, first, input->arch);

	if (role == ROLE_START || (role != ROLE_UNKNOWN && stack->count == first + 1 &&
				   stack_is_discarded(stack, first, input)))
		return STACK_WHOLE;
	if (!has_calls && stack_last(stack)->frame->module && chain_is_at_limit(input))
		return STACK_CHAIN_LIMIT;
	if (role == ROLE_UNKNOWN)
		return STACK_AS_RECORDED;
	if (stack->count == first + 1 && stack_may_be_new(stack, first))
		return first ? STACK_WHOLE : STACK_AS_RECORDED;
	return has_calls ? STACK_CALLS_LIMIT :
			   stack_stop(stack, STACK_NO_RECORD,
				      chain_culprit(stack, first, input->frames));
}

static bool event_has_copies(const struct event *event)
{
	return event->attr.sample_type & PERF_SAMPLE_STACK_USER;
}

static enum stack_end native_walk(struct stack *stack, const struct stack_input *input,
				  struct words chain)
{
	size_t first = stack->count;

	chain = input->deferred.count ? input->deferred : chain;
	enum stack_end end = unwind(
		stack, input, chain.count ? chain : sample_stowed(input->sample, CHAIN_STOWED));

	if (LIKELY(end == STACK_WHOLE) || stack->count == first)
		return end;
	if (stack_role(stack, first, sample_arch(input)) == ROLE_START) {
		/* What stopped it beyond the start has cost nothing. */
		bool has_gap = false;

		for (size_t i = first; i < stack->count; i++)
			has_gap |= frame_is_marker(stack->entries[i].frame);
		stack->loss = has_gap ? stack->loss : STACK_AS_RECORDED;
		return STACK_WHOLE;
	}
	if (!stack_is_discarded(stack, first, input))
		return end;
	/* Only the old program's call remains, if its code is known. */
	stack->count = first + (stack->entries[first].frame->module || !first);
	stack->loss = STACK_AS_RECORDED;
	return STACK_WHOLE;
}

static enum stack_end copy_walk(struct stack *stack, const struct stack_input *input,
				struct words chain)
{
	size_t first = stack->count;
	enum stack_end end = native_walk(stack, input, chain);

	return UNLIKELY(input->maps->has_runtime) && input->runtimes ?
		       language_merge(stack, input, first, end) :
		       end;
}

/* In the order of preference. The last serves every sample. */
static const struct stack_walker walkers[] = {
	{ .suits = event_has_copies, .serves = unwind_is_possible, .walk = copy_walk },
	{ .suits = event_has_calls, .serves = sample_has_calls, .walk = calls_walk },
	{ .suits = event_has_stacks, .walk = chain_walk },
};

void stack_splice(struct stack *stack, size_t removed, size_t added)
{
	size_t kept = MIN_OF(stack->count - removed, STACK_DEPTH_LIMIT - added);

	memmove(stack->entries + added, stack->entries + removed, kept * sizeof(*stack->entries));
	stack->count = added + kept;
}

static bool event_has_waits(const struct event *event)
{
	return event_is_wall(event) && event_has_stacks(event);
}

static void state_add(struct stack *stack, const struct stack_input *input)
{
	if (!sample_state(input->sample) && input->sample->ip)
		return;
	stack_splice(stack, 0, 1);
	stack->entries[0] = (struct stack_entry){ frames_get_state(input->frames, input->sample) };
}

static void unnamed_hide(struct stack *stack, const struct stack_input *input)
{
	size_t kept = 0;

	(void)input;
	for (size_t i = 0; i < stack->count; i++)
		if (frame_symbol(stack->entries[i].frame))
			stack->entries[kept++] = stack->entries[i];
	stack->count = kept;
}

/* In the order in which they run. */
static const struct stack_pass passes[] = {
	{ .need = SINK_FOLDED, .suits = event_has_stacks, .apply = language_fold },
	{ .suits = event_has_waits, .apply = state_add },
	{ .need = SINK_BRANCH_HISTORY, .apply = history_add },
	{ .need = SINK_NAMED_FRAMES, .apply = unnamed_hide },
};

struct stack_plan stack_plan_choose(const struct event *event, unsigned needs, bool judges_chains)
{
	struct stack_plan plan = { .event = event,
				   .judges_chains = judges_chains && !event_was_unwound(event) };

	for (size_t i = 0; i < COUNT_OF(walkers); i++)
		if (event_has_stacks(event) && walkers[i].suits(event))
			plan.walkers |= 1U << i;
	for (size_t i = 0; i < COUNT_OF(passes); i++)
		if (!(passes[i].need & ~needs) && (!passes[i].suits || passes[i].suits(event)))
			plan.passes |= 1U << i;
	return plan;
}

void stack_apply_passes(struct stack *stack, const struct stack_input *input,
			const struct stack_plan *plan)
{
	for (unsigned rows = plan->passes; rows; rows &= rows - 1)
		passes[__builtin_ctz(rows)].apply(stack, input);
}

void stack_build(struct stack *stack, const struct stack_input *input,
		 const struct stack_plan *plan)
{
	stack->count = 0;
	stack->end = stack->loss = STACK_AS_RECORDED;
	struct words user = chain_add(stack, input, input->sample->callchain, input->mode, true);

	for (unsigned rows = plan->walkers; rows; rows &= rows - 1) {
		const struct stack_walker *walker = &walkers[__builtin_ctz(rows)];

		if (!walker->serves || walker->serves(input)) {
			stack->end = walker->walk(stack, input, user);
			break;
		}
	}
	if (!stack->end && plan->judges_chains)
		stack->end = chain_judge(stack, input);
	if (!stack_is_truncated(stack))
		return;
	/* A gap that nothing follows is the end itself. */
	stack->count -= stack->count && frame_is_marker(stack_last(stack)->frame);
	stack_add_gap(stack, input, stack->end, NULL);
}

size_t stack_encode(const struct stack *stack, size_t word_limit, struct buffer *out)
{
	size_t count = stack->count - stack_is_truncated(stack), words = 0, i = 0;

	for (; i < count && words + 4 <= word_limit; i++, words++) {
		const struct stack_entry *entry = &stack->entries[i];

		/* The frame after a gap brings the second marker. */
		if (frame_is_marker(entry->frame)) {
			if (words + 5 > word_limit)
				break;
			buffer_add_u64(out, PERF_CONTEXT_USER);
			continue;
		}
		/* A goroutine's root is at a function's first byte, which a reader must not leave.
		 */
		bool is_exact = entry->is_exact ||
				(i + 1 == stack->count && module_has_go(entry->frame->module));
		size_t markers = !i || is_exact || entry->frame->mode != entry[-1].frame->mode;

		markers += i && is_exact && frame_is_marker(entry[-1].frame);
		for (; markers; markers--, words++)
			buffer_add_u64(out, context_marker(entry->frame->mode));
		buffer_add_u64(out, entry->address);
	}
	if (i == stack->count)
		return words;
	buffer_add_u64(out, PERF_CONTEXT_USER);
	return words + 1;
}
