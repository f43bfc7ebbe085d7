/* What each worker gathers for a profile. analysis/profile/shard_reduce.c joins the shares. */
#pragma once

#include "analysis/profile/timeline.h"

struct latest_name {
	uint64_t time;
	const char *comm;
};

/* Takes a branch that has been seen before straight to its tally. */
struct known_branch {
	uint32_t sample_origin, from, to, flags; /* the key */
	uint32_t tally;
	uint64_t count; /* not yet in the tally */
};

/* A worker's part of the profile. Its labels are its own origins, and frames instead of places. */
struct share {
	struct pairs nodes; /* (parent, label) */
	tally_list tallies;
	struct tally_index tally_index;
	struct timeline timeline;
	struct strings origins; /* the bytes of each */
	VECTOR(struct latest_name) names; /* of each origin */
	struct strings traces, facts;
	struct buffer trace;
	VECTOR(struct event_weights) events;
	VECTOR(struct known_branch) branches;
	struct index branch_index;
	VECTOR(struct branch_lookup {
		struct known_branch key;
		struct probe probe;
	}) lookups;
	struct blocks blocks;

	/* The last sample's path from its origin on. The next one seldom differs by much. */
	struct origin origin;
	size_t depth, known_depth; /* the nodes beyond the latter are still to be found */
	/* That sample is counted when the next comes. By then its nodes have reached the cache. */
	struct visit {
		struct weight weight;
		uint64_t time;
		uint32_t own;
		bool is_timed, waits;
	} visit;
	struct step {
		const struct frame *frame;
		uint64_t hash;
		uint32_t label, node;
	} path[1 + STACK_DEPTH_LIMIT + 1];
};

/* Samples of one time could come in any order, so then the names decide. */
static inline bool name_is_later(struct latest_name a, struct latest_name b)
{
	return a.time > b.time || (a.time == b.time && string_compare(a.comm, b.comm) > 0);
}

static inline void latest_name_offer(struct latest_name *latest, struct latest_name other)
{
	if (name_is_later(other, *latest))
		*latest = other;
}

/* A sink's `take_sample`, whose context is the profile. The share is the worker's `state`. */
void share_take_sample(void *context, struct worker *worker, const struct item *item,
		       const struct sample *sample);
/* Its `wants_stack`. */
bool share_wants_stack(void *context, struct worker *worker, const struct item *item,
		       const struct sample *sample);
/* After the last sample: completes its tallies, and frees what only adding needs. */
void share_close(struct share *share);
void share_free(struct worker *worker);
