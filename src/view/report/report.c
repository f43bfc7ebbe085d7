#include "view/report/report.h"

#include "analysis/report/call_tree.h"
#include "base/os/pool.h"
#include "view/spool.h"

#define PERCENT_WIDTH 8
#define NUMBER_WIDTH 12
/* A job takes rows until they and the stacks of their graphs come to this many. */
#define JOB_SIZE 1024
#define GRAPH_SIZE 32
#define LOOKAHEAD 4L

struct job {
	const struct row *rows;
	size_t count;
	struct buffer out;
};

static uint32_t row_event(const struct report_table *table, const struct row *row)
{
	return table->histogram->profile->keys.items[row->key].event;
}

const struct row *report_row_first(const struct report_table *table, const struct row *row)
{
	return histogram_member(table->histogram, row, table->members.items->number);
}

bool report_row_is_shown(const struct report_table *table, const struct row *row)
{
	row = report_row_first(table, row);
	return 100 * (double)row->total.period >=
		       table->options->least_percent * (double)table->members.items->whole &&
	       row->total.samples >= table->options->least_samples;
}

bool report_row_has_graph(const struct report_table *table, const struct row *row)
{
	row = report_row_first(table, row);
	return row->total.samples && !row->height &&
	       call_graph_is_shown(&table->options->graph, row, table->members.items->whole);
}

void report_separator_hide(const struct report_options *options, size_t start, struct buffer *out)
{
	for (size_t i = start; options->separator && i < out->length; i++)
		if (out->data[i] == *options->separator)
			out->data[i] = '.';
}

static void cell_add(const struct report_table *table, const struct row *row,
		     const struct sort_key *key, struct buffer *out)
{
	const struct histogram *histogram = table->histogram;
	size_t start = out->length;

	sort_key_format(key,
			(struct cell){ &table->options->style,
				       &histogram->profile->keys.items[row->key],
				       &histogram->locations.all.items[row->location],
				       report_row_first(table, row)->own.samples },
			out);
	report_separator_hide(table->options, start, out);
}

/* In the order of the rows' weights, their locations and symbols are far apart. */
static inline void location_prefetch(const struct report_table *table, const struct row *row)
{
	const struct location *locations = table->histogram->locations.all.items;

	if (vector_last(&table->histogram->rows) - row > 2 * LOOKAHEAD) {
		prefetch(&locations[row[2 * LOOKAHEAD].location]);
		prefetch(locations[row[LOOKAHEAD].location].symbol);
	}
}

static inline void width_raise(size_t *width, size_t least)
{
	size_t known = __atomic_load_n(width, __ATOMIC_RELAXED);

	while (known < least && !__atomic_compare_exchange_n(width, &known, least, true,
							     __ATOMIC_RELAXED, __ATOMIC_RELAXED))
		continue;
}

/* The context holds the table of each event. */
static void widths_measure(void *context, unsigned worker, void *argument)
{
	struct report_table *tables = context;
	AUTO_BUFFER struct buffer text = { 0 };
	const struct job *job = argument;

	(void)worker;
	for (const struct row *row = job->rows; row < job->rows + job->count; row++) {
		struct report_table *table = &tables[row_event(tables, row)];

		location_prefetch(table, row);
		if (!table->members.count || !report_row_is_shown(table, row))
			continue;
		for (size_t key = 0; key < table->columns.count; key++) {
			text.length = 0;
			if (!table->columns.keys[key]->measure && !table->options->widths[key])
				cell_add(table, row, table->columns.keys[key], &text);
			width_raise(&table->widths[key], text.length);
		}
	}
}

static void rows_rank(void *histogram)
{
	histogram_rank(histogram);
}

