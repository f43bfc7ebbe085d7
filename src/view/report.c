#include "view/report.h"

#include <unistd.h>

#include "base/file.h"
#include "base/pool.h"

#define PERCENT_WIDTH 8
#define NUMBER_WIDTH 12
#define COLUMN_LIMIT (SORT_KEY_LIMIT + 4)
/* A job takes rows until they and the stacks of their graphs come to this many. */
#define JOB_SIZE 1024
#define GRAPH_SIZE 32

/* The table of one event. */
struct table {
	const struct report_options *options;
	const struct histogram *histogram;
	struct call_graph graph;
	struct call_tree *trees; /* one for each worker */
	uint64_t whole;
	size_t widths[SORT_KEY_LIMIT];
};

struct job {
	const struct row *rows;
	size_t count;
	size_t widths[SORT_KEY_LIMIT];
	struct buffer out;
};

static uint64_t event_whole(const struct table *table, uint32_t event)
{
	const struct event_weights *weights = &table->histogram->profile->events.items[event];

	return table->options->is_relative ? weights->passed.period : weights->covered.period;
}

static uint32_t row_event(const struct table *table, const struct row *row)
{
	return table->histogram->profile->origins.items[row->origin].event;
}

static bool row_is_shown(const struct table *table, const struct row *row)
{
	return 100 * (double)row->total.period >=
	       table->options->least_percent * (double)table->whole;
}

static bool row_has_graph(const struct table *table, const struct row *row)
{
	return call_graph_is_shown(&table->options->graph, row, table->whole);
}

/* A name must not look like two columns. */
static void cell_add(const struct table *table, const struct row *row, size_t key,
		     struct buffer *out)
{
	const struct histogram *histogram = table->histogram;
	const char *separator = table->options->separator;
	size_t start = out->length;

	table->options->keys.keys[key]->format(
		&(struct cell){ &table->options->style,
				&histogram->profile->origins.items[row->origin],
				&histogram->places.all.items[row->place] },
		out);
	for (size_t i = start; separator && i < out->length; i++)
		if (out->data[i] == *separator)
			out->data[i] = '.';
}

static void widths_measure(void *context, unsigned worker, void *argument)
{
	const struct table *table = context;
	AUTO_BUFFER struct buffer text = { 0 };
	struct job *job = argument;

	(void)worker;
	for (const struct row *row = job->rows; row < job->rows + job->count; row++) {
		for (size_t key = 0; key < table->options->keys.count; key++) {
			text.length = 0;
			cell_add(table, row, key, &text);
			job->widths[key] = MAX_OF(job->widths[key], text.length);
		}
	}
}

static const char *gap_of(const struct table *table)
{
	return table->options->separator ? table->options->separator : "  ";
}

/* Pads a number that starts at `start`, and ends its column. */
static void number_end(const struct table *table, size_t start, int width, struct buffer *out)
{
	if (table->options->separator)
		buffer_pad(out, start, (int)(out->length - start) + 1);
	buffer_pad(out, start, table->options->separator ? -width : width);
	buffer_add_string(out, gap_of(table));
}

static void percent_add(const struct table *table, uint64_t period, struct buffer *out)
{
	size_t start = out->length;

	label_percent(period, table->whole, out);
	number_end(table, start, PERCENT_WIDTH, out);
}

static void count_add(const struct table *table, uint64_t count, struct buffer *out)
{
	size_t start = out->length;

	buffer_add_decimal(out, count, 0, 0);
	number_end(table, start, NUMBER_WIDTH, out);
}

static void row_add(const struct table *table, const struct row *row, struct buffer *out)
{
	const struct report_options *options = table->options;

	if (!options->separator)
		buffer_add_string(out, "  ");
	if (table->histogram->children)
		percent_add(table, row->total.period, out);
	percent_add(table, row->own.period, out);
	if (options->shows_samples)
		count_add(table, row->own.samples, out);
	if (options->shows_period)
		count_add(table, row->own.period, out);
	for (size_t key = 0; key < options->keys.count; key++) {
		size_t start = out->length;

		cell_add(table, row, key, out);
		if (key + 1 == options->keys.count)
			break;
		buffer_pad(out, start, -(int)table->widths[key]);
		buffer_add_string(out, gap_of(table));
	}
	buffer_add_char(out, '\n');
}

static void rows_format(void *context, unsigned worker, void *argument)
{
	const struct table *table = context;
	struct job *job = argument;

	for (const struct row *row = job->rows; row < job->rows + job->count; row++) {
		row_add(table, row, &job->out);
		if (row_has_graph(table, row))
			call_graph_format(&table->graph, row, table->whole, &table->trees[worker],
					  &job->out);
	}
}

