#include "analysis/stat/running_stats.h"

#include <math.h>

void spread_add(struct spread *spread, double value)
{
	double distance = value - spread->mean;

	spread->mean += distance / ++spread->count;
	spread->squares += distance * (value - spread->mean);
}

double spread_error(const struct spread *spread)
{
	return spread->count > 1 ? sqrt(spread->squares / (spread->count - 1) / spread->count) : 0;
}

double spread_percent(const struct spread *spread)
{
	return spread->mean > 0 ? 100 * spread_error(spread) / spread->mean : 0;
}
