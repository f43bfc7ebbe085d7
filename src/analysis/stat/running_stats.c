#include "analysis/stat/running_stats.h"

#include <math.h>

void running_stats_add(struct running_stats *stats, double value)
{
	double distance = value - stats->mean;

	stats->mean += distance / ++stats->count;
	stats->squares += distance * (value - stats->mean);
}

double running_stats_error(const struct running_stats *stats)
{
	return stats->count > 1 ? sqrt(stats->squares / (stats->count - 1) / stats->count) : 0;
}

double running_stats_percent(const struct running_stats *stats)
{
	return stats->mean > 0 ? 100 * running_stats_error(stats) / stats->mean : 0;
}