static void headings_add(const struct table *table, struct buffer *out)
{
	const struct report_options *options = table->options;
	struct column {
		const char *heading;
		int width;
	} columns[COLUMN_LIMIT], *end = columns;

	if (table->histogram->children)
		*end++ = (struct column){ "Children", PERCENT_WIDTH };
	*end++ = (struct column){ table->histogram->children ? "Self" : "Overhead", PERCENT_WIDTH };
	if (options->shows_samples)
		*end++ = (struct column){ "Samples", NUMBER_WIDTH };
	if (options->shows_period)
		*end++ = (struct column){ "Period", NUMBER_WIDTH };
	for (size_t i = 0; i < options->keys.count; i++) {
		const struct sort_key *key = options->keys.keys[i];

		*end++ = (struct column){ key->heading, (key->heading_on_right ? 1 : -1) *
								(int)table->widths[i] };
	}
	for (const struct column *column = columns; column < end; column++)
		buffer_format(out, "%s%*s", column == columns ? "# " : gap_of(table), column->width,
			      column->heading);
	buffer_add_char(out, '\n');
	if (options->separator)
		return;
	for (const struct column *column = columns; column < end; column++) {
		buffer_add_string(out, column == columns ? "# " : "  ");
		buffer_fill(out, '.', (size_t)abs(column->width));
	}
	buffer_add_string(out, "\n#\n");
}

static void title_add(const struct table *table, const struct event *event, struct buffer *out)
{
	const struct event_weights *weights =
		&table->histogram->profile->events.items[event->index];
	struct weight weight = table->options->is_relative ? weights->passed : weights->covered;
	const char *unit = " KMG";

	/* perf's rounding, which tools that read this line expect. */
	for (; weight.samples > 1000 && unit[1]; unit++)
		weight.samples /= 1000;
	buffer_format(out, "# Samples: %lu%c of event '", weight.samples, *unit);
	buffer_add_printable(out, text_of(event->name ? event->name : UNKNOWN_NAME));
	buffer_add_char(out, '\'');
	if (table->options->time_ranges)
		buffer_format(out, " (time slices: %s)", table->options->time_ranges);
	buffer_format(out, "\n# Event count (approx.): %lu\n#\n", weight.period);
}

/* Writes and frees `out`, unless there has been an error. */
static struct error *text_print(struct error *error, struct buffer *out)
{
	if (!error)
		error = file_write(STDOUT_FILENO, "standard output", out->data, out->length);
	buffer_free(out);
	return error;
}

static struct error *jobs_print(struct table *table, struct job *jobs, size_t count)
{
	struct pool *pool = pool_new(table->options->workers, rows_format, table);
	struct error *error = NULL;

	for (size_t i = 0; i < count && !error; i++) {
		if (pool_is_full(pool))
			error = text_print(error, &((struct job *)pool_collect(pool, true))->out);
		pool_submit(pool, &jobs[i]);
	}
	for (struct job *job; (job = pool_collect(pool, true));)
		error = text_print(error, &job->out);
	pool_free(pool);
	return error;
}

/* Prints the rows from `*next` on that belong to the event. */
static struct error *table_print(struct table *table, const struct event *event, size_t *next)
{
	const struct report_options *options = table->options;
	AUTO_VECTOR VECTOR(struct job) jobs = { 0 };
	struct buffer out = { 0 };

	table->whole = event_whole(table, event->index);
	for (size_t size = JOB_SIZE; *next < table->histogram->rows.count; ++*next) {
		const struct row *row = &table->histogram->rows.items[*next];

		if (row_event(table, row) != event->index)
			break;
		if (!row_is_shown(table, row))
			continue;
		if (size >= JOB_SIZE) {
			vector_push(&jobs, (struct job){ row });
			size = 0;
		}
		vector_last(&jobs)->count++;
		size += 1 + (row_has_graph(table, row) ? GRAPH_SIZE + row->size : 0);
	}
	pool_run_each(options->workers, widths_measure, table, jobs.items, jobs.count,
		      sizeof(*jobs.items));
	for (size_t key = 0; key < options->keys.count; key++) {
		table->widths[key] = strlen(options->keys.keys[key]->heading);
		vector_each(job, &jobs)
			table->widths[key] = MAX_OF(table->widths[key], job->widths[key]);
	}
	if (!options->is_quiet) {
		title_add(table, event, &out);
		headings_add(table, &out);
	}
	TRY(text_print(NULL, &out));
	TRY(jobs_print(table, jobs.items, jobs.count));
	buffer_add_string(&out, "\n\n");
	return text_print(NULL, &out);
}

struct error *report_print(const struct report_options *options, const struct histogram *histogram,
			   const struct header *header)
{
	const struct profile *profile = histogram->profile;
	AUTO_FREE struct call_tree *trees = memory_new(options->workers, sizeof(*trees));
	struct table table = {
		options,
		histogram,
		{ &options->graph, &options->style, histogram,
		  options->separator ? options->separator : ";",
		  options->keys.keys[0]->place_parts == PLACE_FUNCTION },
		trees,
	};
	struct error *error = NULL;
	size_t next = 0;

	for (size_t event = 0; event < profile->events.count && !error; event++)
		if (profile->events.items[event].covered.samples)
			error = table_print(&table, header->events.items[event], &next);
	for (size_t i = 0; i < options->workers; i++)
		call_tree_free(&trees[i]);
	return error;
}
