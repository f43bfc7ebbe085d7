/* How far a difference between measurements can be trusted. docs/diff.md gives the method. */
#pragma once

#include "analysis/profile.h"
#include "analysis/spread.h"

/*
 * A wait is timed, so its one sample says nothing of its error. It is taken to scatter like as much
 * running time, in samples of this many nanoseconds. 0 for an event whose samples can be counted.
 */
double noise_timed_period(const struct event *event);
/* Counts scatter as Poisson's law says. A weight without samples has no variance. */
double noise_variance(struct weight weight, double timed_period);

/* One quantity, measured in one run or more. Start zeroed. */
struct measurement {
	struct spread runs;
	double sampling_variances; /* their sum */
};

void measurement_add(struct measurement *measurement, double value, double sampling_variance);

/* Beyond this many degrees of freedom, Student's distribution is taken not to change. */
#define FREEDOM_LIMIT 1000

/* Start with only `risk` set: the chance that a true difference lies outside its margin. */
struct confidence {
	double risk;
	double quantiles[FREEDOM_LIMIT + 1]; /* 0 until needed */
};

/* The margin of the difference between their means. */
double noise_margin(struct confidence *confidence, const struct measurement *old,
		    const struct measurement *new);
/* The t within which, on both sides, all but `risk` of Student's distribution lies. */
double student_quantile(double risk, unsigned freedom);
