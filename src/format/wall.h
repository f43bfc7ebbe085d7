/* The events of waiting: perch's "wall-clock" and perf's "offcpu-time". See
 * docs/internals/waiting.md. */
#pragma once

#include "format/sample.h"

#define WALL_NAME "wall-clock"
#define WALL_MARK UINT64_C(0x6c6c6177) /* "wall", in config1 */
#define OFF_CPU_NAME "offcpu-time"

/* Recordings and the fleet's tables store these numbers, so they never change. */
enum thread_state {
	STATE_RUNNING = 0,
	STATE_SLEEP = 1,
	STATE_DISK = 2,
	STATE_RUNNABLE = 3,
	STATE_COUNT,
};

static inline const char *state_name(enum thread_state state)
{
	static const char *const names[] = { "running", "sleep", "disk", "runnable" };

	return names[state];
}

static inline bool event_is_wall(const struct event *event)
{
	return UNLIKELY(event->attr.config1 == WALL_MARK) && event->attr.type == PERF_TYPE_SOFTWARE;
}

static inline bool event_is_off_cpu(const struct event *event)
{
	return event->name && !strcmp(event->name, OFF_CPU_NAME);
}

/* How often "offcpu-time" has the sums of its short waits, in nanoseconds; 0 if it does not say. */
static inline uint64_t event_sum_interval(const struct event *event)
{
	return event_is_off_cpu(event) ? event->attr.config2 : 0;
}

/* Whether its periods are nanoseconds. */
static inline bool event_counts_time(const struct event *event)
{
	return attr_is_clock(&event->attr) || event_is_wall(event) || event_is_off_cpu(event);
}

/* Whether a sample stands for the `period` nanoseconds that end at its time. */
static inline bool sample_is_span(const struct event *event, const struct sample *sample)
{
	return (event_is_wall(event) || event_is_off_cpu(event)) && sample->period &&
	       sample->period < sample->time && sample->time <= INT64_MAX;
}

/* Of a sample of "wall-clock". A state that a later version adds is some kind of sleep. */
static inline enum thread_state sample_state(const struct sample *sample)
{
	uint8_t state = sample->raw && sample->raw_size ? sample->raw[0] : STATE_RUNNING;

	return state < STATE_COUNT ? state : STATE_SLEEP;
}

static inline bool header_has_states(const struct header *header)
{
	vector_each(event, &header->events)
		if (event_is_wall(*event))
			return true;
	return false;
}

/* Fails unless the recording tells states apart. */
static inline MUST_USE struct error *header_check_states(const struct header *header)
{
	if (header_has_states(header))
		return NULL;
	return error_new("the samples do not tell running from waiting; record with --wall");
}
