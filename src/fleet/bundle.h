/* A recording as the rows of fleet/tables.h: each distinct stack's weight in each second. */
#pragma once

#include "analysis/profile/profile.h"
#include "analysis/quality.h"

/* The rows of perch_places or perch_stacks are known by a hash of their other columns. */
struct bundle_location {
	uint64_t id;
	size_t start, length; /* of its columns, in `place_columns` */
};

/* Start zeroed. */
struct bundle {
	struct profile *profile;
	struct sink profile_sink;
	uint64_t digest[2]; /* of the host's name and the samples, in any order */
	uint32_t start, duration; /* the first sample's second, and the last one's after that */
	uint64_t samples;
	VECTOR(struct bundle_row {
		uint64_t stack;
		uint32_t elapsed, count_id;
		struct weight weight;
	}) rows; /* by stack and time */
	VECTOR(struct bundle_location) locations; /* for each of the profile's */
	struct buffer place_columns;
	struct strings event_names; /* distinct, for each event */

	bool has_clock;
	uint64_t clock_offset; /* from a sample's time to the time of day */
	struct digest_lane *lanes; /* for each worker */
	unsigned workers;
};

/* Returns the sink for a replay on `workers` threads, which fills `profile`. */
struct sink bundle_begin(struct bundle *bundle, const struct header *header, unsigned workers,
			 size_t max_stack);
/*
 * After profile_finish(). A recording that does not tell the time of day is taken to end at the
 * second `end`.
 */
MUST_USE struct error *bundle_finish(struct bundle *bundle, int64_t end);
void bundle_free(struct bundle *bundle);

/* Adds the columns of perch_stacks that follow the id. */
void bundle_add_stack(const struct bundle *bundle, uint32_t count_id, struct buffer *out);
/* Adds the contents of the column `events` of perch_recordings. */
void bundle_add_events(const struct bundle *bundle, struct buffer *out);
