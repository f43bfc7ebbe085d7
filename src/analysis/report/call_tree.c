#include "analysis/report/call_tree.h"

/* How far ahead in a list its nodes are fetched. */
#define LOOKAHEAD 12

/* Some of the row's stacks, which have reached one node. */
struct strand {
	uint32_t node, place;
	bool is_own; /* the node is in the tree's `own`, not in the profile */
	struct weight weight;
};

/* The strands that have reached one place. */
struct fork {
	uint32_t place, parent;
	size_t start, count; /* in `strands` */
	struct weight weight;
	bool is_last;
};

struct builder {
	struct call_tree *tree;
	const struct histogram *histogram;
	const struct node *nodes;
	const struct call_tree_options *options;
	const struct row *row;
};

/* A node's first child mostly follows it. */
static inline void node_prefetch(const struct builder *builder, uint32_t node)
{
	prefetch(&builder->nodes[node]);
	prefetch(&builder->nodes[node + 1]);
	if (builder->tree->own.count > 1)
		prefetch(&builder->tree->own_numbers.items[node]);
}

/* Adds the path of a stack that fell in the row to `own`, whose root stands for the origin. */
static void own_add(const struct builder *builder, const struct tally *tally)
{
	struct call_tree *tree = builder->tree;
	const struct node *nodes = builder->nodes;
	uint32_t *numbers = tree->own_numbers.items, known = tally->node, missing = 0;

	for (; nodes[known].parent && !numbers[known]; known = nodes[known].parent)
		missing++;
	uint32_t first = (uint32_t)tree->own.count, number = first + missing;

	vector_extend(&tree->own, number);
	vector_extend(&tree->own_nodes, number);
	for (uint32_t node = tally->node; node != known; node = nodes[node].parent) {
		numbers[node] = --number;
		tree->own_nodes.items[number] = node;
		tree->own.items[number] =
			(struct node){ nodes[node].label,
				       number > first ? number - 1 : numbers[known] };
	}
	weight_add(&tree->own.items[numbers[tally->node]].weight, tally->weight);
}

static const struct node *strand_nodes(const struct builder *builder, bool is_own)
{
	return is_own ? builder->tree->own.items : builder->nodes;
}

static bool place_is_row(const struct builder *builder, uint32_t place)
{
	return builder->histogram->place_numbers[place] == builder->row->place;
}

static void successor_add(const struct builder *builder, uint32_t node, bool is_own,
			  struct weight weight)
{
	struct call_tree *tree = builder->tree;
	uint32_t place = strand_nodes(builder, is_own)[node].label;

	if (tree->stand_ins.count)
		place = tree->stand_ins.items[place];
	if (weight.samples)
		vector_push(&tree->successors, (struct strand){ node, place, is_own, weight });
}

/* On the way from the root, the stacks that reach a node of the profile and fell in another row. */
static void others_add(const struct builder *builder, uint32_t node)
{
	const struct call_tree *tree = builder->tree;
	uint32_t own = tree->own.count > 1 ? tree->own_numbers.items[node] : 0;
	struct weight weight = builder->nodes[node].weight;

	successor_add(builder, node, false,
		      own ? weight_less(weight, tree->own.items[own].weight) : weight);
}

/* In a history, the place of a node that only holds a branch's flags. Otherwise NULL. */
static const struct place *flags_at(const struct builder *builder, uint32_t node)
{
	const struct profile *profile = builder->histogram->profile;

	if (!profile->options.history || !builder->nodes[node].parent)
		return NULL;
	const struct place *place = &profile->places.all.items[builder->nodes[node].label];

	return place->mode == MODE_BRANCH ? place : NULL;
}

static void note_add(const struct builder *builder, const struct strand *strands, size_t count)
{
	struct branch_note note = { 0 };

	for (const struct strand *strand = strands; strand < strands + count; strand++) {
		uint32_t parent = builder->nodes[strand->node].parent;
		const struct place *of_source = flags_at(builder, parent);
		const struct place *flags =
			of_source ?: flags_at(builder, builder->nodes[parent].parent);

		if (flags)
			branch_note_add(&note, flags->offset, !of_source, strand->weight.samples);
	}
	vector_push(&builder->tree->notes, note);
}

static void successors_find(const struct builder *builder, struct strand strand)
{
	const struct node *nodes = strand_nodes(builder, strand.is_own);
	uint32_t parent = nodes[strand.node].parent;

	if (!builder->histogram->callers_first) {
		parent = flags_at(builder, parent) ? nodes[parent].parent : parent;
		if (nodes[parent].parent)
			successor_add(builder, parent, false, strand.weight);
		return;
	}
	for (uint32_t child = nodes[strand.node].first_child; child;
	     child = nodes[child].next_sibling) {
		if (strand.is_own)
			successor_add(builder, child, true, nodes[child].weight);
		else
			others_add(builder, child);
	}
}

