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

#define SAMPLE_WEIGHT_COUNT 3

/* The sums that few profiles keep; see `latency` and `sums_weights` in struct profile_options. */
struct other_sums {
	uint64_t period;
	uint64_t weights[SAMPLE_WEIGHT_COUNT];
};

static inline void other_sums_add(struct other_sums *sums, const struct other_sums *more)
{
	sums->period += more->period;
	for (size_t i = 0; i < SAMPLE_WEIGHT_COUNT; i++)
		sums->weights[i] += more->weights[i];
}

/* The samples that have one stack, and fell in one location. */
struct stack_count {
	uint32_t node; /* the stack's leaf, or the key's node if it has no frames */
	uint32_t own;
	struct weight weight;
};

typedef VECTOR(struct stack_count) stack_count_list;

/* Finds the stack counts of a list while that grows. Zeroed, it is empty. */
struct count_index {
	VECTOR(uint32_t) firsts; /* of each node, plus 1. Most nodes have no second. */
	struct index others;
};

/*
 * Adds the weight to that of the same node and location, or else a new stack count. Returns its
 * number.
 */
static inline uint32_t stack_counts_add(stack_count_list *counts, struct count_index *index,
					struct stack_count count)
{
	if (count.node >= index->firsts.count)
		vector_extend(&index->firsts, (size_t)count.node + 1024);
	uint32_t *first = &index->firsts.items[count.node], number = *first - 1;

	if (!*first) {
		vector_push(counts, count);
		return (*first = (uint32_t)counts->count) - 1;
	}
	struct hash_cursor cursor = hash_cursor_of(hash_pair(count.node, count.own));

	while (counts->items[number].own != count.own || counts->items[number].node != count.node) {
		if (!index_next(&index->others, &cursor, &number)) {
			index_add(&index->others, &cursor, counts->count);
			vector_push(counts, count);
			return (uint32_t)counts->count - 1;
		}
	}
	weight_add(&counts->items[number].weight, count.weight);
	return number;
}

static inline void count_index_free(struct count_index *index)
{
	vector_free(&index->firsts);
	index_free(&index->others);
}
