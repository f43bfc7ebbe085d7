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

void history_add(struct stack *stack, const struct stack_input *input)
{
	const struct sample *sample = input->sample;
	struct frame *history[3 * BRANCH_LIMIT], **end = history;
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
			*end++ = frames_find_branch_end(input->frames, input->maps, branch.to);
			*end++ = frames_find_branch_end(input->frames, input->maps, branch.from);
			*end++ = frames_get(input->frames, NULL, flags, MODE_BRANCH);
		}
	}
	size_t added = (size_t)(end - history);

	stack_splice(stack, count ? frames_covered(stack, sample, count) : 0, added);
	for (size_t i = 0; i < added; i++)
		stack->entries[i] = (struct stack_entry){ history[i] };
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
