#include "view/report.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "analysis/quality.h"
#include "cmd/commands.h"
#include "cmd/input.h"
#include "cmd/inspect.h"

#define DEFAULT_KEYS "comm,dso,symbol"
/* On a terminal: about what the other columns take, and the least that is left for a name. */
#define OTHER_COLUMNS_WIDTH 50
#define LEAST_NAME_WIDTH 50

struct settings {
	struct input_settings input;
	struct inspect_settings inspect;
	struct report_options report;
	const char *sort;
	bool is_plain, no_children, is_inverted, full_names, wants_graph;
};

static struct error *graph_parse(void *context, const char *value)
{
	struct settings *settings = context;

	TRY(call_graph_parse(&settings->report.graph, value));
	settings->wants_graph = settings->report.graph.form != GRAPH_NONE;
	return NULL;
}

static struct error *limit_parse(void *context, const char *value)
{
	struct report_options *report = &((struct settings *)context)->report;
	char *end;

	report->graph.threshold = report->least_percent = strtod(value, &end);
	if (end == value || *end || !(report->least_percent >= 0 && report->least_percent <= 100))
		return error_new("'%s' is not a number from 0 to 100", value);
	return NULL;
}

static struct error *percentage_parse(void *context, const char *value)
{
	bool is_relative = !strcmp(value, "relative");

	((struct settings *)context)->report.is_relative = is_relative;
	if (!is_relative && strcmp(value, "absolute") != 0)
		return error_new("'%s' is neither relative nor absolute", value);
	return NULL;
}

#define FIELD_OF(field) OPTION_FIELD(struct settings, field)

static const struct option options[] = {
	{ 0, "stdio", NULL, "Print plain text.", FIELD_OF(is_plain) },
	{ 's', "sort", "KEYS",
	  "What makes a row: comm, pid, tid, tgid, dso, symbol, cpu, srcline, srcfile, state or "
	  "trace. "
	  "The "
	  "default is " DEFAULT_KEYS ", and a leading + adds to it.",
	  FIELD_OF(sort) },
	{ 0, "no-children", NULL,
	  "Count a sample only where it fell. The default, --children, also counts it once for "
	  "each "
	  "function in its stack.",
	  FIELD_OF(no_children) },
	{ 'g', "call-graph", "HOW",
	  "How to show stacks, as words with commas: graph, fractal, flat, folded or none; the "
	  "least "
	  "percentage (0.5); caller or callee first; by function, srcline or address; with a "
	  "percent, "
	  "period or count.",
	  OPTION_PARSER(graph_parse), .implied = "graph", .takes_next_word = true },
	{ 'G', "inverted", NULL, "The same as -g caller.", FIELD_OF(is_inverted) },
	{ 'n', "show-nr-samples", NULL, "Add a column with the number of samples.",
	  FIELD_OF(report.shows_samples) },
	{ 0, "show-total-period", NULL, "Add a column with the sum of their periods.",
	  FIELD_OF(report.shows_period) },
	{ 0, "percent-limit", "PERCENT", "Leave out the rows and branches below this share.",
	  OPTION_PARSER(limit_parse) },
	{ 0, "percentage", "OF",
	  "absolute: shares of all samples (the default); relative: of those "
	  "that pass the filters.",
	  OPTION_PARSER(percentage_parse) },
	{ 't', "field-separator", "TEXT",
	  "Put this between columns. Within a name it becomes a dot.", FIELD_OF(report.separator) },
	{ 0, "full-names", NULL, "On a terminal too, keep the template arguments of long names.",
	  FIELD_OF(full_names) },
	{ 'q', "quiet", NULL, "Leave out the lines that start with #.", FIELD_OF(report.is_quiet) },
	{ 0, "stats", NULL, "Show only how many records there are of each type.",
	  FIELD_OF(inspect.stats) },
	{ 'd', NULL, "LIST", "The same as --dsos.", FIELD_OF(input.dsos) },
	{ 0 },
};

static struct error *keys_choose(struct settings *settings, const struct header *header)
{
	struct sort_keys *keys = &settings->report.keys;
	const char *sort = settings->sort;
	bool only_tracepoints = true;

	vector_each(event, &header->events) {
		const struct event_attr *attr = &(*event)->attr;

		only_tracepoints &=
			attr->type == PERF_TYPE_TRACEPOINT ||
			(attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY);
	}
	only_tracepoints &= header->features[FEATURE_TRACING_DATA].present;
	if (!sort || *sort == '+')
		TRY(sort_keys_add(keys, only_tracepoints ? "trace" : DEFAULT_KEYS));
	return sort ? error_prefix(sort_keys_add(keys, sort + (*sort == '+')), "--sort") : NULL;
}

static struct error *graph_choose(struct settings *settings, const struct input *input,
				  struct histogram *histogram)
{
	struct call_graph_options *graph = &settings->report.graph;
	bool has_stacks = false;

	vector_each(event, &input->header->events)
		has_stacks |= event_has_stacks(*event);
	if (settings->wants_graph && !has_stacks)
		return error_new("-g: %s has no stacks; record with -g",
				 reader_name(input->reader));
	if (!has_stacks)
		graph->form = GRAPH_NONE;
	histogram->children = has_stacks && !settings->no_children;
	histogram->callers_first = settings->is_inverted || graph->order == ORDER_CALLER ||
				   (graph->order == ORDER_DEFAULT && histogram->children);
	return NULL;
}

