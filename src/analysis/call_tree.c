#include "analysis/call_tree.h"

/* What is left of one stack. */
struct strand {
	const uint32_t *next;
	uint32_t left;
	uint32_t place; /* the next, if any is left: a copy, since the stacks lie far apart */
	struct weight weight;
};

/* Strands that go on to the same place. */
struct fork {
	uint32_t place, parent;
	size_t start, count; /* in `strands` */
	struct weight weight;
	bool is_last;
};

struct builder {
	struct call_tree *tree;
	const struct profile *profile;
	const struct call_tree_options *options;
};

static void strand_advance(struct strand *strand, size_t count, int step)
{
	strand->next += (ptrdiff_t)count * step;
	strand->left -= (uint32_t)count;
	strand->place = strand->left ? *strand->next : 0;
}

static void strands_start(struct call_tree *tree, const struct histogram *histogram,
			  const struct row *row)
{
	const struct tally *tallies = histogram->profile->tallies.all.items;

	tree->strands.count = 0;
	vector_reserve(&tree->strands, row->tally_count);
	vector_reserve(&tree->spare, row->tally_count);
	for (uint32_t i = 0; i < row->tally_count; i++) {
		const struct tally *tally = &tallies[row->mentions[i].tally];
		uint32_t position = row->mentions[i].position;

		if (position == KEY_OWN)
			position = tree->step > 0 ? KEY_STACK : tally->length - 1;
		uint32_t left =
			tree->step > 0 ? tally->length - position : position + 1 - KEY_STACK;

		tree->strands.items[tree->strands.count++] =
			(struct strand){ tally->key + position, left, 0, tally->weight };
	}
	vector_each(strand, &tree->strands)
		strand_advance(strand, 0, tree->step);
}

/* Groups the strands that go on by their next places, and returns the sum of their weights. */
static struct weight forks_find(struct call_tree *tree, const struct strand *strands, size_t count)
{
	struct weight sum = { 0 };

	tree->forks.count = 0;
	for (const struct strand *strand = strands; strand < strands + count; strand++) {
		if (!strand->left)
			continue;
		struct weight weight = strand->weight;
		uint32_t *number = &tree->fork_of_place.items[strand->place];

		if (!*number) {
			vector_push(&tree->forks, (struct fork){ strand->place });
			*number = (uint32_t)tree->forks.count;
		}
		tree->forks.items[*number - 1].count++;
		weight_add(&tree->forks.items[*number - 1].weight, weight);
		weight_add(&sum, weight);
	}
	return sum;
}

/* Brings the strands of each heavy fork together, and drops the other forks. */
static void forks_arrange(struct call_tree *tree, struct strand *strands, size_t count,
			  double least)
{
	size_t offset = (size_t)(strands - tree->strands.items), kept = 0, forks = 0;

	vector_each(fork, &tree->forks) {
		tree->fork_of_place.items[fork->place] = 0;
		if ((double)fork->weight.period < least)
			continue;
		fork->start = offset + kept;
		tree->fork_of_place.items[fork->place] = (uint32_t)kept + 1;
		kept += fork->count;
		tree->forks.items[forks++] = *fork;
	}
	tree->forks.count = forks;
	for (const struct strand *strand = strands; kept && strand < strands + count; strand++) {
		uint32_t *slot = strand->left ? &tree->fork_of_place.items[strand->place] : NULL;

		if (slot && *slot)
			tree->spare.items[(*slot)++ - 1] = *strand;
	}
	if (kept)
		memcpy(strands, tree->spare.items, kept * sizeof(*strands));
	vector_each(fork, &tree->forks)
		tree->fork_of_place.items[fork->place] = 0;
}

/* The lightest first, since the last is taken first. */
static int fork_compare(const void *first, const void *second, void *context)
{
	const struct place *places = context;
	const struct fork *a = first, *b = second;

	return COMPARE(a->weight.period, b->weight.period) ?:
		       place_compare(&places[b->place], &places[a->place]);
}

/* Queues the children of the last branch, whose strands these are. */
static void branch_split(const struct builder *builder, struct strand *strands, size_t count)
{
	const struct call_tree_options *options = builder->options;
	struct call_tree *tree = builder->tree;
	struct branch *branch = vector_last(&tree->branches);

	branch->hidden = branch->below = forks_find(tree, strands, count);
	/* A little under, so that rounding cannot hide a branch of exactly the least share. */
	forks_arrange(
		tree, strands, count,
		options->least_share * (1 - 1e-12) *
			(double)(options->is_relative ? branch->below.period : options->whole));
	vector_sort_with(&tree->forks, fork_compare, builder->profile->places.all.items);
	vector_each(fork, &tree->forks) {
		fork->parent = (uint32_t)tree->branches.count - 1;
		fork->is_last = fork == tree->forks.items;
		branch->hidden.samples -= fork->weight.samples;
		branch->hidden.period -= fork->weight.period;
		vector_push(&tree->pending, *fork);
	}
}

static void branch_add(const struct builder *builder, struct fork fork)
{
	struct call_tree *tree = builder->tree;
	struct strand *strands = tree->strands.items + fork.start;
	const uint32_t *first = strands->next;
	size_t length = strands->left;
	ptrdiff_t step = tree->step;

	for (size_t i = 1; i < fork.count && length > 1; i++) {
		size_t shared = 1;

		__builtin_prefetch(strands[MIN_OF(i + 8, fork.count - 1)].next);
		length = MIN_OF(length, strands[i].left);
		while (shared < length &&
		       strands[i].next[(ptrdiff_t)shared * step] == first[(ptrdiff_t)shared * step])
			shared++;
		length = shared;
	}
	for (size_t i = 0; i < fork.count; i++)
		strand_advance(&strands[i], length, tree->step);
	vector_push(&tree->branches, (struct branch){ first, (uint32_t)length, fork.parent,
						      tree->branches.items[fork.parent].level + 1,
						      fork.is_last, fork.weight });
	branch_split(builder, strands, fork.count);
}

void call_tree_build(struct call_tree *tree, const struct histogram *histogram,
		     const struct row *row, const struct call_tree_options *options)
{
	struct builder builder = { tree, histogram->profile, options };

	tree->step = histogram->callers_first ? -1 : 1;
	tree->branches.count = 0;
	vector_extend(&tree->fork_of_place, histogram->profile->places.all.count);
	strands_start(tree, histogram, row);
	vector_push(&tree->branches, (struct branch){ .weight = row->total });
	branch_split(&builder, tree->strands.items, tree->strands.count);
	while (tree->pending.count)
		branch_add(&builder, tree->pending.items[--tree->pending.count]);
}

void call_tree_free(struct call_tree *tree)
{
	vector_free(&tree->branches);
	vector_free(&tree->strands);
	vector_free(&tree->spare);
	vector_free(&tree->forks);
	vector_free(&tree->pending);
	vector_free(&tree->fork_of_place);
}
