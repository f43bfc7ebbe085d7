/* A schedule as text, in the layouts of perf's sched commands. */
#pragma once

#include "analysis/events/schedule.h"

/* `keys` has commas: avg, max, switch, runtime or pid. Checks them, if there is no schedule. */
MUST_USE struct error *latency_format(const struct schedule *schedule, const char *keys,
				      bool by_thread, struct buffer *out);

/* For a schedule that has a `scale`. */
void delay_histogram_format(const struct schedule *schedule, struct buffer *out);

/* Start with the flags set. Call schedule_text_free() at the end. */
struct schedule_text {
	bool shows_wakings, shows_migrations, shows_next, shows_state, shows_priority, shows_cpus;
	bool shows_queue_moves, is_compact, matches_parts;
	size_t cpu_count;
	const struct cpu_set *map_cpus; /* NULL for all */
	const char *map_names; /* with commas between; NULL for all threads */
	struct cpu_set coloured_cpus;
	struct map coloured_tids;
	const struct schedule *schedule;

	struct buffer out;
	VECTOR(uint32_t) columns;
	unsigned marks, idle_marks;
};

void schedule_text_free(struct schedule_text *text);

void history_heading_format(struct schedule_text *text);
void history_step_format(struct schedule_text *text, const struct schedule_step *step);
void history_summary_format(struct schedule_text *text, bool with_cpus);
void map_step_format(struct schedule_text *text, const struct schedule_step *step);
