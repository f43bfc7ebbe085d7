#include "analysis/report/call_tree.h"

/* How far ahead in a list its nodes are fetched. */
#define LOOKAHEAD 12

/* Some of the row's stacks, which have reached one node. */
struct strand {
	uint32_t node, location;
	bool is_own; /* the node is in the tree's `own`, not in the profile */
	struct weight weight;
};

/* The strands that have reached one location. */
struct fork {
	uint32_t location, parent;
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

/* Adds the path of a stack that fell in the row to `own`, whose root stands for the key. */
static void own_add(const struct builder *builder, const struct stack_count *count)
{
	struct call_tree *tree = builder->tree;
	const struct node *nodes = builder->nodes;
	uint32_t *numbers = tree->own_numbers.items, known = count->node, missing = 0;

	for (; nodes[known].parent && !numbers[known]; known = nodes[known].parent)
		missing++;
	uint32_t first = (uint32_t)tree->own.count, number = first + missing;

	vector_extend(&tree->own, number);
	vector_extend(&tree->own_nodes, number);
	for (uint32_t node = count->node; node != known; node = nodes[node].parent) {
		numbers[node] = --number;
		tree->own_nodes.items[number] = node;
		tree->own.items[number] =
			(struct node){ nodes[node].label,
				       number > first ? number - 1 : numbers[known] };
	}
	weight_add(&tree->own.items[numbers[count->node]].weight, count->weight);
}

static const struct node *strand_nodes(const struct builder *builder, bool is_own)
{
	return is_own ? builder->tree->own.items : builder->nodes;
}

static bool location_is_row(const struct builder *builder, uint32_t location)
{
	return builder->histogram->location_numbers[location] == builder->row->location;
}

static void successor_add(const struct builder *builder, uint32_t node, bool is_own,
			  struct weight weight)
{
	struct call_tree *tree = builder->tree;
	uint32_t location = strand_nodes(builder, is_own)[node].label;

