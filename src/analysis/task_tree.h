/* The threads of a recording, each under the one that made it, with their last mappings. */
#pragma once

#include "replay/replay.h"

struct task_node {
	uint32_t pid, tid;
	const char *comm; /* NULL if it never got one */
	uint32_t parent, first_child, next_sibling; /* in `nodes`, where 0 is the root, and none */
	uint32_t depth;
	uint32_t space; /* in `spaces` */
};

/* Start with `modules` set, and the rest zeroed. */
struct task_tree {
	struct modules *modules;
	VECTOR(struct task_node) nodes;
	VECTOR(struct space) spaces;
	/* A mapping's `sharing` is its number here. The paths lie in `texts`. */
	VECTOR(struct mapping_record) mappings;
	struct map threads; /* from an id to its latest node */
	struct strings texts;
};

struct sink task_tree_sink(struct task_tree *tree);
/* After the replay: lists the children of each node, by their ids. */
void task_tree_finish(struct task_tree *tree);
void task_tree_free(struct task_tree *tree);
