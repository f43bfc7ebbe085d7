/* The rows of a report: a profile's weights by origin and by some parts of a place. */
#pragma once

#include "analysis/profile.h"

enum place_part {
	PLACE_MODULE = 1 << 0,
	PLACE_FUNCTION = 1 << 1,
	PLACE_FILE = 1 << 2,
	PLACE_LINE = 1 << 3,
};

/* Where a row is in a tally's key: at KEY_OWN, or else where a walk along its stack first meets it.
 */
struct mention {
	uint32_t tally, position;
};

struct row {
	uint32_t origin; /* in the profile */
	uint32_t place; /* in the histogram */
	struct weight own; /* of the samples that fell in it */
	struct weight total; /* with `children`, of those whose stacks hold it; otherwise `own` */
	uint32_t depth; /* the least number of callers that it had */
	uint32_t last_tally; /* plus 1: a recursive function counts once for each stack */
	struct mention *mentions; /* see histogram_gather() */
	uint32_t tally_count;
};

/* Start with the first four fields set. */
struct histogram {
	const struct profile *profile;
	unsigned place_parts;
	bool children;
	bool callers_first; /* stacks are walked from their roots, not from their leaves */

	VECTOR(struct row) rows; /* by event, and then the heaviest first */
	struct places places; /* with only the chosen parts */
	uint32_t *place_numbers; /* for each of the profile's places, the histogram's */
	struct arena lists;
};

void histogram_build(struct histogram *histogram);
void histogram_free(struct histogram *histogram);

/* For each row that `is_wanted`, lists the profile's tallies that make up its total. */
void histogram_gather(struct histogram *histogram,
		      bool (*is_wanted)(const void *context, const struct row *row),
		      const void *context);
