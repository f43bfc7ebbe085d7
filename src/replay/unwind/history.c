#include "replay/unwind/history.h"

#include "replay/addresses.h"

#define BRANCH_LIMIT 128
#define LONGEST_CALL 15

/* Whether `length` branches from `index` on come again `distance` further. */
static bool branches_repeat(const struct sample *sample, size_t index, size_t length,
			    size_t distance)
{
	for (size_t i = index; i < index + length; i++)
		if (branch_at(sample, i).from != branch_at(sample, i + distance).from ||
		    branch_at(sample, i).to != branch_at(sample, i + distance).to)
			return false;
	return true;
}

/* The rounds of the shortest loop that starts at `index`, which are 1 if there is none. */
static size_t loop_find(const struct sample *sample, size_t index, size_t count, size_t *length)
{
	for (*length = 1; index + 2 * *length <= count; ++*length) {
		size_t rounds = 1;

		while (index + (rounds + 1) * *length <= count &&
		       branches_repeat(sample, index, *length, rounds * *length))
			rounds++;
		if (rounds > 1)
			return rounds;
	}
	*length = 1;
	return 1;
}

/* How many of a stack's frames the branches account for: the leaf, and the calls among them. */
static size_t frames_covered(const struct stack *stack, const struct sample *sample, size_t count)
{
	size_t covered = MIN_OF(stack->count, 1);

	for (size_t i = 0; i < count && covered < stack->count; i++)
		covered +=
			stack->entries[covered].address - branch_at(sample, i).from <= LONGEST_CALL;
	return covered;
}

const struct stack *worker_history(struct worker *worker, const struct sample_context *context,
				   const struct sample *sample)
{
	struct stack *stack = (struct stack *)worker_stack_uncounted(worker, context, sample);
	struct stack_entry history[3 * BRANCH_LIMIT], *end = history;
	size_t count = MIN_OF(branch_count(sample), BRANCH_LIMIT);

	/* Hardware that has not filled its stack yet leaves zeros. */
	while (count && !branch_at(sample, count - 1).from && !branch_at(sample, count - 1).to)
		count--;
	for (size_t i = 0, length, rounds; i < count; i += length * rounds) {
		rounds = loop_find(sample, i, count, &length);
		for (size_t j = i; j < i + length; j++) {
			struct branch branch = branch_at(sample, j);
			uint64_t flags = (uint32_t)branch.flags;

			flags |= branch.to <= branch.from ? HISTORY_BACKWARD : 0;
			flags |= j == i && rounds > 1 ? rounds << HISTORY_ROUNDS_SHIFT : 0;
			(end++)->frame = worker_branch_end(worker, context, branch.to);
			(end++)->frame = worker_branch_end(worker, context, branch.from);
			(end++)->frame = frames_get(&worker->frames, NULL, flags, MODE_BRANCH);
		}
	}
	size_t added = (size_t)(end - history);
	size_t covered = count ? frames_covered(stack, sample, count) : 0;
	size_t kept = MIN_OF(stack->count - covered, STACK_DEPTH_LIMIT - added);

	memmove(stack->entries + added, stack->entries + covered, kept * sizeof(*history));
	for (size_t i = 0; i < added; i++)
		stack->entries[i] = (struct stack_entry){ history[i].frame };
	stack->count = added + kept;
	return stack;
}

void branch_note_add(struct branch_note *note, uint64_t flags, bool is_target, uint64_t samples)
{
	struct branch branch = { .flags = flags };

	if (is_target) {
		note->targets += samples;
		note->mispredicted += samples * branch.mispredicted;
		note->aborted += samples * branch.aborted;
		note->flags = MAX_OF(note->flags, flags);
	} else {
		note->sources += samples;
		note->cycles += samples * branch.cycles;
		note->rounds += samples * MAX_OF(flags >> HISTORY_ROUNDS_SHIFT, 1);
	}
}
