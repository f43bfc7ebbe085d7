/* System calls, page faults and other events, a line each, as text or as JSON. */
#pragma once

#include <stdatomic.h>

#include "analysis/event_switch.h"
#include "analysis/events/syscall_summary.h"
#include "replay/replay.h"

struct trace_options {
	bool shows_lines, shows_summary, as_json;
	bool only_failures, full_times, hides_comms, hides_calls, uses_print_formats;
	bool shows_kernel_under_calls, hides_times, hides_durations, hides_names;
	unsigned alignment; /* the least width of a call, before its result */
	bool is_as_perf; /* the summary and the lines of tracepoints are in its layout */
	bool names_errors; /* in that summary */
	bool is_live; /* so the running kernel's types hold */
	double least_duration; /* in milliseconds */
	uint64_t line_limit, min_stack, max_stack; /* 0 for none */
	bool shows_cpus, shows_samples, lists_bitmasks;
	struct summary_options summary;
	struct event_switch toggle; /* as it starts */

	struct signatures *signatures;
	size_t first_call_event; /* see struct syscalls_options */
	struct map hidden_ids; /* of processes and threads */
	struct map hidden_events; /* by index */
	int fd;
	const char *name; /* of the output */
	atomic_bool *is_full; /* optional: set at the line limit */
	struct warnings *warnings;
} DESIGNATED;

/* The options and the header are borrowed. */
struct trace *trace_new(const struct trace_options *options, const struct header *header);
void trace_free(struct trace *trace);

struct sink trace_sink(struct trace *trace);
/* Whether it has reached the line limit. */
bool trace_is_full(const struct trace *trace);
/* Before the replay is freed: writes the calls that are unfinished at `time`, and the summary. */
MUST_USE struct error *trace_finish(struct trace *trace, uint64_t time);