static void rows_sort_and_measure(struct histogram *histogram, struct report_table *tables,
				  const struct report_options *options)
{
	unsigned workers = options->workers;
	AUTO_VECTOR VECTOR(struct job) jobs = { 0 };

	if (!histogram->is_arranged && report_needs_arranging(options)) {
		histogram_rank(histogram);
		histogram_settle(histogram);
		report_arrange(options, histogram);
	}
	for (size_t i = 0; i < histogram->rows.count; i += JOB_SIZE)
		vector_push(&jobs, (struct job){ &histogram->rows.items[i],
						 MIN_OF(JOB_SIZE, histogram->rows.count - i) });
	if (histogram->is_arranged) {
		pool_run_each(workers, widths_measure, tables, jobs.items, jobs.count,
			      sizeof(*jobs.items));
		return;
	}
	pool_run_beside(workers, widths_measure, tables, jobs.items, jobs.count,
			sizeof(*jobs.items),
			(struct async_job){ .run = rows_rank, .argument = histogram });
	histogram_settle(histogram);
}

static const char *gap_of(const struct report_table *table)
{
	return table->options->separator ?: "  ";
}

static size_t measure_width(enum measure measure)
{
	return measure_is_share(measure) || measure_is_mean(measure) ? PERCENT_WIDTH : NUMBER_WIDTH;
}

struct figure report_figure(const struct histogram *histogram, const struct row *row,
			    struct member member, enum measure measure)
{
	static const uint8_t modes[] = { [MEASURE_KERNEL] = PERF_RECORD_MISC_KERNEL,
					 PERF_RECORD_MISC_USER,
					 PERF_RECORD_MISC_GUEST_KERNEL,
					 PERF_RECORD_MISC_GUEST_USER };
	const struct row_extra *extra = histogram_extra(histogram, row);
	bool is_other = !(MEASURE_BIT(measure) & MEASURES_OF_LATENCY) ==
			(histogram->profile->options.latency == LATENCY_AS_WEIGHT);
	uint64_t whole = is_other ? member.other_whole : member.whole;

	if (measure == MEASURE_SAMPLES)
		return (struct figure){ row->own.samples };
	if (measure_is_mean(measure))
		return (struct figure){ extra->weights[measure - MEASURE_WEIGHT1],
					row->own.samples };
	if (measure == MEASURE_CHILDREN || measure == MEASURE_LATENCY_CHILDREN)
		return (struct figure){ is_other ? extra->total_other : row->total.period, whole };
	if (MEASURE_BIT(measure) & MEASURES_OF_MODES)
		return (struct figure){ (is_other ? extra->others : extra->periods)[modes[measure]],
					whole };
	return (struct figure){ is_other ? extra->own_other : row->own.period, whole };
}

/* One number for each member. */
static void numbers_add(const struct report_table *table, const struct row *head, size_t column,
			struct buffer *out)
{
	enum measure measure = table->columns.keys[column]->measure;
	size_t width = measure_width(measure),
	       spare = table->widths[column] - width * table->members.count;

	vector_each(member, &table->members) {
		const struct row *row = histogram_member(table->histogram, head, member->number);
		struct figure figure = report_figure(table->histogram, row, *member, measure);
		size_t start = out->length;

		if (measure_is_share(measure))
			label_percent(figure.part, figure.whole, out);
		else if (measure_is_mean(measure))
			buffer_format(out, "%.1f", figure_ratio(figure));
		else
			buffer_add_decimal(out, figure.part, 0, 0);
		if (table->options->separator || member != table->members.items)
			buffer_pad(out, start, (int)(out->length - start) + 1);
		if (!table->options->separator)
			buffer_pad(out, start,
				   (int)(width + (member == table->members.items ? spare : 0)));
		if (measure_is_share(measure))
			label_colour(&table->options->style, figure.part, figure.whole, start, out);
	}
}

void report_cell_add(const struct report_table *table, const struct row *row, size_t column,
		     struct buffer *out)
{
	const struct sort_key *key = table->columns.keys[column];

	if (key->measure)
		numbers_add(table, row, column, out);
	else
		cell_add(table, row, key, out);
}

