/* Reads counters into a table: a row for each CPU, core or thread, and a column for each event. */
#pragma once

#include "analysis/stat/running_stats.h"
#include "capture/counters.h"
#include "pmu/metrics/expression.h"
#include "pmu/topology.h"

/* The first three are in the order of enum topology_level. */
enum aggregation {
	BY_SOCKET,
	BY_DIE,
	BY_CORE,
	BY_CLUSTER,
	BY_CACHE,
	BY_NODE,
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
	bool is_merged; /* it is the sum over the kinds of core */
	bool is_per_core; /* its rows are those of the first CPU of each core, and stand for it */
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
	const char *core_label; /* of a CPU, if some event is counted per core */
	unsigned cpu_count;
	struct counter_cell cells[];
};

/* The count, and the times enabled and running, since a counter was opened. */
struct counter_reading {
	uint64_t count, enabled, running;
};

struct counter_source {
	struct counter counter; /* with a negative descriptor, the caller sets the next two */
	bool has_reading;
	struct counter_reading latest, previous;
	size_t event; /* its position among the counters' */
	const struct event_spec *spec;
	struct counter_cell *cell;
	bool needs_privilege;
	size_t first_kind; /* the source of its task on the first kind of core, or itself */
	struct counter_reading change; /* of the measurement that is being read */
};

/* Set the first group of fields, and zero the rest. */
struct counter_table {
	enum aggregation aggregation;
	bool skips_scaling;
	unsigned cache_level; /* for BY_CACHE; 0 for the last */
	bool splits_pmus; /* each numbered instance is a series, as with BY_CPU */
	bool merges_cores; /* an event is one series for all kinds of core */
	bool repeats_cores; /* each CPU shows its core's count of a per-core event */
	/* For the counts of a recording: from cpu_places_decode(), and each tid's name. */
	const struct cpu_place *places;
	const struct map *thread_names;

	VECTOR(struct series) series;
	VECTOR(struct counter_row *) rows; /* sorted */
	unsigned measurements;
	struct running_stats tools[TOOL_SYSTEM_TIME + 1]; /* in nanoseconds */

	VECTOR(struct counter_source) sources;
	VECTOR(struct cell_copy { struct counter_cell *to, *from; }) copies;
	struct map rows_by_key, rows_by_cpu;
	struct arena arena;
};

/* Fills in an attribute for counting. Its own `inherit` term outranks `inherits`. */
void counter_prepare(struct event_spec *event, bool inherits);

/* Whether the place of a CPU says which row it is in. */
bool aggregation_knows(enum aggregation aggregation, const struct cpu_place *place);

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
