/*
 * When a profile's samples fell. Up to TIMELINE_SAMPLE_LIMIT samples, each keeps its own time.
 * Beyond that, time is cut into slices of a power of two nanoseconds, the narrowest of which the
 * recording needs no more than TIMELINE_SLICE_LIMIT. Its length need not be known: the slices widen
 * as it goes on. Zeroed, a timeline is empty.
 */
#pragma once

#include "analysis/profile/profile.h"

#define TIMELINE_SAMPLE_LIMIT 300000
#define TIMELINE_SLICE_LIMIT 256
/* For samples without a time, and for those that perf puts at the end of time. */
#define TIME_UNKNOWN UINT64_MAX

struct timeline {
	/* Samples of one stack count in one slice. Those may be spread over several moments. */
	VECTOR(struct moment {
		uint64_t time; /* of any of them */
		uint32_t count_id;
		/* See sample_is_span(). Slices each get their part of it, and the last its sample.
		 */
		bool is_span;
		struct weight weight;
	}) moments;
	uint64_t first, last; /* 0 while no time is known */
	bool is_exact; /* set it first: there are never slices, and no moment is a span */
	bool is_sliced; /* may be set first */
	unsigned shift; /* a time's slice is `time >> shift` */
	uint64_t tick; /* the unit of its times in nanoseconds, or 0 for 1 */
	VECTOR(size_t) latest; /* each stack count's last moment, plus 1 */
};

void timeline_add(struct timeline *timeline, struct moment moment);
/*
 * `counts` gives the number that each of the part's stack counts has in the whole, or INDEX_NONE.
 */
void timeline_merge(struct timeline *whole, const struct timeline *part, const uint32_t *counts);
/* The same for another recording's. An exact one that starts too early is moved to the end. */
void timeline_append(struct timeline *whole, const struct timeline *part, const uint32_t *counts);
void timeline_free(struct timeline *timeline);