/* To a width that the user has given, and between two characters. */
static void cell_cut(const struct report_table *table, size_t column, size_t start,
		     struct buffer *out)
{
	if (!table->options->widths[column] || table->columns.keys[column]->measure ||
	    out->length - start <= table->widths[column])
		return;
	for (out->length = start + table->widths[column];
	     out->length > start && (out->data[out->length] & 0xc0) == 0x80;)
		out->length--;
}

/* Takes away the spaces before a cell. */
static void cell_trim(size_t start, struct buffer *out)
{
	size_t first = start;

	while (first < out->length && out->data[first] == ' ')
		first++;
	if (first > start)
		memmove(out->data + start, out->data + first, out->length - first);
	out->length -= first - start;
}

unsigned report_column_level(const struct report_table *table, size_t column)
{
	const struct sort_keys *keys = &table->options->keys;

	return keys->levels[column - (table->columns.count - keys->count)];
}

void report_level_add(const struct report_table *table, const struct row *row, struct buffer *out)
{
	size_t first = table->columns.count - table->options->keys.count, end = out->length;

	for (size_t i = first; i < table->columns.count; i++) {
		unsigned level = report_column_level(table, i);
		bool is_joined = i > first && report_column_level(table, i - 1) == level;

		if (!row) {
			buffer_add_string(out, i == first ? "" : is_joined ? "+" : " / ");
			buffer_add_string(out, table->columns.keys[i]->heading);
		} else if (level == report_row_level(table->options, row)) {
			if (is_joined && !table->options->separator)
				buffer_fill(out, ' ', end - MIN_OF(end, out->length));
			buffer_add_string(out, is_joined ? gap_of(table) : "");
			size_t start = out->length;

			report_cell_add(table, row, i, out);
			if (!is_joined)
				cell_trim(start, out);
			cell_cut(table, i, start, out);
			end = start + table->widths[i];
		}
	}
}

/* The columns that come before the levels of a hierarchy, or else all. */
static size_t flat_count(const struct report_table *table)
{
	return table->columns.count -
	       (table->options->is_hierarchy ? table->options->keys.count : 0);
}

/* Of the deepest level. */
static size_t indent_of(const struct report_table *table)
{
	const struct report_options *options = table->options;

	return options->is_hierarchy && !options->separator ?
		       (size_t)LEVEL_INDENT * report_row_level(options, &(struct row){ 0 }) :
		       0;
}

static void row_add(const struct report_table *table, const struct row *row, struct buffer *out)
{
	const struct report_options *options = table->options;
	size_t count = flat_count(table);

	if (!options->separator)
		buffer_add_string(out, "  ");
	if (options->is_hierarchy)
		buffer_fill(out, ' ', (size_t)LEVEL_INDENT * report_row_level(options, row));
	for (size_t i = 0; i < count; i++) {
		size_t start = out->length;

		report_cell_add(table, row, i, out);
		cell_cut(table, i, start, out);
		if (table->columns.keys[i]->is_on_right && !options->separator)
			buffer_pad(out, start, (int)table->widths[i]);
		if (i + 1 == table->columns.count)
			break;
		buffer_pad(out, start, -(int)table->widths[i]);
		buffer_add_string(out, gap_of(table));
	}
	if (options->is_hierarchy) {
		buffer_fill(out, ' ', indent_of(table));
		report_level_add(table, row, out);
	}
	buffer_add_char(out, '\n');
}

/* Jobs and trees lie side by side, so each is changed in a copy, whose cache lines are its own. */
static void rows_format(void *context, unsigned worker, void *argument)
{
	const struct report_table *table = context;
	struct call_tree tree = table->trees[worker];
	struct job job = *(struct job *)argument;

	for (const struct row *row = job.rows; row < job.rows + job.count; row++) {
		location_prefetch(table, row);
		row_add(table, row, &job.out);
		if (report_row_has_graph(table, row))
			call_graph_format(&table->graph, report_row_first(table, row),
					  table->members.items->whole, &tree, &job.out);
	}
	table->trees[worker] = tree;
	*(struct job *)argument = job;
}

