#include "record/switch_event.h"

#include <unistd.h>

struct switch_event {
	const char *text;
	bool *wants_switch;
	struct capture *capture;
	struct event_list list;
	struct counters counters;
	ring_list rings;
	size_t first_polled; /* in the capture's `polled` */
};

static struct error *switch_event_prepare(void *context, struct event_list *list,
					  const struct target *target,
					  struct capture_options *options)
{
	struct switch_event *own = context;
	AUTO_FREE char *not_perch = tracefs_filter_not_self();

	(void)list;
	TRY(error_prefix(event_list_parse(&own->list, own->text), "--switch-output-event"));
	vector_each(spec, &own->list.events) {
		if (spec->tool)
			return error_new(
				"--switch-output-event: %s is no event of the kernel; for a "
				"time, use --switch-output",
				spec->name);
		if (!(spec->given & GIVEN_PERIOD))
			spec->attr.sample_period = 1;
		spec->attr.wakeup_events = 1;
		spec->attr.inherit = options->sampling.inherit;
		spec->attr.enable_on_exec = !target->is_attached && !target->is_system_wide;
		/* Writing one file must not ask for the next. */
		if (target->is_system_wide && spec->attr.type == PERF_TYPE_TRACEPOINT)
			spec->filter = arena_string(&own->list.arena, text_of(not_perch));
	}
	return NULL;
}

static struct error *switch_event_open(void *context, struct capture *capture)
{
	struct switch_event *own = context;
	CLEANUP(map_free) struct map places = { 0 };

	own->capture = capture;
	TRY(error_prefix(counters_open(&own->counters, &own->list, capture->target,
				       &(struct counters_options){ .per_cpu = true }),
			 "--switch-output-event"));
	vector_each(event, &own->counters.events) {
		TRY(event_connect(capture, &own->rings, event, (size_t)getpagesize(), &places));
		if (event->leads && !event->spec->attr.enable_on_exec)
			opened_event_enable(event, true);
	}
	own->first_polled = capture->polled.count;
	vector_extend(&capture->polled, own->first_polled + own->rings.count);
	for (size_t i = 0; i < own->rings.count; i++)
		ring_prepare_poll(&own->rings.items[i],
				  &capture->polled.items[own->first_polled + i]);
	return NULL;
}

static void switch_event_drain(void *context, struct buffer *out, size_t start, size_t limit)
{
	struct switch_event *own = context;
	struct pollfd *polled = own->capture->polled.items + own->first_polled;

	(void)out, (void)start, (void)limit;
	vector_each(ring, &own->rings) {
		ring_refresh(ring);
		for (struct record record; ring_next(ring, &own->capture->scratch, &record);)
			*own->wants_switch |= record.type == PERF_RECORD_SAMPLE;
		ring_prepare_poll(ring, polled++);
	}
}

static void switch_event_close(void *context, struct warnings *warnings)
{
	struct switch_event *own = context;

	(void)warnings;
	rings_close(&own->rings);
	counters_close(&own->counters);
	event_list_free(&own->list);
	free(own);
}

struct record_source switch_event_source(const char *events, bool *wants_switch)
{
	struct switch_event *own = NEW(struct switch_event);

	own->text = events;
	own->wants_switch = wants_switch;
	return (struct record_source){ .context = own,
				       .prepare = switch_event_prepare,
				       .open = switch_event_open,
				       .drain = switch_event_drain,
				       .close = switch_event_close };
}
