/*
 * Reads what `stat record` wrote, perch's or perf's, a round at a time. A round has a reading of
 * each counter: one for each interval, or one in all.
 */
#pragma once

#include "analysis/stat/counter_table.h"
#include "format/io/reader.h"

struct stat_reading {
	const struct event *event;
	int cpu;
	pid_t tid;
	struct counter_reading value;
};

/* Set the first two fields, which are borrowed, and zero the rest. */
struct stat_reader {
	struct reader *reader;
	struct warnings *warnings;

	/* As it was recorded. */
	unsigned interval, cache_level;
	enum aggregation aggregation;
	bool skips_scaling;

	bool has_round;
	uint64_t time; /* of the round's end, in nanoseconds from the start */
	VECTOR(struct stat_reading) readings;

	VECTOR(struct recorded_event {
		struct event_spec spec;
		const struct cpu_set *cpus;
	}) events;
	struct cpu_set cpus; /* empty for any */
	VECTOR(pid_t) threads;
	struct map thread_names;
	bool numbers_cpus; /* a reading gives the position of its CPU, as before perf 5.17 */
	struct counters counters;
	struct cpu_place *places;
	struct map sources; /* of the table, plus 1 */
	uint64_t tools[TOOL_SYSTEM_TIME + 1]; /* their latest readings */
	uint64_t previous_time;
	struct arena arena;
};

/* Reads up to the end of the first round, and fails if there is none. */
MUST_USE struct error *stat_reader_start(struct stat_reader *in);
/* Reads the next, or clears `has_round`. */
MUST_USE struct error *stat_reader_next(struct stat_reader *in);
void stat_reader_free(struct stat_reader *in);

#define AUTO_STAT_READER CLEANUP(stat_reader_free)

/* After the start: attaches the table, unless the file does not tell the rows that it asks for. */
MUST_USE struct error *stat_reader_attach(struct stat_reader *in, struct counter_table *table);
/* Makes the round the table's one measurement, or with `from_start` all rounds up to it. */
void stat_reader_measure(struct stat_reader *in, struct counter_table *table, bool from_start);
/* Whether an event is there twice, and the file does not say in which cgroups. */
bool stat_reader_has_repeats(const struct stat_reader *in);