static size_t name_width(const struct settings *settings)
{
	struct winsize size;

	if (settings->full_names || ioctl(STDOUT_FILENO, TIOCGWINSZ, &size))
		return 0;
	return (size_t)MAX_OF(size.ws_col - OTHER_COLUMNS_WIDTH, LEAST_NAME_WIDTH);
}

/* A column that a filter leaves only one value for is stated once, above the tables. */
static void key_hoist(struct report_options *report, const char *key, const struct strings *values,
		      struct buffer *out)
{
	size_t count = report->keys.count;

	if (values->texts.count == 1)
		sort_keys_hide(&report->keys, key);
	if (report->keys.count == count)
		return;
	buffer_format(out, "# %s: ", key);
	buffer_add_printable(out, values->texts.items[0]);
	buffer_add_char(out, '\n');
}

static struct error *preface_print(struct settings *settings, const struct input *input,
				   bool children)
{
	AUTO_BUFFER struct buffer out = { 0 };
	struct quality quality = { 0 };

	/* With children, the callers of the chosen code have rows too. */
	if (!children)
		key_hoist(&settings->report, "dso", &input->filter.dsos, &out);
	key_hoist(&settings->report, "comm", &input->filter.comms, &out);
	if (!children)
		key_hoist(&settings->report, "symbol", &input->filter.symbols, &out);
	if (settings->report.is_quiet)
		return NULL;
	quality_measure(&quality, input->replay, input->header);
	quality_format(&quality, "# ", &out);
	buffer_format(&out, "#\n# Total Lost Samples: %lu\n#\n", quality.lost);
	quality_free(&quality);
	return command_print(&out);
}

static struct error *report_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	struct report_options *report = &settings->report;
	AUTO_INPUT struct input input = { 0 };
	CLEANUP(histogram_free) struct histogram histogram = { 0 };
	bool is_done = false;

	if (report->separator && (!*report->separator || *report->separator == '.'))
		return error_new("-t: a separator cannot be empty or start with a dot");
	TRY(input_open(&input, &settings->input, invocation->warnings));
	TRY(keys_choose(settings, input.header));
	TRY(inspect_run(&settings->inspect, input.reader, &is_done));
	if (is_done)
		return NULL;
	TRY(graph_choose(settings, &input, &histogram));
	bool has_graph = report->graph.form != GRAPH_NONE,
	     has_stacks = has_graph || histogram.children;

	TRY(input_profile(
		&input,
		(struct profile_options){
			.origin_parts = report->keys.origin_parts,
			.detail.inlines = has_stacks && !settings->input.no_inline,
			.detail.lines = report->keys.place_parts & (PLACE_FILE | PLACE_LINE) ||
					(has_graph && report->graph.detail != BY_FUNCTION),
			.detail.addresses = has_graph && report->graph.detail == BY_ADDRESS,
			.stacks = has_stacks,
		}));
	histogram.profile = input.profile;
	histogram.place_parts = report->keys.place_parts;
	progress_set(input.progress, "sorting", -1);
	histogram_build(&histogram);
	progress_set_writing(input.progress, STDOUT_FILENO);

	report->workers = input.workers;
	report->time_ranges = settings->input.times;
	report->style.name_width = name_width(settings);
	report->style.full_paths = settings->input.full_paths;
	label_style_find_overloads(&report->style, &input.profile->places);
	TRY(preface_print(settings, &input, histogram.children));
	return report_print(report, &histogram, input.header);
}

static void report_release(void *context)
{
	label_style_free(&((struct settings *)context)->report.style);
}

const struct command report_command = {
	.syntax = {
		.command = "report",
		.groups = (const struct option_group[]){
			{ "Output", options },
			INPUT_GROUPS(struct settings),
			{ "About the recording", inspect_options, offsetof(struct settings, inspect) },
			{ 0 },
		},
		.lacking = "-b --branch-stack -F --fields -H --hierarchy -M --disassembler-style -m "
			   "--modules -p --parent -T --threads -U --hide-unresolved -v --verbose -w "
			   "--column-widths -x --exclude-other --addr2line --asm-raw --branch-history "
			   "--demangle-kernel --disable-order --group --group-sort-idx --gtk "
			   "--ignore-callees --ignore-vmlinux --itrace --mem-mode --mmaps --ns --objdump "
			   "--percent-type --prefix --prefix-strip --pretty --raw-trace --samples "
			   "--show-cpu-utilization --showcpuutilization --show-on-off-events --show-ref-call-graph --skip-empty "
			   "--socket-filter --source --stdio-color --stitch-lbr --switch-off --switch-on "
			   "--symbol-filter --tasks --time-quantum --total-cycles --tui",
	},
	.summary = "Show where a recording's time went.",
	.examples = "perch report --stdio\n"
		    "perch report --no-children -g callee --percent-limit 1\n"
		    "perch report --sort srcline -g none --symbols main",
	.settings_size = sizeof(struct settings),
	.defaults = &(const struct settings){ .report.graph.threshold = 0.5 },
	.run = report_run,
	.release = report_release,
};
