/* Sums of samples, by keys that are arrays of small numbers. Zeroed, it is empty. */
#pragma once

#include "base/hash.h"

struct weight {
	uint64_t samples, period;
};

static inline void weight_add(struct weight *sum, struct weight more)
{
	sum->samples += more.samples;
	sum->period += more.period;
}

struct tally {
	const uint32_t *key;
	size_t length;
	struct weight weight;
};

struct tallies {
	VECTOR(struct tally) all;
	struct index index;
	struct arena keys;
};

/* Finds the key's tally, or adds one with a copy of the key. It is valid until the next call. */
static inline struct tally *tallies_get(struct tallies *tallies, const uint32_t *key, size_t length)
{
	size_t size = length * sizeof(*key);
	struct probe probe = probe_of(hash_bytes(key, size, 0));

	for (uint32_t entry; index_next(&tallies->index, &probe, &entry);) {
		struct tally *tally = &tallies->all.items[entry];

		if (tally->length == length && !memcmp(tally->key, key, size))
			return tally;
	}
	index_add(&tallies->index, &probe, tallies->all.count);
	vector_push(&tallies->all, (struct tally){ arena_copy(&tallies->keys, key, size), length });
	return vector_last(&tallies->all);
}

static inline void tallies_free(struct tallies *tallies)
{
	vector_free(&tallies->all);
	index_free(&tallies->index);
	arena_free(&tallies->keys);
}
