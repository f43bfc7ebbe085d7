/*
 * Trace events, which Perfetto and chrome://tracing open. They know slices of time and not stacks,
 * so each thread becomes a flame chart: a function's slice lasts while it is in every sample.
 */
#include "view/export.h"

#define MICROSECOND_DIGITS 3
/* A sample of a count reaches back to its thread's last one, but not across a long pause. */
#define COUNT_LENGTH_LIMIT (20 * NS_PER_MS)
#define FIRST_COUNT_LENGTH 1000

struct chart {
	struct export *export;
	struct buffer ids; /* the thread's, as JSON */
	VECTOR(uint32_t) open; /* functions, the root first */
	uint64_t now; /* where the last sample ended */
};

/* Leaves the event open for its arguments. */
static void event_begin(struct chart *chart, const char *start, const char *name)
{
	export_add_text(chart->export, start, name);
	buffer_add_text(&chart->export->out, buffer_text(&chart->ids));
	export_add_fraction(chart->export, ",\"ts\":", chart->now, MICROSECOND_DIGITS);
}

#define EVENT_START(phase) ",\n{\"ph\":\"" phase "\",\"name\":"

static void edge_add(struct chart *chart, const char *start, uint32_t number)
{
	const struct export_function *function = &chart->export->functions.items[number];

	event_begin(chart, start, function->name);
	export_add_text(chart->export,
			",\"cat\":", function->module ? function->module->name : UNKNOWN_NAME);
	buffer_add_char(&chart->export->out, '}');
}

static void slices_end(struct chart *chart, size_t kept)
{
	while (chart->open.count > kept)
		edge_add(chart, EVENT_START("E"), chart->open.items[--chart->open.count]);
}

static void sample_add(struct chart *chart, const struct moment *sample, uint64_t length)
{
	struct export *export = chart->export;
	uint64_t start = sample->time - MIN_OF(length, sample->time);
	size_t shared = 0;

	/* Timers jitter. Unless a whole sample is missing, it follows the last one at once. */
	if (start > chart->now && (!chart->open.count || start - chart->now >= length)) {
		slices_end(chart, 0);
		chart->now = start;
	}
	export_stack(export, sample);
	while (shared < MIN_OF(chart->open.count, export->stack.count) &&
	       chart->open.items[shared] == export_function(export, export->stack.items[shared]))
		shared++;
	slices_end(chart, shared);
	for (size_t i = shared; i < export->stack.count; i++) {
		vector_push(&chart->open, export_function(export, export->stack.items[i]));
		edge_add(chart, EVENT_START("B"), *vector_last(&chart->open));
	}
	event_begin(chart, EVENT_START("i"), export->event->name ?: UNKNOWN_NAME);
	export_add_number(export, ",\"cat\":\"sample\",\"s\":\"t\",\"args\":{\"weight\":",
			  export_weight(export, sample->weight));
	buffer_add_string(&export->out, "}}");
	chart->now += length;
}

static void name_add(struct chart *chart, const char *kind, const char *name)
{
	event_begin(chart, EVENT_START("M"), kind);
	export_add_text(chart->export, ",\"args\":{\"name\":", name);
	buffer_add_string(&chart->export->out, "}}");
}

static void thread_add(struct export *export, const struct export_thread *thread)
{
	const struct origin *origin = thread->origin;
	struct chart chart = { export };

	buffer_format(&chart.ids, ",\"pid\":%d,\"tid\":%d", (int)origin->pid, (int)origin->tid);
	name_add(&chart, "thread_name", origin->comm);
	if (origin->pid == origin->tid)
		name_add(&chart, "process_name", origin->comm);
	for (const struct moment *sample = thread->first; sample < thread->end; sample++) {
		uint64_t pause = sample == thread->first ? FIRST_COUNT_LENGTH :
							   sample->time - sample[-1].time;
		uint64_t length = event_counts_time(export->event) ?
					  sample->weight.period :
					  MIN_OF(pause, COUNT_LENGTH_LIMIT);

		sample_add(&chart, sample, MAX_OF(length, 1));
	}
	slices_end(&chart, 0);
	buffer_free(&chart.ids);
	vector_free(&chart.open);
}

void chrome_format(struct export *export)
{
	export_sort(export);
	/* This event is always there, so all the others can start with a comma. */
	export_add_text(export,
			"{\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"perch\",\"pid\":0,\"tid\":0,"
			"\"ts\":0,\"args\":{\"title\":",
			export->options->title);
	export_add_text(export, ",\"unit\":", export_unit(export->is_time));
	buffer_add_string(&export->out, "}}");
	vector_each(thread, &export->threads)
		thread_add(export, thread);
	buffer_add_string(&export->out, "\n]}\n");
}
