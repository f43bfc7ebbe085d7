/* Counts and latencies of calls and other events, for each thread. Zeroed, it is empty. */
#pragma once

#include "analysis/events/syscalls.h"
#include "analysis/stat/running_stats.h"

struct syscall_figures {
	const char *name;
	uint64_t count, errors;
	uint64_t timed, total, least, most; /* of those with an entry; in nanoseconds */
	struct running_stats spread; /* of their durations */
	bool is_call; /* and no other event */
	struct map durations; /* how many had each, rounded down by less than 0.1% */
	struct map error_counts;
};

struct thread_figures {
	const char *comm; /* its latest */
	uint32_t pid, tid;
	uint64_t count;
	struct map calls; /* from the pointer to a name, to its struct syscall_figures */
};

struct syscall_summary {
	struct map threads; /* to struct thread_figures */
	struct thread_figures all;
};

/* `name` is borrowed. */
void syscall_summary_add(struct syscall_summary *summary, const char *name,
			 const struct syscall *call);
/* Sorts calls by their total time, and other entries by key. The maps can then only be walked. */
void syscall_summary_finish(struct syscall_summary *summary);
void syscall_summary_free(struct syscall_summary *summary);

/* The shortest duration that `percent` of them do not exceed. */
uint64_t syscall_figures_percentile(const struct syscall_figures *figures, unsigned percent);
