/*
 * Joins sched:sched_switch, which has the stack at which a task left its CPU, with the
 * sched:sched_stat_* that later says for how long. For one thread, in time order.
 */
#pragma once

#include "format/tracepoint/tracing.h"

/* Start zeroed. */
struct sleeps {
	struct tracing *tracing;
	struct map switches; /* by thread, its last */
};

/* Fails if the recording lacks the events, or the fields of them, that are needed. */
MUST_USE struct error *sleeps_open(struct sleeps *sleeps, const struct header *header);
void sleeps_free(struct sleeps *sleeps);

/* Gives what stands for the sample in the copy: itself, another until the next call, or none. */
struct text sleeps_take(struct sleeps *sleeps, const struct event *event,
			const struct sample *sample, struct text record);
