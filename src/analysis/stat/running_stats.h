/* The running mean of several measurements. */
#pragma once

struct spread {
	unsigned count;
	double mean, squares;
};

void spread_add(struct spread *spread, double value);
/* The standard error of the mean, and that as a percentage of the mean. */
double spread_error(const struct spread *spread);
double spread_percent(const struct spread *spread);
