/* The tables of `sched stats`. With `explains`, rows have descriptions in the place of names. */
#pragma once

#include "analysis/events/schedstat.h"

void schedstat_report_format(const struct schedstat_gains *gains, bool explains,
			     struct buffer *out);
/* Compares the means of two measurements, which must be of one version. */
void schedstat_diff_format(const struct schedstat_gains *first,
			   const struct schedstat_gains *second, bool explains, struct buffer *out);
