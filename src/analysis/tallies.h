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
	uint32_t length, hash;
	struct weight weight;
};

struct tallies {
	VECTOR(struct tally) all;
	struct index index;
	struct arena keys;
};

/* Finds the key's tally, or adds one with a copy of the key. It is valid until the next call. */
struct tally *tallies_get(struct tallies *tallies, const uint32_t *key, size_t length);
/* Adds everything in `other`, which is left empty. */
void tallies_absorb(struct tallies *tallies, struct tallies *other);
void tallies_free(struct tallies *tallies);
