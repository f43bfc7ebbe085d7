/* `stat report`, and the flags for output that `stat` shares with it. */
#include <unistd.h>

#include "analysis/stat/stat_reader.h"
#include "cmd/record/stat.h"
#include "input/input.h"

#define FIELD_OF(field) OPTION_FIELD(struct stat_settings, field)

struct error *stat_output_settle(struct stat_settings *settings,
				 const struct invocation *invocation)
{
	struct counts_style *style = &settings->output.style;
	enum aggregation *chosen = &settings->table.aggregation;

	if (style->separator && style->is_json)
		return error_new("-x and -j each choose a format; use one of them");
	if (style->separator && (!*style->separator || strpbrk(style->separator, "\"\n")))
		return error_new("-x needs a separator without quotes or new lines, such as -x,");
	if (style->separator && !strcmp(style->separator, "\\t"))
		style->separator = "\t";
	if (settings->output.path && settings->output.fd != STDERR_FILENO)
		return error_new("-o and --log-fd each choose the output; use one of them");
	style->is_metric_only = settings->metric_only == CHOICE_YES;
	style->is_as_perf = invocation_is_as_perf(invocation);
	*chosen = BY_NOTHING;
	for (enum aggregation each = 0; each < BY_NOTHING; each++) {
		if (settings->aggregations[each] && *chosen != BY_NOTHING)
			return error_new(
				"-A and the --per flags each choose the rows; use one of them");
		*chosen = settings->aggregations[each] ? each : *chosen;
	}
	return NULL;
}

struct report {
	struct stat_settings *settings;
	struct stat_reader counts;
	struct metric_plan plan;
	struct derived_metrics derived;
	struct counts_output output;
};

/* Without a flag, the rows are those of the recorder, as far as the file tells them. */
static struct error *rows_choose(struct stat_reader *counts, struct counter_table *table)
{
	table->skips_scaling |= counts->skips_scaling;
	if (table->aggregation != BY_NOTHING)
		return stat_reader_attach(counts, table);
	table->aggregation = counts->aggregation;
	table->cache_level = counts->cache_level;
	if (!warnings_absorb(counts->warnings, stat_reader_attach(counts, table)))
		return NULL;
	table->aggregation = BY_NOTHING;
	return stat_reader_attach(counts, table);
}

static void subject_format(struct reader *reader, struct buffer *out)
{
	struct cursor in = header_feature(reader_header(reader), FEATURE_CMDLINE);

	buffer_add_char(out, '\'');
	if (reader_layout(reader).is_pipe) {
		buffer_add_string(out, "pipe");
		cursor_fail(&in);
	}
	for (uint32_t left = cursor_u32(&in); left && !in.overrun; left--) {
		buffer_add_text(out, feature_text_decode(&in));
		buffer_add_string(out, left > 1 ? " " : "");
	}
	buffer_add_char(out, '\'');
}

static struct error *report_print(struct report *report)
{
	struct stat_settings *settings = report->settings;
	struct stat_reader *counts = &report->counts;
	AUTO_BUFFER struct buffer subject = { 0 };
	struct counts_totals totals = {};

	TRY(stat_reader_start(counts));
	TRY(rows_choose(counts, &settings->table));
	report->plan.skips_ratios = stat_reader_has_repeats(counts);
	derived_metrics_choose(&report->derived, &settings->table, &report->plan);
	settings->output.style.has_intervals = counts->interval;
	TRY(counts_output_open(&report->output, &settings->output));
	while (counts->has_round) {
		stat_reader_measure(counts, &settings->table, false);
		if (counts->interval)
			TRY(counts_output_interval(&report->output, &report->derived,
						   counts->time));
		TRY(stat_reader_next(counts));
	}
	counts->readings.count = 0;
	stat_reader_measure(counts, &settings->table, true);
	subject_format(counts->reader, &subject);
	totals.subject = buffer_string(&subject);
	running_stats_add(&totals.elapsed, (double)counts->time);
	TRY(counts_output_totals(&report->output, &report->derived, &totals));
	return atomic_file_publish(&report->output.file, false);
}

static struct error *report_run(void *untyped, struct invocation *invocation)
{
	struct stat_settings *settings = untyped;
	struct input_settings input = { .path = settings->recording, .force = settings->force };
	struct report report = { settings, { .warnings = invocation->warnings } };

