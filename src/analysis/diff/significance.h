/* How far a difference between measurements can be trusted. docs/diff.md gives the method. */
#pragma once

#include "analysis/profile/profile.h"
#include "analysis/stat/running_stats.h"

/*
 * Samples come as Poisson's law says, so the variance of their sum is the sum of their periods'
 * squares. A profile keeps only sums. With KEY_MAGNITUDE, those are of periods within a factor
 * of 1.5, and their mean gives that variance to within 4%.
 */
static inline uint32_t period_magnitude(uint64_t period)
{
	unsigned bits = 63 - (unsigned)__builtin_clzll(period | 2);

	return 2 * bits + (period >> (bits - 1) & 1);
}

static inline uint32_t weight_magnitude(struct weight weight)
{
	return period_magnitude(weight.period / MAX_OF(weight.samples, 1));
}

/* No period has this magnitude. */
#define MAGNITUDE_OF_WAITS 1

uint32_t sample_magnitude(const struct event *event, const struct sample *sample);

/*
 * A wait is timed, so its one sample says nothing of its error. It is taken to scatter like as much
 * running time, in samples of this many nanoseconds. 0 for a key whose samples can be counted.
 */
double wait_sampling_period(const struct header *header, const struct sample_key *key);
/* Of some samples of a key. A weight without samples has no variance. */
double weight_variance(const struct header *header, const struct sample_key *key,
		       struct weight weight);

/* One quantity, measured in one run or more. Start zeroed. */
struct measurement {
	struct running_stats runs;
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
double significance_margin(struct confidence *confidence, const struct measurement *old,
			   const struct measurement *new);
/* The t within which, on both sides, all but `risk` of Student's distribution lies. */
double student_quantile(double risk, unsigned freedom);
