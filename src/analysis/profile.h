/*
 * A recording summed up: each distinct stack once, with its weight. Workers count stacks of frames;
 * at the end each frame is named once, and the stacks are joined by their places.
 *
 * The numbers that stand for origins and places depend on threads, so order output by content.
 */
#pragma once

#include "analysis/filter.h"
#include "analysis/places.h"
#include "analysis/tallies.h"

/* What tells samples apart, beyond their events and stacks. */
enum origin_part {
	ORIGIN_COMM = 1 << 0,
	ORIGIN_PID = 1 << 1,
	ORIGIN_TID = 1 << 2,
	ORIGIN_CPU = 1 << 3,
	ORIGIN_TRACE = 1 << 4,
};

/* The parts that were not asked for are zero. */
struct origin {
	uint32_t event, pid, tid, cpu;
	const char *comm;
	const char *trace; /* a tracepoint's fields, printable */
};

int origin_compare(const struct origin *a, const struct origin *b);

/* The key of a profile's tally. The stack goes on to its end, from the leaf to the root. */
enum {
	KEY_ORIGIN,
	KEY_OWN, /* the place in which the samples fell */
	KEY_STACK,
};

struct profile_options {
	unsigned origin_parts;
	struct place_detail detail;
	bool stacks;
	size_t max_stack;
	const struct filter *filter;
	struct warnings *warnings;
};

struct profile {
	struct tallies tallies;
	VECTOR(struct origin) origins;
	struct places places;
	/* For each event: all that the filter covers, and what also passes it. */
	VECTOR(struct event_weights { struct weight covered, passed; }) events;

	struct profile_options options;
	struct trace_text *trace_text;
	struct strings texts, origin_keys;
};

struct profile *profile_new(const struct profile_options *options, const struct header *header);
void profile_free(struct profile *profile);

struct sink profile_sink(struct profile *profile);
/* Call one of these after the replay, which must outlive the profile. */
void profile_finish(struct profile *profile, const struct replay *replay, unsigned workers);
void profile_abandon(const struct replay *replay);
