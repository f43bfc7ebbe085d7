/*
 * A recording summed up: each distinct stack once, with its weight. Workers count stacks of frames;
 * at the end each frame is named once, and the stacks are joined by their locations.
 *
 * The numbers that stand for sample keys, locations and nodes depend on threads, so order output by
 * content.
 */
#pragma once

#include "analysis/profile/blocks.h"
#include "analysis/profile/dimensions.h"
#include "analysis/profile/filter.h"
#include "analysis/profile/groups.h"
#include "analysis/profile/weight.h"
#include "analysis/stack_patterns.h"
#include "base/containers/pairs.h"

/* What tells samples apart, beyond their events and stacks. */
enum key_part {
	KEY_COMM = 1 << 0,
	KEY_PID = 1 << 1,
	KEY_TID = 1 << 2,
	KEY_CPU = 1 << 3,
	KEY_TRACE = 1 << 4,
	KEY_STATE = 1 << 15,
	KEY_MAGNITUDE = 1 << 16,
	KEY_CORE = 1 << 17,
};

/* What samples are summed by, beside their stacks. The parts that were not asked for are zero. */
struct sample_key {
	uint32_t event, pid, tid, cpu;
	const char *comm; /* without KEY_COMM, that of its latest sample */
	uint64_t named_at;
	const char *trace; /* a tracepoint's fields, printable */
	uint32_t state; /* enum thread_state */
	uint32_t magnitude; /* of the samples' periods; see analysis/diff/significance.h */
	const struct dimensions *dimensions; /* NULL if none were chosen */
	uint32_t member; /* `event` is that of its table; it counts for the one so much later */
	uint32_t core; /* the event that took the samples, where `groups` merges kinds of core */
};

int sample_key_compare(const struct sample_key *a, const struct sample_key *b);

/* Numbers distinct keys from 0, by their bytes. */
static inline uint32_t sample_key_number(struct strings *keys, const struct sample_key *key)
{
	return strings_add(keys, (struct text){ (const char *)key, sizeof(*key) });
}

/*
 * Stacks form a tree. Node 0 is its root, whose children stand for sample keys. Below those, each
 * node is a location that its parent called. A parent comes before its children, and 0 ends a list.
 */
struct node {
	uint32_t label; /* the key or the location */
	uint32_t parent, first_child, next_sibling;
	struct weight weight; /* of all the stacks that reach it */
};

/* Adds a node and its weight to its parent. Go from the last node up. */
static inline void node_link(struct node *nodes, uint32_t number)
{
	struct node *parent = &nodes[nodes[number].parent];

	nodes[number].next_sibling = parent->first_child;
	parent->first_child = number;
	weight_add(&parent->weight, nodes[number].weight);
}

struct profile_options {
	unsigned key_parts;
	struct location_detail detail;
	bool stacks;
	bool timeline;
	bool exact_times; /* the timeline keeps each sample */
	uint64_t dimensions;
	enum {
		WEIGH_PERIODS,
		WEIGH_LATENCIES, /* a sample's weight stands for its period */
		WEIGH_BRANCHES, /* each counts as a sample of period 1 that fell on its target */
	} weighing;
	/*
	 * A sample's latency is its period divided by its parallelism. With it, a profile has two
	 * sums: its weights hold one, and its `others` the other.
	 */
	enum latency_use {
		LATENCY_UNUSED,
		LATENCY_AS_OTHER,
		LATENCY_AS_WEIGHT,
	} latency;
	bool sums_weights; /* its `others` have the sums of the weights that samples carry */
	uint64_t time_quantum; /* for DIMENSION_TIME */
	/* For --parent and --ignore-callees. Each may be NULL, and needs `stacks`. */
	const struct function_pattern *parent, *ignores_callees;
	bool takes_outermost_parent;
	bool needs_parent; /* a sample without one does not pass */
	bool has_raw_traces; /* for KEY_TRACE: no print format is used */
	bool history; /* stacks are those of replay/unwind/history.h */
	bool hides_unnamed; /* code without a symbol counts in no total */
	const struct groups *groups; /* may be NULL */
	bool blocks; /* also sums up the basic blocks between branches */
	bool merges_blocks; /* where `groups` merges kinds of core, though their counters may differ
			     */
	size_t max_stack;
	const struct filter *filter; /* for a profile of sums, which no replay filters */
	struct warnings *warnings;
} DESIGNATED;

struct profile {
	VECTOR(struct node) nodes;
	stack_count_list counts;
	VECTOR(struct other_sums)
	others; /* of each stack count; see `latency` and `sums_weights` */
	VECTOR(struct sample_key) keys;
	struct locations locations;
	/* See analysis/profile/timeline.h; empty unless it was asked for. */
	struct timeline *timeline;
	struct blocks blocks;
	/* For each event: all that the filter covers, and what also passes it. */
	VECTOR(struct event_weights {
		struct weight covered, passed;
		uint64_t other_covered, other_passed;
	}) events;

	bool is_merged; /* its locations are only names; see analysis/profile/profile_merge.h */

	struct profile_options options;
	const struct header *header;
	struct trace_text *trace_text;
	struct cursor cpu_places; /* for DIMENSION_SOCKET */
	struct strings texts, key_numbers;
};

struct profile *profile_new(const struct profile_options *options, const struct header *header);
void profile_free(struct profile *profile);

struct sink profile_sink(struct profile *profile);
/* Call after the replay, which must outlive the profile. */
void profile_finish(struct profile *profile, const struct replay *replay, unsigned threads);

/* The event of which the most samples passed the filters; of equals, the first. */
uint32_t profile_busiest_event(const struct profile *profile);

/* For those that fill a profile. */

static inline void profile_add_other(struct profile *profile, uint32_t count,
				     const struct other_sums *other)
{
	vector_extend(&profile->others, (size_t)count + 1);
	other_sums_add(&profile->others.items[count], other);
}

/* Finds or adds a key, and offers it the name of a sample, which is borrowed. */
uint32_t profile_add_key(struct profile *profile, struct sample_key key, const char *comm,
			 uint64_t named_at);
/*
 * Makes the nodes from their (parent, label) pairs and the stack counts, and settles threads'
 * names.
 */
void profile_link(struct profile *profile, const struct pair *pairs, size_t count);
