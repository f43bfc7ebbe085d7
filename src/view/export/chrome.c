/*
 * Trace events, which Perfetto opens. They know slices of time and not stacks,
 * so each thread becomes a flame chart: a function's slice lasts while it is in every sample.
 */
#include "view/export/durations.h"

#define MICROSECOND_DIGITS 3
/* A sample without a duration reaches back to the last one, but not across a long pause. */
#define COUNT_LENGTH_LIMIT (20 * NS_PER_MS)
#define FIRST_COUNT_LENGTH 1000

struct chart {
	struct export *export;
	const struct sample_key *key;
	VECTOR(uint32_t) open; /* functions, the root first */
	uint64_t now; /* where the last sample ended */
};

/* Leaves the event open for its arguments. */
static struct json_writer *event_begin(struct chart *chart, const char *phase, const char *name)
{
	struct json_writer *json = &chart->export->json;

	export_flush(chart->export);
	json_break_line(json);
	json_open(json, NULL, '{');
	json_add_string(json, "ph", phase);
	json_add_string(json, "name", name);
	json_add_signed(json, "pid", (int)chart->key->pid);
	json_add_signed(json, "tid", (int)chart->key->tid);
	json_add_fraction(json, "ts", chart->now, MICROSECOND_DIGITS);
	return json;
}

static void edge_add(struct chart *chart, const char *phase, uint32_t number, bool has_arguments)
{
	const struct export_function *function = &chart->export->functions.items[number];
	struct json_writer *json = event_begin(chart, phase, function->name);

	json_add_string(json, "cat", function->module ? function->module->name : UNKNOWN_NAME);
	if (has_arguments)
		json_add_raw(json, "args", "{}");
	json_close(json, "}");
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

		edge_add(chart, "E", number, is_alike);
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
		edge_add(chart, "B", stack[i], false);
	}
	struct json_writer *json = event_begin(chart, "i", export->event->name ?: UNKNOWN_NAME);

	json_add_raw(json, NULL, "\"cat\":\"sample\",\"s\":\"t\"");
	json_open(json, "args", '{');
	json_add_number(json, "weight", export_weight(export, sample->weight));
	json_close(json, "}}");
	chart->now += length;
}

static void name_add(struct chart *chart, const char *kind, const char *name)
{
	struct json_writer *json = event_begin(chart, "M", kind);

	json_open(json, "args", '{');
	json_add_string(json, "name", name);
	json_close(json, "}}");
}

static void thread_add(struct export *export, const struct export_thread *thread,
		       const uint64_t *durations)
{
	const struct sample_key *key = thread->key;
	struct chart chart = { .export = export, .key = key };

	name_add(&chart, "thread_name", key->comm);
	if (key->pid == key->tid)
		name_add(&chart, "process_name", key->comm);
	for (const struct moment *sample = thread->first; sample < thread->end; sample++) {
		uint64_t pause = sample == thread->first ? FIRST_COUNT_LENGTH :
							   sample->time - sample[-1].time;
		uint64_t length = durations ? durations[sample - export->samples.items] :
					      MIN_OF(pause, COUNT_LENGTH_LIMIT);

		sample_add(&chart, sample, MAX_OF(length, 1));
	}
	slices_end(&chart, 0, NULL);
	vector_free(&chart.open);
}

void chrome_format(struct export *export)
{
	export_sort(export);
	AUTO_FREE uint64_t *durations =
		durations_are_known(export->event) ? durations_of(export) : NULL;
	struct chart title = { .export = export, .key = &(struct sample_key){ 0 } };
	struct json_writer *json = &export->json;

	json_open(json, NULL, '{');
	json_open(json, "traceEvents", '[');
	json_open(event_begin(&title, "M", "perch"), "args", '{');
	json_add_string(json, "title", export->options->title);
	json_add_string(json, "unit", export_unit(export->is_time));
	json_close(json, "}}");
	vector_each(thread, &export->threads)
		thread_add(export, thread, durations);
	json_close(json, "\n]}\n");
}
