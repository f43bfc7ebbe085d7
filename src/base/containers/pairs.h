/*
 * Numbers distinct pairs of small numbers from 0. With (parent, frame) as the pair, that is a tree
 * of stacks in which each parent comes before its children. Zeroed, it is empty.
 */
#pragma once

#include "base/containers/hash.h"

struct pair {
	uint32_t first, second;
};

struct pairs {
	VECTOR(struct pair) all;
	struct index index;
};

static inline bool pair_is(struct pair pair, uint32_t first, uint32_t second)
{
	return pair.first == first && pair.second == second;
}

/* A pair must always come with the same hash. */
static inline uint32_t pairs_add(struct pairs *pairs, uint64_t hash, uint32_t first,
				 uint32_t second)
{
	struct hash_cursor cursor = hash_cursor_of(hash);

	for (uint32_t entry; index_next(&pairs->index, &cursor, &entry);)
		if (pair_is(pairs->all.items[entry], first, second))
			return entry;
	index_add(&pairs->index, &cursor, pairs->all.count);
	vector_push(&pairs->all, (struct pair){ first, second });
	return (uint32_t)pairs->all.count - 1;
}

/*
 * In a tree, a node is hashed by the labels on its path, and not by its parent's number. So all the
 * lookups of a stack can be fetched from memory at once, instead of one after another.
 */
static inline uint64_t path_hash(uint64_t parent_hash, uint32_t label)
{
	return hash_pair(parent_hash, label);
}

static inline uint32_t pairs_add_child(struct pairs *tree, uint64_t hash, uint32_t parent,
				       uint32_t label)
{
	/* A new stack's nodes are made in a row, so they are found without the index. */
	if (parent + 1 == tree->all.count)
		vector_push(&tree->all, (struct pair){ parent, label });
	if (pair_is(tree->all.items[parent + 1], parent, label))
		return parent + 1;
	return pairs_add(tree, hash, parent, label);
}

static inline void pairs_free(struct pairs *pairs)
{
	vector_free(&pairs->all);
	index_free(&pairs->index);
}