const char *report_heading(const struct report_table *table, size_t column)
{
	const struct sort_key *key = table->columns.keys[column];

	return key->measure == MEASURE_OVERHEAD && table->histogram->children ? "Self" :
										key->heading;
}

static void level_headings_add(const struct report_table *table, struct buffer *out)
{
	size_t start = out->length;

	buffer_add_string(out, "# ");
	buffer_fill(out, ' ', indent_of(table));
	for (size_t i = 0; i < flat_count(table); i++)
		buffer_format(out, "%*s%s", (int)table->widths[i], report_heading(table, i),
			      gap_of(table));
	size_t middle = out->length;

	report_level_add(table, NULL, out);
	size_t end = out->length;

	buffer_add_char(out, '\n');
	if (table->options->separator)
		return;
	buffer_add_string(out, "# ");
	if (flat_count(table)) {
		buffer_fill(out, '.', middle - start - strlen("#   "));
		buffer_add_string(out, "  ");
	}
	buffer_fill(out, '.', end - middle);
	buffer_add_string(out, "\n#\n");
}

static void headings_add(const struct report_table *table, struct buffer *out)
{
	for (size_t i = 0; i < table->columns.count; i++) {
		const struct sort_key *key = table->columns.keys[i];

		buffer_format(out, "%s%*.*s", i ? gap_of(table) : "# ",
			      (key->heading_on_right ? 1 : -1) * (int)table->widths[i],
			      (int)table->widths[i], report_heading(table, i));
	}
	buffer_add_char(out, '\n');
	if (table->options->separator)
		return;
	for (size_t i = 0; i < table->columns.count; i++) {
		buffer_add_string(out, i ? "  " : "# ");
		buffer_fill(out, '.', table->widths[i]);
	}
	buffer_add_string(out, "\n#\n");
}

bool report_is_member(const struct profile *profile, uint32_t first, uint32_t event)
{
	return profile->events.items[event].covered.samples &&
	       groups_slot(profile->options.groups, event).table == first;
}

void report_events_format(const struct profile *profile, const struct header *header,
			  uint32_t event, struct buffer *out)
{
	const struct groups *groups = profile->options.groups;
	bool is_group = false, is_first = true;

	for (uint32_t i = event + 1; i < header->events.count; i++)
		is_group |= groups_slot(groups, i).table == event &&
			    groups_slot(groups, i).counted != event;
	bool has_braces = is_group && !groups->is_forced;

	buffer_add_string(out, is_group ? "events '" : "event '");
	if (has_braces) {
		buffer_add_printable(
			out, text_of(header->events.items[event]->group_name ?: "anon group"));
		buffer_add_string(out, " { ");
	}
	for (uint32_t member = event; member < profile->events.count; member++) {
		for (uint32_t i = member;
		     report_is_member(profile, event, member) && i < header->events.count; i++) {
			if (groups_slot(groups, i).counted != member)
				continue;
			buffer_add_string(out, is_first ? "" : i == member ? ", " : " + ");
			buffer_add_printable(
				out, text_of(header->events.items[i]->name ?: UNKNOWN_NAME));
			is_first = false;
		}
	}
	buffer_add_string(out, has_braces ? " }'" : "'");
}

struct weight report_event_whole(const struct report_options *options,
				 const struct profile *profile, uint32_t event)
{
	const struct event_weights *weights = &profile->events.items[event];

	return options->is_relative ? weights->passed : weights->covered;
}

static uint64_t other_whole(const struct report_options *options, const struct profile *profile,
			    uint32_t event)
{
	const struct event_weights *weights = &profile->events.items[event];

	return options->is_relative ? weights->other_passed : weights->other_covered;
}

uint64_t report_event_period(const struct report_options *options, const struct profile *profile,
			     uint32_t event)
{
	return profile->options.latency == LATENCY_AS_WEIGHT ?
		       other_whole(options, profile, event) :
		       report_event_whole(options, profile, event).period;
}

