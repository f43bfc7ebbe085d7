/* What `stat` derives from counts: ratios such as instructions per cycle, and metrics. */
#pragma once

#include "analysis/stat/counter_table.h"
#include "pmu/metrics/metrics.h"

struct figure {
	size_t series; /* the event that it is shown beside */
	const char *title; /* unique, for a column of its own */
	const char *unit; /* what follows the number */
	int decimals;
	bool is_percentage; /* so "%" comes before the unit */
	bool is_rate; /* so K, M or G may */

	const struct metric_use *use; /* or else it is factor * series / base */
	double factor;
	size_t base; /* SIZE_MAX for the time that counting lasted */
};

/* Zeroed, it is empty. */
struct figures {
	VECTOR(struct figure) all; /* in the order of their series */
	const struct tally *tally;
	struct metric_plan *plan;
	struct arena arena;
};

/* Borrows the tally, which has been attached, and the plan, which is finished. */
void figures_choose(struct figures *figures, const struct tally *tally, struct metric_plan *plan);
struct metric_result figure_compute(const struct figures *figures, const struct figure *figure,
				    const struct tally_row *row);
void figures_free(struct figures *figures);
