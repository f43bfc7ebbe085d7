/*
 * What `record --wall` and `--off-cpu` add to a capture. SWITCH records give each thread's times.
 * The stack of a wait comes from a sample that the kernel takes at the switch, where that is
 * allowed, or else from a look at the sleeping thread. record/offcpu/offcpu_accounting.h puts the
 * two together.
 */
#pragma once

#include "capture/bpf/bpf.h"
#include "capture/capture.h"
#include "format/wall.h"

/* How often a long wait of --wall is written, a piece at a time. */
#define TICK_INTERVAL (200 * NS_PER_MS)

struct offcpu_options {
	bool wall, off_cpu;
	bool has_threshold;
	uint64_t threshold; /* in nanoseconds */
} DESIGNATED;

/* Zeroed, it is closed, and the functions that take one do nothing. */
struct offcpu {
	/* These do not change once it is open. */
	struct offcpu_options options;
	struct capture *capture;
	bool keeps_switches; /* the user asked for those records too */
	uint64_t interval; /* the longest time between two drains */
	/* In the capture's header. The address of a look's sample is the time when it began. */
	const struct event *switch_event, *look_event; /* the first may be NULL */
	size_t state_offset; /* of prev_state, in the raw data of `switch_event` */

	struct event_list list;
	struct counters counters;
	struct bpf_set bpf;
	ring_list rings;
	size_t first_polled; /* in the capture's */
	struct sleep_poller *poller;
};

static inline bool offcpu_follow_children(const struct offcpu *offcpu)
{
	const struct target *target = offcpu->capture->target;

	return target->is_system_wide ? !target->cgroups.count : offcpu->look_event->attr.inherit;
}

/* Before the capture is configured: checks the options, and adds what waits need to them. */
MUST_USE struct error *offcpu_prepare(struct offcpu *offcpu, const struct offcpu_options *options,
				      struct event_list *list, const struct target *target,
				      struct capture_options *capture);
/* After capture_open(). Close it even if this fails, and before the capture. */
MUST_USE struct error *offcpu_open(struct offcpu *offcpu, struct capture *capture);
void offcpu_close(struct offcpu *offcpu);

/* Changes what capture_describe() gave into what the accounting writes. Its event is the last. */
MUST_USE struct error *offcpu_describe(const struct offcpu *offcpu, struct header *header);

/* Call it whenever the capture's first event has been, or by an exec will be, switched so. */
void offcpu_enable(struct offcpu *offcpu, bool enable);
/* Call it after capture_drain(), whose records lie in `out` from `start` on. */
void offcpu_drain(struct offcpu *offcpu, struct buffer *out, size_t start, size_t limit);
/* Ends the waits of one output. They start again with the next drain. */
void offcpu_cut(struct offcpu *offcpu, struct buffer *out);