void report_title_format(const struct report_options *options, const struct profile *profile,
			 const struct header *header, uint32_t event, struct buffer *out)
{
	struct weight weight = { 0 };
	const char *unit = " KMG";

	for (uint32_t i = event; i < profile->events.count; i++)
		if (report_is_member(profile, event, i))
			weight_add(&weight,
				   (struct weight){ report_event_whole(options, profile, i).samples,
						    report_event_period(options, profile, i) });
	/* perf's rounding, which tools that read this line expect. */
	for (; weight.samples > 1000 && unit[1]; unit++)
		weight.samples /= 1000;
	buffer_format(out, "# Samples: %lu%c of ", weight.samples, *unit);
	report_events_format(profile, header, event, out);
	if (options->time_ranges)
		buffer_format(out, " (time slices: %s)", options->time_ranges);
	if (profile->options.weighing == WEIGH_LATENCIES)
		buffer_format(out, "\n# Total weight : %lu\n# Sort order   : %s\n", weight.period,
			      options->sort_order);
	else
		buffer_format(out, "\n# Event count (approx.): %lu\n", weight.period);
	if (options->socket)
		buffer_format(out, "# Processor Socket: %s\n", options->socket);
	buffer_add_string(out, "#\n");
}

/* Writes and frees `out`, unless there has been an error. */
static struct error *text_print(struct error *error, struct buffer *out)
{
	if (!error)
		error = spool_print(out);
	buffer_free(out);
	return error;
}

