/*
 * What a server says about a fleet's samples, and the profile that comes of it. The replies are
 * untrusted: each function that takes one returns false if it is malformed or not whole.
 * fleet/query.c has the queries.
 */
#pragma once

#include "analysis/profile/profile_merge.h"
#include "analysis/quality.h"

/* Start zeroed. */
struct answer {
	/* From the recordings. */
	struct header header;
	struct strings event_names;
	VECTOR(uint32_t) events; /* the header's, for each of those names */
	struct quality quality;
	uint64_t damaged; /* how many of them were damaged or cut short */
	uint32_t first_start, last_start, last_finish;

	/* From the sums. */
	uint64_t samples; /* also those outside the chosen time */
	unsigned shift; /* a slice is a second shifted by this */
	VECTOR(struct answer_sum {
		uint32_t stack, slice;
		struct weight weight;
	}) sums;
	/*
	 * The ids that are wanted, each with its position in `stacks` or `locations` as an entry.
	 */
	struct map stack_ids, location_ids;

	VECTOR(struct answer_stack {
		const char *comm; /* NULL until it is known */
		uint32_t event, state, own, depth;
		size_t start; /* in `calls`, where the leaf comes first */
	}) stacks;
	VECTOR(uint32_t) calls;
	VECTOR(struct location_name) locations;
	struct strings texts;
};

void answer_free(struct answer *answer);

/* Take these in this order. The first two may be taken anew; the header only ever gains events. */
bool answer_take_recordings(struct answer *answer, struct text reply, struct warnings *warnings);
bool answer_take_sums(struct answer *answer, struct text reply);
/* These count the ids that the reply lacks. */
bool answer_take_stacks(struct answer *answer, struct text reply, size_t *missing);
bool answer_take_locations(struct answer *answer, struct text reply, size_t *missing);

/* When nothing is missing: takes runtimes' own native frames out of stacks with a language's. */
void answer_fold(struct answer *answer);

/* When nothing is missing: finishes a new merge, and counts the frames into `quality`. */
struct profile *answer_join(const struct answer *answer, const struct profile_options *options,
			    struct profile_merge *merge, struct quality *quality);
