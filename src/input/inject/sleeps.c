#include "input/inject/sleeps.h"

#define SWITCH_EVENT "sched:sched_switch"
#define STAT_EVENTS "sched:sched_stat_"
#define EXIT_EVENT "sched:sched_process_exit"

struct last_switch {
	const struct event *event;
	struct buffer record;
};

struct error *sleeps_open(struct sleeps *sleeps, const struct header *header)
{
	const uint64_t needed = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD;
	bool has_switches = false, has_stats = false;

	vector_each(event, &header->events) {
		struct text name = event_bare_name(*event);

		has_stats |= text_starts(name, STAT_EVENTS);
		if (!text_is(name, SWITCH_EVENT))
			continue;
		has_switches = true;
		if (((*event)->attr.sample_type & needed) != needed)
			return error_new("the samples of " SWITCH_EVENT " lack their thread, time "
					 "or period; record with -T and -P");
	}
	if (!has_switches || !has_stats)
		return error_new("the recording lacks %s; record with -g -e " SWITCH_EVENT
				 ",sched:sched_stat_sleep," EXIT_EVENT,
				 has_switches ? STAT_EVENTS "*" : SWITCH_EVENT);
	sleeps->tracing = tracing_new(header, NULL);
	return sleeps->tracing ? NULL : error_new("the recording has no formats of tracepoints");
}

static void thread_forget(struct sleeps *sleeps, uint64_t tid)
{
	struct last_switch *last = map_get(&sleeps->switches, tid);

	if (!last)
		return;
	buffer_free(&last->record);
	free(last);
	map_remove(&sleeps->switches, tid);
}

void sleeps_free(struct sleeps *sleeps)
{
	while (sleeps->switches.entries.count)
		thread_forget(sleeps, sleeps->switches.entries.items->key);
	map_free(&sleeps->switches);
	tracing_free(sleeps->tracing);
}

static struct text sleep_join(struct last_switch *last, const struct sample *stat)
{
	const uint64_t before = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
				PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
				PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
	size_t words = (size_t)__builtin_popcountll(last->event->attr.sample_type & before);

	memcpy(last->record.data + last->event->time_offset, &stat->time, sizeof(stat->time));
	memcpy(last->record.data + RECORD_HEADER_SIZE + 8 * words, &stat->period,
	       sizeof(stat->period));
	return buffer_text(&last->record);
}

struct text sleeps_take(struct sleeps *sleeps, const struct event *event,
			const struct sample *sample, struct text record)
{
	struct text name = event_bare_name(event);
	struct last_switch *last;

	if (text_is(name, SWITCH_EVENT) && event->time_offset &&
	    event->attr.sample_type & PERF_SAMPLE_PERIOD) {
		last = map_get_or_new(&sleeps->switches, sample->tid, sizeof(*last));
		last->event = event;
		last->record.length = 0;
		buffer_add_text(&last->record, record);
	} else if (text_is(name, EXIT_EVENT)) {
		thread_forget(sleeps, sample->tid);
	} else if (text_starts(name, STAT_EVENTS)) {
		const struct tracing_field *pid =
			tracing_field_find(tracing_layout(sleeps->tracing, event), "pid");

		last = pid ? map_get(&sleeps->switches, tracing_field_number(pid, sample)) : NULL;
		if (last)
			return sleep_join(last, sample);
	} else {
		return record;
	}
	return text_of("");
}
