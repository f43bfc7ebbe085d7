/*
 * The rows of a profile, compared between sides: a baseline and one or more others, each of one or
 * more runs. The profile is a merged one that has an event for each run of each compared event, and
 * KEY_MAGNITUDE.
 */
#pragma once

#include "analysis/report/histogram.h"

/* Rows below this share of both totals do not widen the margins, and by default fail no gate. */
#define SHARE_OF_NOTE 0.01

struct run_layout {
	size_t side_count, run_count;
	const uint32_t *sides; /* of each run, in rising order; 0 is the baseline */
};

static inline uint32_t run_event(const struct run_layout *layout, size_t event, size_t run)
{
	return (uint32_t)(event * layout->run_count + run);
}

/* A side's mean over its runs, and the margin of its difference from the baseline's. */
struct estimate {
	double value, margin;
};

struct standing {
	struct estimate weight, share;
	uint64_t samples; /* in all its runs */
};

struct compared_row {
	struct sample_key key;
	const struct location *location; /* NULL for the total */
	struct standing *sides;
};

/* Start with the first five fields set. */
struct comparison {
	const struct histogram *histogram;
	const struct run_layout *layout;
	uint32_t event;
	bool is_relative; /* shares are of what passed the filters */
	const double *factors; /* for COMPUTE_WEIGHTED: the baseline's, and the other sides' */

	struct compared_row total; /* of what passed the filters */
	VECTOR(struct compared_row) rows;
	double *typical_periods; /* of each run: the mean period, with each weighted by itself */
	struct arena arena;
};

/* As the baseline's first run has it. */
static inline const struct event *comparison_event(const struct comparison *comparison)
{
	return comparison->histogram->profile->header->events
		.items[run_event(comparison->layout, comparison->event, 0)];
}

void comparison_build(struct comparison *comparison);
void comparison_free(struct comparison *comparison);

enum computation {
	COMPUTE_DELTA_ABS = 1,
	COMPUTE_DELTA,
	COMPUTE_RATIO,
	COMPUTE_WEIGHTED,
	COMPUTE_ABSOLUTE,
};

/* What a computation compares: shares or weights. */
static inline struct estimate standing_estimate(const struct standing *standing,
						enum computation computation)
{
	return computation <= COMPUTE_DELTA ? standing->share : standing->weight;
}

static inline double row_weighted_difference(const struct compared_row *row, size_t side,
					     const double *factors)
{
	return row->sides[side].weight.value * factors[1] - row->sides->weight.value * factors[0];
}

bool row_is_noise(const struct compared_row *row, size_t side, enum computation computation);
/*
 * By the change of a side, the largest first; or for side 0, by the baseline's weight. As in perf,
 * the rows that the side lacks may come last.
 */
void comparison_sort(struct comparison *comparison, size_t side, enum computation computation,
		     bool puts_vanished_last);