static struct error *jobs_print(struct report_table *table, struct job *jobs, size_t count)
{
	struct pool *pool =
		pool_new(table->options->workers, POOL_SPARE_UNEVEN, rows_format, table);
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
static struct error *table_print(struct report_table *table, const struct header *header,
				 uint32_t event, size_t *next)
{
	const struct report_options *options = table->options;
	AUTO_VECTOR VECTOR(struct job) jobs = { 0 };
	struct buffer out = { 0 };

	for (size_t size = JOB_SIZE; *next < table->histogram->rows.count; ++*next) {
		const struct row *row = &table->histogram->rows.items[*next];

		if (row_event(table, row) != event)
			break;
		if (!report_row_is_shown(table, row))
			continue;
		if (size >= JOB_SIZE ||
		    row != vector_last(&jobs)->rows + vector_last(&jobs)->count) {
			vector_push(&jobs, (struct job){ row });
			size = 0;
		}
		vector_last(&jobs)->count++;
		size += 1 + (report_row_has_graph(table, row) ?
				     GRAPH_SIZE + report_row_first(table, row)->size :
				     0);
	}
	if (!options->is_quiet) {
		report_title_format(options, table->histogram->profile, header, event, &out);
		(options->is_hierarchy ? level_headings_add : headings_add)(table, &out);
	}
	TRY(text_print(NULL, &out));
	TRY(jobs_print(table, jobs.items, jobs.count));
	buffer_add_string(&out, "\n\n");
	return text_print(NULL, &out);
}

static void columns_choose(struct report_table *table)
{
	const struct report_options *options = table->options;
	bool children = table->histogram->children;
	/* As in perf, --sort latency puts that in place of the overhead. */
	bool has_overhead = options->shows_latency || !options->is_by_latency;
	const struct {
		enum measure measure;
		bool is_shown;
	} usual[] = {
		{ MEASURE_LATENCY_CHILDREN, children && options->is_by_latency },
		{ MEASURE_CHILDREN, children && has_overhead },
		{ MEASURE_LATENCY_CHILDREN, children && options->shows_latency },
		{ MEASURE_LATENCY, options->is_by_latency },
		{ MEASURE_OVERHEAD, has_overhead },
		{ MEASURE_LATENCY, options->shows_latency },
		{ MEASURE_KERNEL, options->shows_modes },
		{ MEASURE_USER, options->shows_modes },
		{ MEASURE_SAMPLES, options->shows_samples },
		{ MEASURE_PERIOD, options->shows_period },
	};

	for (size_t i = 0; i < COUNT_OF(usual); i++)
		if (usual[i].is_shown && !options->has_only_fields)
			sort_keys_include(&table->columns, sort_key_of_measure(usual[i].measure));
	/* The keys of a hierarchy come last, in the order of their levels. */
	for (size_t i = 0; i < options->fields.count; i++)
		if (options->fields.keys[i]->measure || !options->is_hierarchy)
			sort_keys_include(&table->columns, options->fields.keys[i]);
	for (size_t i = 0; i < options->order.count; i++)
		if (options->order.keys[i]->measure ||
		    (!options->is_hierarchy &&
		     sort_keys_hold(&options->keys, options->order.keys[i])))
			sort_keys_include(&table->columns, options->order.keys[i]);
	for (size_t i = 0; i < options->keys.count; i++)
		sort_keys_include(&table->columns, options->keys.keys[i]);
}

void report_table_start(struct report_table *table, const struct report_options *options,
			const struct histogram *histogram, uint32_t event)
{
	const struct profile *profile = histogram->profile;

	vector_free(&table->members);
	*table = (struct report_table){
		options,
		histogram,
		{ &options->graph, &options->style, histogram, options->separator ?: ";",
		  options->keys.count &&
			  options->keys.keys[0]->location_parts == LOCATION_FUNCTION },
	};
	columns_choose(table);
	for (uint32_t i = event; i < profile->events.count; i++)
		if (report_is_member(profile, event, i))
			vector_push(&table->members,
				    (struct member){ i - event,
						     report_event_whole(options, profile, i).period,
						     other_whole(options, profile, i) });
	for (size_t i = 0; i < table->columns.count; i++) {
		const struct sort_key *column = table->columns.keys[i];

		size_t numbers = measure_width(column->measure) * MAX_OF(table->members.count, 1);

		table->widths[i] = options->widths[i] ?: strlen(column->heading);
		if (column->measure)
			table->widths[i] = MAX_OF(
				numbers, options->widths[i] ?: strlen(report_heading(table, i)));
	}
}

struct histogram report_histogram(const struct report_options *options,
				  const struct profile *profile, bool children, bool callers_first)
{
	unsigned measures = options->fields.measures | options->order.measures;

	return (struct histogram){
		.profile = profile,
		.location_parts = options->keys.location_parts |
				  (options->style.is_verbose ? LOCATION_PATH : 0),
		.children = children,
		.callers_first = callers_first,
		.has_extras = profile->options.latency || options->shows_modes ||
			      measures & (MEASURES_OF_MODES | MEASURES_OF_WEIGHTS),
		.function_part = options->function_part,
	};
}

struct location_detail report_detail(const struct report_options *options, bool inlines)
{
	bool has_graph = options->graph.form != GRAPH_NONE;
	bool credits_inlined =
		options->credits_inlined && options->keys.location_parts & LOCATION_FUNCTION;

	return (struct location_detail){
		inlines || credits_inlined,
		options->keys.location_parts & (LOCATION_FILE | LOCATION_LINE) ||
			(has_graph && options->graph.detail != BY_FUNCTION),
		has_graph && options->graph.detail == BY_ADDRESS, credits_inlined
	};
}

struct error *report_print(const struct report_options *options, struct histogram *histogram,
			   const struct header *header)
{
	AUTO_FREE struct call_tree *trees = memory_new(options->workers, sizeof(*trees));
	size_t event_count = histogram->profile->events.count, next = 0;
	AUTO_FREE struct report_table *tables = memory_new(event_count, sizeof(*tables));
	struct error *error = NULL;

	for (uint32_t event = 0; event < event_count; event++) {
		report_table_start(&tables[event], options, histogram, event);
		tables[event].trees = trees;
	}
	rows_sort_and_measure(histogram, tables, options);
	for (uint32_t event = 0; event < event_count; event++) {
		if (!error && tables[event].members.count)
			error = table_print(&tables[event], header, event, &next);
		vector_free(&tables[event].members);
	}
	for (size_t i = 0; i < options->workers; i++)
		call_tree_free(&trees[i]);
	return error;
}
