#include "record/untimed.h"

/* Of one output. */
struct untimed {
	const struct header *timed; /* the capture's */
	struct buffer out;
};

static struct error *untimed_prepare(void *context, struct event_list *list,
				     const struct target *target, struct capture_options *options)
{
	(void)context, (void)target, (void)options;
	if (aux_event_find(list))
		return error_new(
			"a trace is decoded by the times of records; leave --no-timestamp out");
	return NULL;
}

static struct error *untimed_open(void *context, struct capture *capture)
{
	*(const struct capture **)context = capture;
	capture->unwinds = true;
	return NULL;
}

/* Where a record's time lies, or 0. */
static size_t time_place(const struct header *header, const struct record *record)
{
	const struct event *event = header_event_of(header, record);

	if (!event || record->type >= RECORD_ATTR)
		return 0;
	return record->type == PERF_RECORD_SAMPLE ? event->time_offset :
						    record->size - event->trailer_time_offset;
}

static struct text times_remove(void *state, struct text records)
{
	struct untimed *untimed = state;
	struct cursor in = cursor_of(records.data, records.length);
	struct buffer *out = &untimed->out;

	out->length = 0;
	for (struct record record; record_next(&in, &record);) {
		size_t start = out->length, place = time_place(untimed->timed, &record);

		buffer_add(out, record.bytes, place ?: record.size);
		if (!place)
			continue;
		buffer_add(out, record.bytes + place + 8, record.size - place - 8);
		record_end(out, start);
	}
	return buffer_text(out);
}

static void untimed_free(void *state)
{
	buffer_free(&((struct untimed *)state)->out);
	free(state);
}

static struct error *untimed_describe(void *context, struct header *header,
				      struct record_rewriter *rewriter)
{
	struct untimed *untimed = NEW(struct untimed);

	untimed->timed = &(*(const struct capture **)context)->header;
	header_remove_times(header);
	*rewriter = (struct record_rewriter){ .state = untimed,
					      .rewrite = times_remove,
					      .free = untimed_free };
	return NULL;
}

static void untimed_close(void *context, struct warnings *warnings)
{
	(void)warnings;
	free(context);
}

struct record_source untimed_source(void)
{
	return (struct record_source){ .context = NEW(const struct capture *),
				       .prepare = untimed_prepare,
				       .open = untimed_open,
				       .describe = untimed_describe,
				       .close = untimed_close };
}