/* Where the callers of a sample start. Code that was inlined into the row is none of them. */
static uint32_t leaf_find(const struct builder *builder, uint32_t leaf)
{
	const struct histogram *histogram = builder->histogram;
	const struct node *nodes = builder->nodes;

	for (uint32_t node = leaf; builder->options->starts_at_row && nodes[node].parent;
	     node = nodes[node].parent) {
		if (place_is_row(builder, nodes[node].label))
			return node;
		if (!histogram->profile->places.all.items[nodes[node].label].inlined)
			break;
	}
	return leaf;
}

/* Makes the first frame of each of the row's stacks a successor. */
static void successors_start(const struct builder *builder)
{
	const struct row *row = builder->row;
	const struct histogram *histogram = builder->histogram;
	struct call_tree *tree = builder->tree;
	const struct tally *tallies = histogram->profile->tallies.items;
	const uint32_t *contents = histogram->contents + row->start;
	bool only_callees =
		builder->options->starts_at_row && histogram->children && histogram->callers_first;

	for (uint32_t i = 0; !only_callees && i < row->tally_count; i++) {
		const struct tally *tally = &tallies[contents[i]];

		if (i + 2 * LOOKAHEAD < row->tally_count) {
			prefetch(&tallies[contents[i + 2 * LOOKAHEAD]]);
			node_prefetch(builder, tallies[contents[i + LOOKAHEAD]].node - 1);
		}
		if (histogram->callers_first)
			own_add(builder, tally);
		else if (builder->nodes[tally->node].parent)
			successor_add(builder, leaf_find(builder, tally->node), false,
				      tally->weight);
	}
	for (uint32_t number = (uint32_t)tree->own.count - 1; number; number--)
		node_link(tree->own.items, number);
	if (histogram->callers_first)
		successors_find(builder, (struct strand){ .is_own = true });
	for (uint32_t i = row->tally_count; i < row->size; i++) {
		uint32_t node = contents[i];

		if (i + LOOKAHEAD < row->size)
			node_prefetch(builder, contents[i + LOOKAHEAD]);
		if (histogram->callers_first)
			others_add(builder, node);
		else
			successor_add(builder, node, false, histogram->innermost[node]);
	}
}

/* Groups the successors by their places, and returns the sum of their weights. */
static struct weight forks_find(struct call_tree *tree)
{
	struct weight sum = { 0 };

	tree->forks.count = 0;
	vector_each(strand, &tree->successors) {
		uint32_t *number = &tree->fork_of_place.items[strand->place];

		if (!*number) {
			vector_push(&tree->forks, (struct fork){ strand->place });
			*number = (uint32_t)tree->forks.count;
		}
		tree->forks.items[*number - 1].count++;
		weight_add(&tree->forks.items[*number - 1].weight, strand->weight);
		weight_add(&sum, strand->weight);
	}
	return sum;
}

/* The lightest first, since the last is taken first. */
static int fork_compare(const void *first, const void *second, void *context)
{
	const struct place *places = context;
	const struct fork *a = first, *b = second;

	return COMPARE(a->weight.period, b->weight.period) ?:
		       place_compare(&places[b->place], &places[a->place]);
}

/* Drops the light forks, and moves the successors of the others to the end of `strands`. */
static void forks_keep(const struct builder *builder, double least)
{
	struct call_tree *tree = builder->tree;
	uint32_t *slots = tree->fork_of_place.items;
	size_t kept = 0;

	vector_each(fork, &tree->forks) {
		slots[fork->place] = 0;
		if ((double)fork->weight.period >= least)
			tree->forks.items[kept++] = *fork;
	}
	tree->forks.count = kept;
	vector_sort_with(&tree->forks, fork_compare, builder->histogram->profile->places.all.items);
	vector_reserve(&tree->strands, tree->successors.count);
	vector_each(fork, &tree->forks) {
		fork->start = tree->strands.count;
		slots[fork->place] = (uint32_t)fork->start + 1;
		tree->strands.count += fork->count;
	}
	vector_each(strand, &tree->successors) {
		if (slots[strand->place])
			tree->strands.items[slots[strand->place]++ - 1] = *strand;
	}
	vector_each(fork, &tree->forks)
		slots[fork->place] = 0;
	tree->successors.count = 0;
}

