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

struct cell {
	bool is_present; /* the row has a counter of this event, or would if it were supported */
	bool has_run; /* in any measurement */
	struct spread counts; /* scaled for multiplexing, of the measurements that tell it */
	uint64_t enabled, running; /* in nanoseconds, over all measurements */

	double pending; /* of the measurement that is being read */
	bool is_known;
};

struct tally_row {
	uint64_t key;
	const char *label; /* "CPU3", "S0-D0-C1", "sleep-1234" */
	unsigned cpu_count;
	struct cell cells[];
};

/* Set the first two fields, and zero the rest. */
struct tally {
	enum aggregation aggregation;
	bool skips_scaling;

	VECTOR(struct series) series;
	VECTOR(struct tally_row *) rows; /* sorted */
	unsigned measurements;
	struct spread tools[TOOL_SYSTEM_TIME + 1]; /* in nanoseconds */

	VECTOR(struct tally_source {
		int fd;
		const struct event_spec *spec;
		struct cell *cell;
		uint64_t previous[3]; /* the count, and the times enabled and running */
	}) sources;
	struct map rows_by_key, rows_by_cpu;
	struct arena arena;
};

/* Fills in an attribute for counting. Its own `inherit` term outranks `inherits`. */
void tally_prepare(struct event_spec *event, bool inherits);

/* Takes counters that have just been opened. Each time they must be of the same list. */
void tally_attach(struct tally *tally, const struct counters *counters,
		  const struct target *target);
/* Adds a measurement: what was counted since the last. A tool's time is negative if unknown. */
void tally_measure(struct tally *tally, const double tools[TOOL_SYSTEM_TIME + 1]);
/* Forgets the measurements. With `from_start`, the next one covers all since tally_attach(). */
void tally_clear(struct tally *tally, bool from_start);
void tally_free(struct tally *tally);

/* The mean count, before the event's `scale`. */
struct value tally_value(const struct tally *tally, const struct tally_row *row, size_t position);
