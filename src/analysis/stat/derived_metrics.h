/* What `stat` derives from counts: ratios such as instructions per cycle, and metrics. */
#pragma once

#include "analysis/stat/counter_table.h"
#include "pmu/metrics/metrics.h"

struct derived_metric {
	size_t series; /* the event that it is shown beside */
	const char *title; /* unique, for a column of its own */
	const char *unit; /* what follows the number */
	const char *name; /* perf 7's for a ratio, or NULL. A rate's starts with its unit. */
	int decimals;
	bool is_percentage; /* so "%" comes before the unit */
	bool is_rate; /* so K, M or G may */

	const struct metric_use *use; /* or else it is factor * series / base */
	double factor;
	size_t base; /* SIZE_MAX for the time that counting lasted */
};

/* Zeroed, it is empty. */
struct derived_metrics {
	VECTOR(struct derived_metric) all; /* in the order of their series */
	const struct counter_table *table;
	struct metric_plan *plan;
	struct arena arena;
};

/* Borrows the table, which has been attached, and the plan, which is finished. */
void derived_metrics_choose(struct derived_metrics *derived, const struct counter_table *table,
			    struct metric_plan *plan);
struct metric_result derived_metric_compute(const struct derived_metrics *derived,
					    const struct derived_metric *metric,
					    const struct counter_row *row);
void derived_metrics_free(struct derived_metrics *derived);
