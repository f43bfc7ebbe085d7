/* How much was sampled, and its sums for each stack. */
#pragma once

#include "base/containers/hash.h"

struct weight {
	uint64_t samples, period;
};

static inline void weight_add(struct weight *sum, struct weight more)
{
	sum->samples += more.samples;
	sum->period += more.period;
}

static inline struct weight weight_less(struct weight whole, struct weight part)
{
	return (struct weight){ whole.samples - part.samples, whole.period - part.period };
}

/* The samples that have one stack, and fell in one place. */
struct tally {
	uint32_t node; /* the stack's leaf, or the origin's node if it has no frames */
	uint32_t own;
	struct weight weight;
};

typedef VECTOR(struct tally) tally_list;

/* Finds the tallies of a list while that grows. Zeroed, it is empty. */
struct tally_index {
	VECTOR(uint32_t) firsts; /* of each node, plus 1. Most nodes have no second. */
	struct index others;
};

/* Adds the weight to that of the same node and place, or else a new tally. Returns its number. */
static inline uint32_t tallies_add(tally_list *tallies, struct tally_index *index,
				   struct tally tally)
{
	if (tally.node >= index->firsts.count)
		vector_extend(&index->firsts, (size_t)tally.node + 1024);
	uint32_t *first = &index->firsts.items[tally.node], number = *first - 1;

	if (!*first) {
		vector_push(tallies, tally);
		return (*first = (uint32_t)tallies->count) - 1;
	}
	struct probe probe = probe_of(hash_pair(tally.node, tally.own));

	while (tallies->items[number].own != tally.own ||
	       tallies->items[number].node != tally.node) {
		if (!index_next(&index->others, &probe, &number)) {
			index_add(&index->others, &probe, tallies->count);
			vector_push(tallies, tally);
			return (uint32_t)tallies->count - 1;
		}
	}
	weight_add(&tallies->items[number].weight, tally.weight);
	return number;
}

static inline void tally_index_free(struct tally_index *index)
{
	vector_free(&index->firsts);
	index_free(&index->others);
}
