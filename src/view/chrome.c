/*
 * Trace events, which Perfetto opens. They know slices of time and not stacks,
 * so each thread becomes a flame chart: a function's slice lasts while it is in every sample.
 */
#include "view/durations.h"

#define MICROSECOND_DIGITS 3
/* A sample without a duration reaches back to the last one, but not across a long pause. */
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

static void edge_add(struct chart *chart, const char *start, uint32_t number, const char *end)
{
	const struct export_function *function = &chart->export->functions.items[number];

	event_begin(chart, start, function->name);
	export_add_text(chart->export,
			",\"cat\":", function->module ? function->module->name : UNKNOWN_NAME);
	buffer_add_string(&chart->export->out, end);
}

/*
 * `next` names the slice that begins at the same time, or is NULL. speedscope would put that before
 * an end of the same name, unless their arguments differ.
 */
static void slices_end(struct chart *chart, size_t kept, const char *next)
{
	while (chart->open.count > kept) {
		uint32_t number = chart->open.items[--chart->open.count];
		bool is_alike = next && !strcmp(chart->export->functions.items[number].name, next);

		edge_add(chart, EVENT_START("E"), number, is_alike ? ",\"args\":{}}" : "}");
	}
}

static void sample_add(struct chart *chart, const struct moment *sample, uint64_t length)
{
	struct export *export = chart->export;
	uint64_t start = sample->time - MIN_OF(length, sample->time);
	size_t shared = 0;

	/* Timers jitter. Unless a whole sample is missing, it follows the last one at once. */
	if (start > chart->now && (!chart->open.count || start - chart->now >= length)) {
		slices_end(chart, 0, NULL);
		chart->now = start;
	}
	export_stack(export, sample);
	uint32_t *stack = export->stack.items;
	size_t depth = export->stack.count;

	for (size_t i = 0; i < depth; i++)
		stack[i] = export_function(export, stack[i]);
	while (shared < MIN_OF(chart->open.count, depth) &&
	       chart->open.items[shared] == stack[shared])
		shared++;
	slices_end(chart, shared,
		   shared < depth ? export->functions.items[stack[shared]].name : NULL);
	for (size_t i = shared; i < depth; i++) {
		vector_push(&chart->open, stack[i]);
		edge_add(chart, EVENT_START("B"), stack[i], "}");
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

static void thread_add(struct export *export, const struct export_thread *thread,
		       const uint64_t *durations)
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
		uint64_t length = durations ? durations[sample - export->samples.items] :
					      MIN_OF(pause, COUNT_LENGTH_LIMIT);

		sample_add(&chart, sample, MAX_OF(length, 1));
	}
	slices_end(&chart, 0, NULL);
	buffer_free(&chart.ids);
	vector_free(&chart.open);
}

void chrome_format(struct export *export)
{
	export_sort(export);
	AUTO_FREE uint64_t *durations =
		durations_are_known(export->event) ? durations_of(export) : NULL;

	/* This event is always there, so all the others can start with a comma. */
	export_add_text(export,
			"{\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"perch\",\"pid\":0,\"tid\":0,"
			"\"ts\":0,\"args\":{\"title\":",
			export->options->title);
	export_add_text(export, ",\"unit\":", export_unit(export->is_time));
	buffer_add_string(&export->out, "}}");
	vector_each(thread, &export->threads)
		thread_add(export, thread, durations);
	buffer_add_string(&export->out, "\n]}\n");
}
