#include "analysis/diff/significance.h"

#include <math.h>

#include "base/macros.h"
#include "format/wall.h"

#define BISECTIONS 50

uint32_t sample_magnitude(const struct event *event, const struct sample *sample)
{
	/* A sample without a state may be a wait. */
	if (event_is_wall(event) && (!sample->raw_size || sample_state(sample) != STATE_RUNNING))
		return MAGNITUDE_OF_WAITS;
	return period_magnitude(sample->period);
}

double wait_sampling_period(const struct header *header, const struct sample_key *key)
{
	const struct event *event = header->events.items[key->event];
	double rate = (double)event->attr.sample_period;

	if (event_is_off_cpu(event))
		return NS_PER_MS;
	if (key->magnitude != MAGNITUDE_OF_WAITS || rate == 0)
		return 0;
	return event->attr.freq ? NS_PER_SECOND / rate : rate;
}

double weight_variance(const struct header *header, const struct sample_key *key,
		       struct weight weight)
{
	double sum = (double)weight.period, timed_period = wait_sampling_period(header, key);

	return sum * (timed_period > 0 ? timed_period : sum / (double)MAX_OF(weight.samples, 1));
}

void measurement_add(struct measurement *measurement, double value, double sampling_variance)
{
	running_stats_add(&measurement->runs, value);
	measurement->sampling_variances += sampling_variance;
}

/* The share within t = sqrt(freedom) * tan(angle): Abramowitz and Stegun, 26.7.3 and 26.7.4. */
static double student_share(double angle, unsigned freedom)
{
	double term = freedom % 2 ? cos(angle) : 1, sum = 0;

	for (unsigned power = freedom % 2; power + 2 <= freedom; power += 2) {
		sum += term;
		term *= cos(angle) * cos(angle) * (power + 1) / (power + 2);
	}
	return freedom % 2 ? (angle + sin(angle) * sum) * M_2_PI : sin(angle) * sum;
}

double student_quantile(double risk, unsigned freedom)
{
	double low = 0, high = M_PI_2;

	for (int i = 0; i < BISECTIONS; i++)
		*(student_share((low + high) / 2, freedom) < 1 - risk ? &low : &high) =
			(low + high) / 2;
	return sqrt(freedom) * tan(low);
}

/* Adds the variance of a mean, and its term in Welch's degrees of freedom. */
static void variance_add(const struct measurement *measurement, double *variance, double *doubt)
{
	double count = measurement->runs.count;
	double sampling = measurement->sampling_variances / (count * count);
	double error = count > 1 ? running_stats_error(&measurement->runs) : 0;
	/* Sampling's part is known. Only what the runs scatter beyond it is an estimate. */
	double excess = MAX_OF(error * error - sampling, 0);

	*variance += sampling + excess;
	*doubt += count > 1 ? excess * excess / (count - 1) : 0;
}

double significance_margin(struct confidence *confidence, const struct measurement *old,
			   const struct measurement *new)
{
	double variance = 0, doubt = 0;

	variance_add(old, &variance, &doubt);
	variance_add(new, &variance, &doubt);
	double estimate = doubt > 0 ? variance * variance / doubt : FREEDOM_LIMIT;
	unsigned freedom = (unsigned)fmin(fmax(estimate, 1), FREEDOM_LIMIT);
	double *quantile = &confidence->quantiles[freedom];

	if (*quantile == 0)
		*quantile = student_quantile(confidence->risk, freedom);
	return *quantile * sqrt(variance);
}
