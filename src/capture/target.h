/* What is measured: a command, running processes and threads, or whole CPUs. */
#pragma once

#include "base/hash.h"
#include "capture/proc.h"
#include "pmu/cpu_set.h"

/* As the user gave them. The lists have commas, and may be NULL. */
struct target_options {
	const char *pids, *tids, *cpus, *cgroups; /* -p, -t, -C, -G */
	bool all_cpus; /* -a */
};

struct target {
	/* Without -p and -t: with -a, -C or -G, or for lack of a command. It has no threads. */
	bool is_system_wide;
	bool is_attached; /* -p or -t. A command then only sets the duration. */
	bool has_cpu_list;
	struct cpu_set cpus; /* of -C, or all that are online */
	number_list pids, tids; /* of -p and -t */
	struct map threads; /* from each tid to its pid, in `number` */
	VECTOR(struct target_cgroup {
		char *name; /* empty, with the descriptor -1, for an event without one */
		int fd;
	}) cgroups;
};

/* Free the target even if this fails. */
MUST_USE struct error *target_resolve(struct target *target, const struct target_options *options,
				      bool has_command);
void target_free(struct target *target);

/* Makes a launched command the one thread, unless the target is something else. */
void target_set_command(struct target *target, pid_t pid);
/* Lists the threads of -p and -t anew. Returns how many were not known before. */
size_t target_scan(struct target *target);
/* Whether all that -p and -t name has ended. */
bool target_has_ended(const struct target *target);

/* The cgroup of the nth event that the user named, or NULL. One cgroup alone serves them all. */
const struct target_cgroup *target_cgroup(const struct target *target, size_t origin);
