/*
 * A sampling rate that follows what the program does.
 *
 * The kernel starts each new task with a whole period ahead of it. So it never samples a task that
 * runs for less, and no sample stands for the last part of any task. Two things make up for that.
 * The rate rises while short tasks matter, and falls again afterwards. And the periods of a task's
 * first and last samples are changed, so that together they all cover its whole life.
 *
 * A task that lives on has an unfinished period on each CPU that it has run on, which adds up in a
 * pool of threads. So the rate is also up until those are a small part of all that was sampled.
 *
 * The kernel cannot change the period of events that tasks have inherited, but it can enable and
 * disable them. So each rate, a *level*, has events of its own, which share the rings. The
 * descriptors of the level in use are always those of `capture->counters`.
 */
#pragma once

#include "capture/counters.h"
#include "capture/sampling.h"
#include "format/sample.h"

#define RATE_LEVEL_LIMIT 4

/* Zeroed, it has no levels, and the rate is as the events say. */
struct rate {
	struct rate_level {
		uint64_t period; /* in nanoseconds */
		uint64_t demand; /* the CPU time for which this level is still wanted */
		bool is_wanted;
		/* Empty for the first level. That one's descriptors lie with the level in use. */
		struct event_list list;
		struct counters counters;
	} levels[RATE_LEVEL_LIMIT];
	size_t count, current;
	/* The level for long tasks. The first is lower where all CPUs at once would be too much. */
	size_t usual;

	struct counters *live;
	struct map tasks; /* by tid, each a struct rate_task */
	VECTOR(struct rate_exit {
		uint32_t tid;
		uint64_t time;
	}) exits; /* of this drain */
	uint64_t drain; /* counts them */
	size_t guard_count;
	uint64_t sampled; /* CPU time, in all */
	int64_t unfinished; /* periods: one for each living task, and for each other CPU it was seen
			       on */
	struct rate_window {
		uint64_t start, cpu_time;
		int64_t tasks_gained;
	} window;
	size_t cpu_count;
	double busy_cpus; /* in the window before */
	double sample_size; /* a moving average */
	uint64_t strain; /* grows with lost samples, and shrinks with others */
	size_t ceiling; /* the highest level until `ceiling_end` */
	uint64_t ceiling_end, repeat_time;
};

/*
 * Chooses the levels for a list whose rates are set. It has none if the user gave a rate or several
 * events.
 */
void rate_plan(struct rate *rate, const struct event_list *list,
	       const struct sampling_options *options, size_t ring_size, size_t cpu_count,
	       size_t thread_count);
/* counters_open() for all levels. `live` gets the one to start with. */
MUST_USE struct error *rate_open(struct rate *rate, struct counters *live, struct event_list *list,
				 struct target *target, const struct counters_options *options);
void rate_close(struct rate *rate);

/* The time that a sample stands for at present, or 0 without levels. */
static inline uint64_t rate_period(const struct rate *rate)
{
	return rate->levels[rate->current].period;
}

/*
 * For each sample of a drain, which fills its buffer from `offset` on. `ring` is an index. Returns
 * what it has added to the sample's period.
 */
int64_t rate_take_sample(struct rate *rate, const struct event *event, const struct sample *sample,
			 size_t ring, struct buffer *records, size_t offset);
/* For each FORK and EXIT record. */
void rate_take_task(struct rate *rate, uint32_t type, const struct task_record *task);
/*
 * Ends a drain, whose latest record is of the time `now`, and which lost `lost` samples: lengthens
 * the last samples of the tasks that ended, and changes the level if need be. Returns the sum of
 * what was added to periods.
 */
int64_t rate_end_drain(struct rate *rate, struct buffer *records, uint64_t lost, uint64_t now);
