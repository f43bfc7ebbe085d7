/* The flags of report and top for the layout of a table, and for further ways to divide samples. */
#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "cmd/report/report.h"

#define DEFAULT_PARENT "^sys_|^do_page_fault"
#define DEFAULT_QUANTUM (NS_PER_SECOND / 10)

static bool terminal_has_colour(void)
{
	const char *terminal = getenv("TERM") ?: "dumb", *no_colour = getenv("NO_COLOR") ?: "";

	return isatty(STDOUT_FILENO) && !*no_colour && strcmp(terminal, "dumb") != 0;
}

struct error *colour_parse(void *is_coloured, const char *value)
{
	*(bool *)is_coloured =
		!strcmp(value, "always") || (!strcmp(value, "auto") && terminal_has_colour());
	if (!text_has_word("always never auto", text_of(value)))
		return error_new("'%s' is not always, never or auto", value);
	return NULL;
}

static struct error *widths_parse(void *options, const char *value)
{
	return report_widths_parse(options, value);
}

static struct error *pattern_parse(void *pattern, const char *value)
{
	return function_pattern_set(pattern, value);
}

static struct error *quantum_parse(void *quantum, const char *value)
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	char *unit;
	double length = strtod(value, &unit);

	for (size_t i = 0; i < COUNT_OF(units); i++) {
		if (text_is(text_trim(text_of(unit)), units[i]) && length >= 1 && length < 0x1p63) {
			*(uint64_t *)quantum = (uint64_t)round(length);
			return NULL;
		}
		length *= 1000;
	}
	return error_new("'%s' is not a length of time in s, ms, us or ns, such as 100ms", value);
}

static struct error *pretty_parse(void *is_raw, const char *value)
{
	*(bool *)is_raw = !strcmp(value, "raw");
	if (!text_has_word("normal raw", text_of(value)))
		return error_new("'%s' is neither normal nor raw", value);
	return NULL;
}

#define FIELD_OF(field) OPTION_FIELD(struct report_settings, field)
#define PARSED_BY(function, field) OPTION_FIELD_PARSER(function, struct report_settings, field)

const struct option report_layout_options[] = {
	{ 'H', "hierarchy", NULL,
	  "Nest the rows: each sort key divides the rows of the one before it. Keys in braces, as "
	  "in {comm,dso},symbol, share a level.",
	  FIELD_OF(report.is_hierarchy) },
	{ 'w', "column-widths", "LIST",
	  "The width of each column, where 0 is as wide as it needs. Longer names are cut.",
	  PARSED_BY(widths_parse, report) },
	{ 'v', "verbose", NULL,
	  "Show the paths of binaries and the addresses of functions. With --total-cycles, show "
	  "branch counters as numbers.",
	  FIELD_OF(report.style.is_verbose) },
	{ 0, "group-sort-idx", "N", "Order a group's rows by its event number N. The first is 0.",
	  FIELD_OF(report.ranking_member) },
	{ 0, "ignore-callees", "REGEX",
	  "Count a sample in the outermost function of its stack that matches, and drop its "
	  "callees.",
	  PARSED_BY(pattern_parse, ignores_callees) },
	{ 0, "raw-trace", NULL,
	  "Show a tracepoint's fields as NAME=VALUE, without its print format.",
	  FIELD_OF(has_raw_traces) },
	{ 0 },
};

const struct option report_analysis_options[] = {
	{ 0, "latency", NULL,
	  "Weigh samples by wall time: divide each period by the number of threads that ran. It "
	  "needs record --latency.",
	  FIELD_OF(wants_latency) },
	{ 0, "parallelism", "LIST", "Only samples taken while so many threads ran, such as 1,4-8.",
	  FIELD_OF(input.parallelism) },
	{ 'p', "parent", "REGEX",
	  "Add the sort key parent: the function in a sample's stack that matches. The default "
	  "is " DEFAULT_PARENT ".",
	  PARSED_BY(pattern_parse, parent) },
	{ 'x', "exclude-other", NULL, "Only samples that have such a parent.",
	  FIELD_OF(needs_parent) },
	{ 0, "symbol-filter", "TEXT", "Only the rows of functions whose names hold this.",
	  FIELD_OF(report.function_part) },
	{ 0, "socket-filter", "N", "Only samples from the CPUs of this socket.",
	  FIELD_OF(input.socket) },
	{ 0, "show-cpu-utilization", NULL,
	  "Add columns with the kernel's and the user's part of Self.",
	  FIELD_OF(report.shows_modes) },
	{ 0, "showcpuutilization", NULL, "The same.", FIELD_OF(report.shows_modes) },
	{ 0, "time-quantum", "TIME", "The length of a slice for --sort time. The default is 100ms.",
	  PARSED_BY(quantum_parse, time_quantum) },
	{ 0, "ns", NULL, "Show those times in nanoseconds.",
	  FIELD_OF(report.style.has_nanoseconds) },
	{ 0, "stdio-color", "WHEN",
	  "Colour the shares in plain text always, never (the default), or on a terminal (auto).",
	  PARSED_BY(colour_parse, report.style.is_coloured), .implied = "always",
	  .takes_next_word = true },
	{ 0, "show-ref-call-graph", NULL,
	  "Show the call graphs of the events that have stacks, as is always done.",
	  .type = OPTION_ALWAYS },
	{ 0 },
};

