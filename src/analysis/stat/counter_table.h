/* Reads counters into a table: a row for each CPU, core or thread, and a column for each event. */
#pragma once

#include "analysis/stat/running_stats.h"
#include "capture/counters.h"
#include "pmu/metrics/expression.h"

/* The first three are in the order of enum topology_level. */
enum aggregation {
	BY_SOCKET,
	BY_DIE,
	BY_CORE,
	BY_CPU,
	BY_THREAD,
	BY_NOTHING,
};

/* A column: one event, or the sum of an event over the numbered instances of its PMU. */
struct series {
	const struct event_spec *spec; /* the first */
	const char *name, *cgroup;
	unsigned sources;
	bool is_unsupported;
	bool needs_privilege; /* it happens only in the kernel, which is left out */
};

struct counter_cell {
	bool is_present; /* the row has a counter of this event, or would if it were supported */
	bool has_run; /* in any measurement */
	struct running_stats counts; /* scaled for multiplexing, of the measurements that tell it */
	uint64_t enabled, running; /* in nanoseconds, over all measurements */

	double pending; /* of the measurement that is being read */
	bool is_known;
};

struct counter_row {
	uint64_t key;
	const char *label; /* "CPU3", "S0-D0-C1", "sleep-1234" */
	unsigned cpu_count;
	struct counter_cell cells[];
};

/* Set the first two fields, and zero the rest. */
struct counter_table {
	enum aggregation aggregation;
	bool skips_scaling;

	VECTOR(struct series) series;
	VECTOR(struct counter_row *) rows; /* sorted */
	unsigned measurements;
	struct running_stats tools[TOOL_SYSTEM_TIME + 1]; /* in nanoseconds */

	VECTOR(struct counter_source {
		int fd;
		const struct event_spec *spec;
		struct counter_cell *cell;
		uint64_t previous[3]; /* the count, and the times enabled and running */
	}) sources;
	struct map rows_by_key, rows_by_cpu;
	struct arena arena;
};

/* Fills in an attribute for counting. Its own `inherit` term outranks `inherits`. */
void counter_prepare(struct event_spec *event, bool inherits);

/* Takes counters that have just been opened. Each time they must be of the same list. */
void counter_table_attach(struct counter_table *table, const struct counters *counters,
			  const struct target *target);
/* Adds a measurement: what was counted since the last. A tool's time is negative if unknown. */
void counter_table_measure(struct counter_table *table, const double tools[TOOL_SYSTEM_TIME + 1]);
/*
 * Forgets the measurements. With `from_start`, the next one covers all since
 * counter_table_attach().
 */
void counter_table_clear(struct counter_table *table, bool from_start);
void counter_table_free(struct counter_table *table);

/* The mean count, before the event's `scale`. */
struct value counter_table_value(const struct counter_table *table, const struct counter_row *row,
				 size_t position);
