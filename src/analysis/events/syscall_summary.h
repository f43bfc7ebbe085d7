/* Counts and latencies of calls and other events, for each thread. Zeroed, it is empty. */
#pragma once

#include "analysis/events/syscalls.h"

struct call_figures {
	const char *name;
	uint64_t count, errors;
	uint64_t timed, total, least, most; /* of those with an entry; in nanoseconds */
	struct map durations; /* how many had each, rounded down by less than 0.1% */
	struct map error_counts;
};

struct thread_figures {
	const char *comm; /* its latest */
	uint32_t pid, tid;
	uint64_t count;
	struct map calls; /* from the pointer to a name, to its struct call_figures */
};

struct call_summary {
	struct map threads; /* to struct thread_figures */
	struct thread_figures all;
};

/* `name` is borrowed. */
void call_summary_add(struct call_summary *summary, const char *name, const struct call *call);
/* Sorts calls by their total time, and other entries by key. The maps can then only be walked. */
void call_summary_finish(struct call_summary *summary);
void call_summary_free(struct call_summary *summary);

/* The shortest duration that `percent` of them do not exceed. */
uint64_t call_figures_percentile(const struct call_figures *figures, unsigned percent);