const struct option report_task_options[] = {
	{ 0, "tasks", NULL, "Show only the threads, each under the one that made it.",
	  FIELD_OF(shows_tasks) },
	{ 0, "mmaps", NULL, "The same, with what each had mapped at the end.",
	  FIELD_OF(shows_mappings) },
	{ 'T', "threads", NULL, "After the tables, show each thread's counts. It needs record -s.",
	  FIELD_OF(shows_threads) },
	{ 0, "pretty", "STYLE", "For those: normal, or raw for a line for each event.",
	  PARSED_BY(pretty_parse, has_raw_threads) },
	{ 0, "no-skip-empty", NULL,
	  "With --stats, list the counts that are 0 too. --skip-empty is the default.",
	  FIELD_OF(inspect.keeps_empty) },
	{ 0, "disable-order", NULL,
	  "With -D, leave the records in the file's order, as is always done.",
	  .type = OPTION_ALWAYS },
	{ 0 },
};

static struct error *latency_plan(struct report_settings *settings, const struct input *input,
				  struct profile_options *profile)
{
	struct report_options *report = &settings->report;
	enum measure first = sort_keys_first_measure(
		report->has_only_fields && !report->order.measures ? &report->fields :
								     &report->order);
	bool is_named = (report->order.measures | report->fields.measures) & MEASURES_OF_LATENCY;
	bool can_weigh =
		profile->weighing == WEIGH_PERIODS && !input_settings_merge(input->settings);
	struct error *lack = header_check_switches(input->header);

	report->is_by_latency = settings->wants_latency || MEASURE_BIT(first) & MEASURES_OF_LATENCY;
	/* Other recordings have switches too, and the programs that read their reports expect no
	 * such column. */
	report->shows_latency =
		settings->wants_latency || (!lack && can_weigh && !report->is_by_latency &&
					    header_has_flag(input->header, "--latency"));
	if (report->shows_latency || is_named)
		profile->latency = report->is_by_latency ? LATENCY_AS_WEIGHT : LATENCY_AS_OTHER;
	if (profile->latency || profile->dimensions & DIMENSION_BIT(DIMENSION_PARALLELISM))
		TRY(error_prefix(lack, "latency and parallelism"));
	error_free(lack);
	if (profile->latency && !can_weigh)
		return error_new("latency is of the samples of one recording; give one -i, and "
				 "leave out -b and --mem-mode");
	return NULL;
}

static struct error *patterns_plan(struct report_settings *settings, const struct input *input,
				   const struct outline *outline, struct profile_options *profile)
{
	bool has_parents =
		settings->needs_parent || profile->dimensions & DIMENSION_BIT(DIMENSION_PARENT);

	if (!has_parents && !settings->ignores_callees.is_set)
		return NULL;
	if (input->query || profile->weighing == WEIGH_BRANCHES || profile->history)
		return error_new("parents and --ignore-callees need the stacks of a recording; "
				 "leave out --from, -b and --branch-history");
	if (!header_has_stacks(input->header))
		warnings_add(input->warnings,
			     "%s has no stacks, so only the function in which a sample fell can "
			     "match; record with -g",
			     input->name);
	if (has_parents && !settings->parent.is_set)
		TRY(function_pattern_set(&settings->parent, DEFAULT_PARENT));
	profile->stacks = true;
	profile->parent = has_parents ? &settings->parent : NULL;
	profile->ignores_callees =
		settings->ignores_callees.is_set ? &settings->ignores_callees : NULL;
	profile->needs_parent = settings->needs_parent;
	profile->takes_outermost_parent = outline->callers_first;
	return NULL;
}

struct error *report_plan_analysis(struct report_settings *settings, const struct input *input,
				   const struct outline *outline, struct profile_options *profile)
{
	struct report_options *report = &settings->report;

	if (report->function_part && !(report->keys.location_parts & LOCATION_FUNCTION))
		return error_new("--symbol-filter chooses among the rows of functions; add symbol "
				 "to --sort");
	if (report->function_part && report->is_relative)
		return error_new("--symbol-filter changes no share; for --percentage relative, use "
				 "--symbols");
	if ((report->keys.location_parts & LOCATION_SIZE || report->style.is_verbose) &&
	    input_settings_merge(input->settings))
		return error_new("%s: functions that are merged by name have no size and no "
				 "address; give one -i",
				 report->style.is_verbose ? "-v" : "symbol_size");
	profile->sums_weights =
		(report->order.measures | report->fields.measures) & MEASURES_OF_WEIGHTS;
	if (profile->sums_weights &&
	    (profile->weighing == WEIGH_BRANCHES || input_settings_merge(input->settings)))
		return error_new("weight1 to weight3 are means of the samples of one recording; "
				 "give one -i, and add --no-branch-stack");
	profile->time_quantum = settings->time_quantum ?: DEFAULT_QUANTUM;
	profile->has_raw_traces = settings->has_raw_traces;
	report->style.has_nanoseconds |= profile->time_quantum % 1000 != 0;
	TRY(latency_plan(settings, input, profile));
	return patterns_plan(settings, input, outline, profile);
}
