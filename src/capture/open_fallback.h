/* What to do, or to say, when the kernel refuses to open an event. */
#pragma once

#include "capture/counters.h"

struct open_failure {
	struct event_list *list;
	size_t index;
	struct counter place;
	int code; /* an errno value */
	bool is_of_filter;
	bool is_in_cgroup;
};

/* Changes the event to the next best one. False if there is none. */
bool open_fallback_next(const struct open_failure *failure);
/* Whether the machine lacks the event, rather than the user a right or a resource. */
bool open_failure_means_unsupported(const struct open_failure *failure);
/* Whether it may be just that its PMU cannot leave out the kernel, which this user must. */
bool open_failure_may_mean_denial(const struct open_failure *failure);
MUST_USE struct error *open_failure_explain(const struct open_failure *failure);

/* Opens an event on this thread, and closes it. Returns 0, or the kernel's errno. */
int event_try(struct event_attr attr);

/* kernel.perf_event_paranoid */
int64_t paranoia_level(void);
/*
 * Whether that level keeps this process from every event. Above 2, the kernels of Debian and its
 * relatives ask for CAP_SYS_ADMIN, and not for CAP_PERFMON. Others take such a level for 2.
 */
bool paranoia_forbids_all(void);
/* Whether this process may lock any amount of memory for rings. */
bool rings_are_unlimited(void);