	if (settings->events.requests.count || settings->metrics.count)
		return error_new(
			"stat report shows all the events of its file; leave out -e and -M");
	if (settings->output.path &&
	    input_is_at(&(struct input){ .settings = &input, .path = input.path ?: "perf.data" },
			settings->output.path))
		return error_new("-o would replace the recording; choose another file");
	TRY(stat_output_settle(settings, invocation));
	TRY(input_reader_open(&input, invocation->warnings, &report.counts.reader));
	struct error *error = report_print(&report);

	counts_output_close(&report.output);
	derived_metrics_free(&report.derived);
	counter_table_free(&settings->table);
	stat_reader_free(&report.counts);
	reader_close(report.counts.reader);
	return error;
}

static struct error *cache_parse(void *untyped, const char *value)
{
	struct stat_settings *settings = untyped;
	uint64_t level = 0;

	if (*value && ((*value | 0x20) != 'l' || !text_number(text_of(value + 1), 10, &level) ||
		       !level || level > 4))
		return error_new("'%s' is not a level from L1 to L4", value);
	settings->aggregations[BY_CACHE] = true;
	settings->table.cache_level = (unsigned)level;
	return NULL;
}

const struct option stat_row_options[] = {
	{ 'A', "no-aggr", NULL, "Show each CPU, and each numbered PMU.",
	  FIELD_OF(aggregations[BY_CPU]) },
	{ 0, "per-core", NULL, "Show each core.", FIELD_OF(aggregations[BY_CORE]) },
	{ 0, "per-cache", "LEVEL", "Show each cache of a level such as L2, or else of the last.",
	  OPTION_PARSER(cache_parse), .implied = "" },
	{ 0, "per-cluster", NULL, "Show each cluster of cores.",
	  FIELD_OF(aggregations[BY_CLUSTER]) },
	{ 0, "per-die", NULL, "Show each die.", FIELD_OF(aggregations[BY_DIE]) },
	{ 0, "per-socket", NULL, "Show each socket.", FIELD_OF(aggregations[BY_SOCKET]) },
	{ 0, "per-node", NULL, "Show each NUMA node.", FIELD_OF(aggregations[BY_NODE]) },
	{ 0, "per-thread", NULL, "Show each thread of -p, -t or --tree.",
	  FIELD_OF(aggregations[BY_THREAD]) },
	{ 0, "hide-zero-events", NULL, "Leave out the rows in which nothing was counted.",
	  FIELD_OF(output.style.hides_zeros) },
	{ 0, "summary", NULL, "Print the totals after the intervals.",
	  FIELD_OF(output.has_summary) },
	{ 0 },
};

const struct option stat_format_options[] = {
	{ 'x', "field-separator", "SEP", "Print separated values, in quotes where they need them.",
	  FIELD_OF(output.style.separator) },
	{ 0, "no-csv-summary", NULL, "With -x, do not start the lines of --summary with that word.",
	  FIELD_OF(output.style.hides_summary_label) },
	{ 'j', "json-output", NULL, "Print a JSON object on each line.",
	  FIELD_OF(output.style.is_json) },
	{ 0, "metric-only", NULL, "Print only the derived figures, side by side.",
	  OPTION_AS(OPTION_CHOICE, struct stat_settings, metric_only) },
	{ 0, "no-scale", NULL, "Do not scale up the counts of events that took turns.",
	  FIELD_OF(table.skips_scaling) },
	{ 'B', "big-num", NULL,
	  "Group digits as the locale does. The default, but never with -x or -j.",
	  FIELD_OF(output.groups_digits) },
	{ 'o', "output", "FILE",
	  "Write here, not to standard error. After 'record', it names the recording.",
	  FIELD_OF(output.path) },
	{ 0, "append", NULL, "Add to the file of -o.", FIELD_OF(output.appends) },
	{ 0, "log-fd", "N", "Write to this descriptor.", FIELD_OF(output.fd) },
	{ 0 },
};

static const struct option file_options[] = {
	{ 'i', "input", "FILE", "The file of stat record, or - for standard input.",
	  FIELD_OF(recording) },
	{ 'f', "force", NULL, "Read it even if it belongs to another user.", FIELD_OF(force) },
	{ 0 },
};

const struct command stat_report_command = {
	.syntax = { .command = "stat report",
		    .groups = (const struct option_group[]){ { "Input", file_options },
							     { "Rows", stat_row_options },
							     { "Format", stat_format_options },
							     { 0 } } },
	.summary = "Show the counts that stat record stored.",
	.examples = "perch stat report -i counts.data --per-socket\n",
	.settings_size = sizeof(struct stat_settings),
	.run = report_run,
};
