/*
 * Numbers distinct pairs of small numbers from 0. With (parent, frame) as the pair, that is a tree
 * of stacks in which each parent comes before its children. Zeroed, it is empty.
 */
#pragma once

#include "base/hash.h"

struct pair {
	uint32_t first, second;
};

struct pairs {
	VECTOR(struct pair) all;
	struct index index;
};

static inline uint32_t pairs_add(struct pairs *pairs, uint32_t first, uint32_t second)
{
	struct probe probe = probe_of((uint64_t)first << 32 | second);

	for (uint32_t entry; index_next(&pairs->index, &probe, &entry);)
		if (pairs->all.items[entry].first == first &&
		    pairs->all.items[entry].second == second)
			return entry;
	index_add(&pairs->index, &probe, pairs->all.count);
	vector_push(&pairs->all, (struct pair){ first, second });
	return (uint32_t)pairs->all.count - 1;
}

static inline void pairs_free(struct pairs *pairs)
{
	vector_free(&pairs->all);
	index_free(&pairs->index);
}
