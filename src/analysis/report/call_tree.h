/* The stacks of one row of a histogram, as a tree without its lightest branches. */
#pragma once

#include "analysis/report/histogram.h"
#include "replay/unwind/history.h"

struct call_tree_options {
	/* A branch needs this share of `whole`, or with `is_relative`, of it and its siblings. */
	double least_share;
	uint64_t whole;
	bool is_relative;
	bool by_function; /* the lines of a function are one frame; the same for every row */
	bool starts_at_row; /* its frame comes before its callers, and with `children` callees */
} DESIGNATED;

/* A stretch of frames without a fork: every stack that enters it goes through all of it. */
struct tree_branch {
	size_t start, length; /* in the tree's `locations` */
	uint32_t parent; /* its number; the tree's root is branch 0, and has no frames */
	uint32_t level; /* 1 for the root's children */
	bool is_last; /* among its siblings */
	bool is_row; /* a child of the root whose first frame is the row's own */
	struct weight weight;
	struct weight below; /* of the stacks that go on past it */
	struct weight hidden; /* of those among them whose branches were too light */
};

/* Zeroed, it is empty. It keeps its memory from one row to the next. */
struct call_tree {
	/* Each before its children, and the heaviest child first. */
	VECTOR(struct tree_branch) branches;
	VECTOR(uint32_t) locations; /* the profile's */
	VECTOR(struct branch_note) notes; /* for each of those, in a history of branches */

	/* The stacks that fell in the row, as a tree of their own. */
	VECTOR(struct node) own;
	VECTOR(uint32_t) own_nodes; /* for each of those nodes, the profile's */
	VECTOR(uint32_t) own_numbers; /* the reverse, or 0 */
	VECTOR(struct strand) strands, successors;
	VECTOR(struct fork) forks, pending;
	VECTOR(uint32_t) fork_of_location; /* plus 1 */
	VECTOR(uint32_t) stand_ins; /* for each location, the first of its function; may be empty */
};

static inline uint32_t branch_location(const struct call_tree *tree,
				       const struct tree_branch *branch, size_t index)
{
	return tree->locations.items[branch->start + index];
}

/* A sample that fell in the row adds its whole stack; any other, that from the row's frame on. */
void call_tree_build(struct call_tree *tree, const struct histogram *histogram,
		     const struct row *row, const struct call_tree_options *options);
void call_tree_free(struct call_tree *tree);
