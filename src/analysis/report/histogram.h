/* The rows of a report: a profile's weights by sample key and by some parts of a location. */
#pragma once

#include "analysis/profile/profile.h"

enum location_part {
	LOCATION_MODULE = 1 << 0,
	LOCATION_FUNCTION = 1 << 1,
	LOCATION_FILE = 1 << 2,
	LOCATION_LINE = 1 << 3,
	/* The function's size. Without LOCATION_FUNCTION, it is the `offset`, and `mode` is 0. */
	LOCATION_SIZE = 1 << 4,
	LOCATION_PATH = 1 << 5, /* modules of one name stay apart */
};

/* Leaves only some parts. */
struct location location_reduce(struct location location, unsigned parts);

struct row {
	uint32_t key; /* in the profile */
	uint32_t location; /* in the histogram */
	struct weight own; /* of the samples that fell in it */
	struct weight total; /* with `children`, of those whose stacks hold it; otherwise `own` */
	uint16_t depth; /* the least number of callers that it had */
	uint16_t height; /* in a hierarchy, how many levels lie below it; it then has no contents */
	/* In `contents`: the stack counts that fell in it, and then its nodes. */
	uint32_t start, stack_count, size;
	uint32_t next_member; /* in `members`, plus 1 */
	uint32_t extra; /* in `extras`, plus 1 */
};

/* The sums that few reports show. */
struct row_extra {
	uint64_t own_other, total_other; /* see `latency` in struct profile_options */
	uint64_t weights[SAMPLE_WEIGHT_COUNT]; /* of the samples that fell in it */
	/* The parts of `own.period` and of `own_other`, by the CPU's mode. */
	uint64_t periods[PERF_RECORD_MISC_GUEST_USER + 1], others[PERF_RECORD_MISC_GUEST_USER + 1];
};

/* Start with the first six fields set. */
struct histogram {
	const struct profile *profile;
	unsigned location_parts;
	bool children;
	bool callers_first; /* call trees will grow from the roots of stacks, not their leaves */
	bool has_extras;
	const char *function_part; /* only rows whose functions' names hold it are kept; or NULL */

	VECTOR(struct row) rows; /* by event, and then the heaviest first */
	struct row *ranked; /* see histogram_rank() */
	/* In a group's table, a row has the first event's weights, and leads to the others'. */
	VECTOR(struct row) members;
	VECTOR(struct row_extra) extras;
	bool is_arranged; /* its rows are in another order than ranking would give */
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

const struct row_extra *histogram_extra(const struct histogram *histogram, const struct row *row);
/* Adds the weights of a row, and of its members, to one that is not among the histogram's yet. */
void histogram_add_row(struct histogram *histogram, struct row *sum, const struct row *row);

void histogram_build(struct histogram *histogram);
/* Its steps. Other threads may read the unsorted rows while their copy is ranked. */
void histogram_count(struct histogram *histogram);
void histogram_rank(struct histogram *histogram);
void histogram_settle(struct histogram *histogram);
void histogram_free(struct histogram *histogram);
