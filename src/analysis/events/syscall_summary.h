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

enum summary_mode {
	SUMMARY_BY_THREAD,
	SUMMARY_TOTAL,
	SUMMARY_BY_CGROUP,
};

struct summary_options {
	enum summary_mode mode;
	uint64_t row_limit; /* for each table; 0 for none */
	bool has_run_times;
} DESIGNATED;

/* Of a thread, or else of a cgroup or of all threads. */
struct thread_figures {
	const char *comm; /* its latest */
	const char *cgroup; /* its path, in the figures of one */
	uint32_t pid, tid;
	uint64_t count;
	uint64_t run_time; /* on a CPU, in nanoseconds; not of a cgroup */
	struct map calls; /* from the pointer to a name, to its struct syscall_figures */
};

struct syscall_summary {
	struct summary_options options;
	struct map threads, cgroups; /* to struct thread_figures */
	struct map cgroup_paths; /* from an id, to one of `paths` */
	struct strings paths;
	struct map run_times; /* by thread */
	VECTOR(struct cpu_turn {
		uint32_t tid;
		uint64_t start;
	}) turns; /* by CPU */
	struct thread_figures all;
};

/* `name` is borrowed. */
void syscall_summary_add(struct syscall_summary *summary, const char *name,
			 const struct syscall *call);
/* Takes a PERF_RECORD_CGROUP. */
void syscall_summary_name_cgroup(struct syscall_summary *summary, const struct record *record);
/* For the run times: from `time` on, the CPU runs this thread, or with 0 none that counts. */
void syscall_summary_run(struct syscall_summary *summary, uint32_t cpu, uint32_t tid,
			 uint64_t time);
/*
 * Sorts calls by their total time, cgroups by path, and other entries by key. The maps can then
 * only be walked. The threads that are on a CPU have run until `time`.
 */
void syscall_summary_finish(struct syscall_summary *summary, uint64_t time);
void syscall_summary_free(struct syscall_summary *summary);

/* The shortest duration that `percent` of them do not exceed. */
uint64_t syscall_figures_percentile(const struct syscall_figures *figures, unsigned percent);