/* Queues what follows the last branch so far. */
static void forks_queue(const struct builder *builder)
{
	const struct call_tree_options *options = builder->options;
	struct call_tree *tree = builder->tree;
	struct branch *branch = vector_last(&tree->branches);

	branch->hidden = branch->below = forks_find(tree);
	/* A little under, so that rounding cannot hide a branch of exactly the least share. */
	forks_keep(builder,
		   options->least_share * (1 - 1e-12) *
			   (double)(options->is_relative ? branch->below.period : options->whole));
	vector_each(fork, &tree->forks) {
		fork->parent = (uint32_t)tree->branches.count - 1;
		fork->is_last = fork == tree->forks.items;
		branch->hidden = weight_less(branch->hidden, fork->weight);
		vector_push(&tree->pending, *fork);
	}
}

static bool fork_is_row(const struct builder *builder, struct fork fork)
{
	/* Without stand-ins, all its nodes have one place. */
	size_t count = builder->tree->stand_ins.count ? fork.count : 1;

	for (size_t i = 0; !fork.parent && i < count; i++) {
		struct strand strand = builder->tree->strands.items[fork.start + i];

		if (!place_is_row(builder, strand_nodes(builder, strand.is_own)[strand.node].label))
			return false;
	}
	return !fork.parent;
}

/* The fork's strands are the last. */
static void fork_take(const struct builder *builder, struct fork fork)
{
	struct call_tree *tree = builder->tree;
	const struct branch *parent = &tree->branches.items[fork.parent];

	if (!fork.parent || fork.weight.samples != parent->weight.samples)
		vector_push(&tree->branches,
			    (struct branch){ tree->places.count, 0, fork.parent, parent->level + 1,
					     fork.is_last, fork_is_row(builder, fork),
					     fork.weight });
	vector_push(&tree->places, fork.place);
	vector_last(&tree->branches)->length++;
	if (builder->histogram->profile->options.history && !builder->histogram->callers_first)
		note_add(builder, tree->strands.items + fork.start, fork.count);
	for (size_t i = 0; i < fork.count; i++) {
		const struct strand *strand = &tree->strands.items[fork.start + i];

		if (i + LOOKAHEAD < fork.count && !strand[LOOKAHEAD].is_own)
			node_prefetch(builder, strand[LOOKAHEAD].node);
		successors_find(builder, *strand);
	}
	tree->strands.count = fork.start;
	forks_queue(builder);
}

static void stand_ins_find(struct call_tree *tree, const struct places *places)
{
	CLEANUP(places_free) struct places functions = { 0 };
	AUTO_FREE uint32_t *firsts = memory_new(places->all.count, sizeof(*firsts)); /* plus 1 */

	for (uint32_t i = 0; i < places->all.count; i++) {
		struct place function = place_reduce(places->all.items[i], PLACE_FUNCTION);
		uint32_t number = places_add(&functions, &function);

		firsts[number] = firsts[number] ?: i + 1;
		vector_push(&tree->stand_ins, firsts[number] - 1);
	}
}

void call_tree_build(struct call_tree *tree, const struct histogram *histogram,
		     const struct row *row, const struct call_tree_options *options)
{
	const struct profile *profile = histogram->profile;
	struct builder builder = { tree, histogram, profile->nodes.items, options, row };

	vector_each(node, &tree->own_nodes)
		tree->own_numbers.items[*node] = 0;
	tree->branches.count = tree->places.count = tree->own.count = tree->own_nodes.count = 0;
	tree->notes.count = 0;
	if (options->by_function && !tree->stand_ins.count &&
	    (profile->options.detail.lines || profile->is_joint))
		stand_ins_find(tree, &profile->places);
	vector_extend(&tree->own, 1);
	if (histogram->callers_first && row->tally_count)
		vector_extend(&tree->own_numbers, profile->nodes.count);
	vector_extend(&tree->fork_of_place, profile->places.all.count);
	vector_push(&tree->branches, (struct branch){ .weight = row->total });
	successors_start(&builder);
	forks_queue(&builder);
	while (tree->pending.count)
		fork_take(&builder, tree->pending.items[--tree->pending.count]);
}

void call_tree_free(struct call_tree *tree)
{
	vector_free(&tree->branches);
	vector_free(&tree->places);
	vector_free(&tree->notes);
	vector_free(&tree->own);
	vector_free(&tree->own_nodes);
	vector_free(&tree->own_numbers);
	vector_free(&tree->strands);
	vector_free(&tree->successors);
	vector_free(&tree->forks);
	vector_free(&tree->pending);
	vector_free(&tree->fork_of_place);
	vector_free(&tree->stand_ins);
}
