#include "view/export/durations.h"

#include <math.h>

/* In a shorter interval, much of the time goes into taking the sample. */
#define INTERVAL_LEAST 20000.0
/* By frequency, a running thread's samples are seldom more periods apart than this. */
#define FREQUENCY_SLACK 1.5
/* A CPU's clock varies, but an interval with fewer of its usual cycles has held a sleep. */
#define CYCLES_SLACK 2.0
#define DURATION_MOST 1e15

struct pace {
	bool is_cycles;
	double interval_most; /* for a thread that did not sleep */
	double usual; /* nanoseconds of running for each event */
};

static bool event_is_cycles(const struct event *event)
{
	const char *name = event->name ?: "", *slash = strchr(name, '/');
	struct text own = text_of(slash ? slash + 1 : name);
	uint32_t config = (uint32_t)event->attr.config;

	if (event->attr.type == PERF_TYPE_HARDWARE)
		return config == PERF_COUNT_HW_CPU_CYCLES || config == PERF_COUNT_HW_REF_CPU_CYCLES;
	own.length = strcspn(own.data, ",/:");
	return text_is(own, "cycles") || text_is(own, "cpu-cycles") || text_is(own, "cpu_cycles");
}

/* Or 0. With :S, the leader of a group samples for its members. */
static uint64_t frequency_of(const struct event *event)
{
	const struct event *sampler = event->attr.sample_period ? event : event->leader;

	return sampler->attr.freq ? sampler->attr.sample_freq : 0;
}

bool durations_are_known(const struct event *event)
{
	return event_counts_time(event) || event_is_cycles(event) || frequency_of(event);
}

/* Since the thread's previous sample, or 0 if that says nothing: thread 0 is on every CPU. */
static double interval_before(const struct export_thread *thread, const struct moment *sample)
{
	return sample == thread->first || !thread->key->tid ?
		       0 :
		       (double)(sample->time - sample[-1].time);
}

static int double_compare(const void *first, const void *second)
{
	return COMPARE(*(const double *)first, *(const double *)second);
}

static struct pace pace_learn(const struct export *export)
{
	uint64_t frequency = frequency_of(export->event);
	double aim = frequency ? 1e9 / (double)frequency : 0;
	struct pace pace = { event_is_cycles(export->event), aim ? FREQUENCY_SLACK * aim : INFINITY,
			     aim ? aim / (double)export_mean_period(export) : 1 };
	AUTO_VECTOR VECTOR(double) paces = { 0 };

	vector_each(thread, &export->threads) {
		for (const struct moment *sample = thread->first; sample < thread->end; sample++) {
			double interval = interval_before(thread, sample);

			if (interval >= INTERVAL_LEAST && interval <= pace.interval_most &&
			    sample->weight.period)
				vector_push(&paces, interval / (double)sample->weight.period);
		}
	}
	vector_sort(&paces, double_compare);
	/* Cycles come so evenly that the slower intervals are those with short sleeps. */
	if (paces.count)
		pace.usual = paces.items[paces.count / (pace.is_cycles ? 4 : 2)];
	return pace;
}

static void thread_estimate(const struct pace *pace, const struct export_thread *thread,
			    uint64_t *durations)
{
	double each = pace->usual;

	for (const struct moment *sample = thread->first; sample < thread->end; sample++) {
		double interval = interval_before(thread, sample);
		double count = (double)sample->weight.period, expected = count * each;
		bool ran_throughout = interval && interval <= pace->interval_most &&
				      (!pace->is_cycles || interval <= CYCLES_SLACK * expected);

		/* The rate of any other event follows the code, so the latest is the best guess. */
		if (ran_throughout && !pace->is_cycles && interval >= INTERVAL_LEAST && count)
			each = interval / count;
		double duration =
			ran_throughout ? interval : MIN_OF(expected, interval ?: DURATION_MOST);

		*durations++ = (uint64_t)MIN_OF(duration + 0.5, DURATION_MOST);
	}
}

uint64_t *durations_of(const struct export *export)
{
	uint64_t *durations = memory_new(export->samples.count, sizeof(*durations));

	if (event_counts_time(export->event)) {
		for (size_t i = 0; i < export->samples.count; i++)
			durations[i] = export->samples.items[i].weight.period;
		return durations;
	}
	struct pace pace = pace_learn(export);

	vector_each(thread, &export->threads)
		thread_estimate(&pace, thread, durations + (thread->first - export->samples.items));
	return durations;
}