	if (tree->stand_ins.count)
		location = tree->stand_ins.items[location];
	if (weight.samples)
		vector_push(&tree->successors, (struct strand){ node, location, is_own, weight });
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

/* In a history, the location of a node that only holds a branch's flags. Otherwise NULL. */
static const struct location *flags_at(const struct builder *builder, uint32_t node)
{
	const struct profile *profile = builder->histogram->profile;

	if (!profile->options.history || !builder->nodes[node].parent)
		return NULL;
	const struct location *location = &profile->locations.all.items[builder->nodes[node].label];

	return location->mode == MODE_BRANCH ? location : NULL;
}

static void note_add(const struct builder *builder, const struct strand *strands, size_t count)
{
	struct branch_note note = { 0 };

	for (const struct strand *strand = strands; strand < strands + count; strand++) {
		uint32_t parent = builder->nodes[strand->node].parent;
		const struct location *of_source = flags_at(builder, parent);
		const struct location *flags =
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
		if (location_is_row(builder, nodes[node].label))
			return node;
		if (!histogram->profile->locations.all.items[nodes[node].label].inlined)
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
	const struct stack_count *counts = histogram->profile->counts.items;
	const uint32_t *contents = histogram->contents + row->start;
	bool only_callees =
		builder->options->starts_at_row && histogram->children && histogram->callers_first;

	for (uint32_t i = 0; !only_callees && i < row->stack_count; i++) {
		const struct stack_count *count = &counts[contents[i]];

		if (i + 2 * LOOKAHEAD < row->stack_count) {
			prefetch(&counts[contents[i + 2 * LOOKAHEAD]]);
			node_prefetch(builder, counts[contents[i + LOOKAHEAD]].node - 1);
		}
		if (histogram->callers_first)
			own_add(builder, count);
		else if (builder->nodes[count->node].parent)
			successor_add(builder, leaf_find(builder, count->node), false,
				      count->weight);
	}
	for (uint32_t number = (uint32_t)tree->own.count - 1; number; number--)
		node_link(tree->own.items, number);
	if (histogram->callers_first)
		successors_find(builder, (struct strand){ .is_own = true });
	for (uint32_t i = row->stack_count; i < row->size; i++) {
		uint32_t node = contents[i];

		if (i + LOOKAHEAD < row->size)
			node_prefetch(builder, contents[i + LOOKAHEAD]);
		if (histogram->callers_first)
			others_add(builder, node);
		else
			successor_add(builder, node, false, histogram->innermost[node]);
	}
}

/* Groups the successors by their locations, and returns the sum of their weights. */
static struct weight forks_find(struct call_tree *tree)
{
	struct weight sum = { 0 };

	tree->forks.count = 0;
	vector_each(strand, &tree->successors) {
		uint32_t *number = &tree->fork_of_location.items[strand->location];

		if (!*number) {
			vector_push(&tree->forks, (struct fork){ strand->location });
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
	const struct location *locations = context;
	const struct fork *a = first, *b = second;

	return COMPARE(a->weight.period, b->weight.period) ?:
		       location_compare(&locations[b->location], &locations[a->location]);
}

/* Drops the light forks, and moves the successors of the others to the end of `strands`. */
static void forks_keep(const struct builder *builder, double least)
{
	struct call_tree *tree = builder->tree;
	uint32_t *slots = tree->fork_of_location.items;

	vector_each(fork, &tree->forks)
		slots[fork->location] = 0;
	vector_keep(fork, &tree->forks, (double)fork->weight.period >= least);
	vector_sort_with(&tree->forks, fork_compare,
			 builder->histogram->profile->locations.all.items);
	vector_reserve(&tree->strands, tree->successors.count);
	vector_each(fork, &tree->forks) {
		fork->start = tree->strands.count;
		slots[fork->location] = (uint32_t)fork->start + 1;
		tree->strands.count += fork->count;
	}
	vector_each(strand, &tree->successors) {
		if (slots[strand->location])
			tree->strands.items[slots[strand->location]++ - 1] = *strand;
	}
	vector_each(fork, &tree->forks)
		slots[fork->location] = 0;
	tree->successors.count = 0;
}

/* Queues what follows the last branch so far. */
static void forks_queue(const struct builder *builder)
{
	const struct call_tree_options *options = builder->options;
	struct call_tree *tree = builder->tree;
	struct tree_branch *branch = vector_last(&tree->branches);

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
	/* Without stand-ins, all its nodes have one location. */
	size_t count = builder->tree->stand_ins.count ? fork.count : 1;

	for (size_t i = 0; !fork.parent && i < count; i++) {
		struct strand strand = builder->tree->strands.items[fork.start + i];

		if (!location_is_row(builder,
				     strand_nodes(builder, strand.is_own)[strand.node].label))
			return false;
	}
	return !fork.parent;
}

/* The fork's strands are the last. */
static void fork_take(const struct builder *builder, struct fork fork)
{
	struct call_tree *tree = builder->tree;
	const struct tree_branch *parent = &tree->branches.items[fork.parent];

	if (!fork.parent || fork.weight.samples != parent->weight.samples)
		vector_push(&tree->branches,
			    (struct tree_branch){ tree->locations.count, 0, fork.parent,
						  parent->level + 1, fork.is_last,
						  fork_is_row(builder, fork), fork.weight });
	vector_push(&tree->locations, fork.location);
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

static void stand_ins_find(struct call_tree *tree, const struct locations *locations)
{
	CLEANUP(locations_free) struct locations functions = { 0 };
	AUTO_FREE uint32_t *firsts = memory_new(locations->all.count, sizeof(*firsts)); /* plus 1 */

	for (uint32_t i = 0; i < locations->all.count; i++) {
		struct location function =
			location_reduce(locations->all.items[i], LOCATION_FUNCTION);
		uint32_t number = locations_add(&functions, &function);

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
	tree->branches.count = tree->locations.count = tree->own.count = tree->own_nodes.count = 0;
	tree->notes.count = 0;
	if (options->by_function && !tree->stand_ins.count &&
	    (profile->options.detail.lines || profile->is_merged))
		stand_ins_find(tree, &profile->locations);
	vector_extend(&tree->own, 1);
	if (histogram->callers_first && row->stack_count)
		vector_extend(&tree->own_numbers, profile->nodes.count);
	vector_extend(&tree->fork_of_location, profile->locations.all.count);
	vector_push(&tree->branches, (struct tree_branch){ .weight = row->total });
	successors_start(&builder);
	forks_queue(&builder);
	while (tree->pending.count)
		fork_take(&builder, tree->pending.items[--tree->pending.count]);
}

void call_tree_free(struct call_tree *tree)
{
	vector_free(&tree->branches);
	vector_free(&tree->locations);
	vector_free(&tree->notes);
	vector_free(&tree->own);
	vector_free(&tree->own_nodes);
	vector_free(&tree->own_numbers);
	vector_free(&tree->strands);
	vector_free(&tree->successors);
	vector_free(&tree->forks);
	vector_free(&tree->pending);
	vector_free(&tree->fork_of_location);
	vector_free(&tree->stand_ins);
}
