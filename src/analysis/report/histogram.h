/* The rows of a report: a profile's weights by sample key and by some parts of a location. */
#pragma once

#include "analysis/profile/profile.h"

enum location_part {
	LOCATION_MODULE = 1 << 0,
	LOCATION_FUNCTION = 1 << 1,
	LOCATION_FILE = 1 << 2,
	LOCATION_LINE = 1 << 3,
};

/* Leaves only some parts. */
struct location location_reduce(struct location location, unsigned parts);

struct row {
	uint32_t key; /* in the profile */
	uint32_t location; /* in the histogram */
	struct weight own; /* of the samples that fell in it */
	struct weight total; /* with `children`, of those whose stacks hold it; otherwise `own` */
	uint32_t depth; /* the least number of callers that it had */
	/* In `contents`: the stack counts that fell in it, and then its nodes. */
	uint32_t start, stack_count, size;
	uint32_t next_member; /* in `members`, plus 1 */
};

/* Start with the first four fields set. */
struct histogram {
	const struct profile *profile;
	unsigned location_parts;
	bool children;
	bool callers_first; /* call trees will grow from the roots of stacks, not their leaves */

	VECTOR(struct row) rows; /* by event, and then the heaviest first */
	struct row *ranked; /* see histogram_rank() */
	/* In a group's table, a row has the first event's weights, and leads to the others'. */
	VECTOR(struct row) members;
	struct locations locations; /* with only the chosen parts */
	uint32_t *location_numbers; /* for each of the profile's locations, the histogram's */

	/* Rows have nodes only with `children`; with `callers_first`, only the outermost. */
	uint32_t *contents;
	/* Otherwise, by node: the stacks that hold its row there last, and fell in another. */
	struct weight *innermost;
};

/* The row itself for member 0, and a row without weight for one that has no samples there. */
const struct row *histogram_member(const struct histogram *histogram, const struct row *row,
				   uint32_t member);

void histogram_build(struct histogram *histogram);
/* Its steps. Other threads may read the unsorted rows while their copy is ranked. */
void histogram_count(struct histogram *histogram);
void histogram_rank(struct histogram *histogram);
void histogram_settle(struct histogram *histogram);
void histogram_free(struct histogram *histogram);
