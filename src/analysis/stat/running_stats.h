/* The running mean of several measurements. */
#pragma once

struct running_stats {
	unsigned count;
	double mean, squares;
};

void running_stats_add(struct running_stats *stats, double value);
/* The standard error of the mean, and that as a percentage of the mean. */
double running_stats_error(const struct running_stats *stats);
double running_stats_percent(const struct running_stats *stats);
