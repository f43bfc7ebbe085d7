#include "cmd/report/diff.h"

#include <math.h>

#include "cmd/commands.h"
#include "cmd/report/report.h"

#define DEFAULT_KEYS "dso,symbol"
#define STATUS_REGRESSION 1
#define STATUS_ERROR 2

static struct error *factors_parse(struct comparison_style *style, const char *value)
{
	struct text rest = text_after(text_of(value), strlen("wdiff")), word;
	uint64_t first, second;

	if (!text_split(&rest, ':', &word) || word.length || !text_split(&rest, ',', &word) ||
	    !text_number(word, 10, &first) || !text_number(rest, 10, &second))
		return error_new("'%s' needs two whole factors, as in wdiff:1,2", value);
	style->factors[0] = (double)first;
	style->factors[1] = (double)second;
	style->computation = COMPUTE_WEIGHTED;
	return NULL;
}

static struct error *computation_parse(void *context, const char *value)
{
	static const char *const names[] = { [COMPUTE_DELTA_ABS] = "delta-abs", "delta", "ratio" };

	for (unsigned i = COMPUTE_DELTA_ABS; i < COUNT_OF(names); i++) {
		if (!strcmp(value, names[i])) {
			((struct diff_settings *)context)->style.computation = i;
			return NULL;
		}
	}
	if (text_starts(text_of(value), "wdiff"))
		return factors_parse(&((struct diff_settings *)context)->style, value);
	if (!strcmp(value, "cycles"))
		return error_new("%s is a mode of perf diff that perch does not have", value);
	return error_new("'%s' is not delta, delta-abs, ratio or wdiff:A,B", value);
}

static struct error *gate_parse(void *context, const char *value)
{
	struct diff_settings *settings = context;
	char *end;
	double percent = strtod(value, &end);

	if (end == value || end[*end == '%'] || !isfinite(percent) || percent < 0)
		return error_new("'%s' is not a percentage, such as 20%%", value);
	settings->gate.growth = percent / 100;
	settings->style.gate = &settings->gate;
	return NULL;
}

static struct error *limit_parse(void *context, const char *value)
{
	struct diff_settings *settings = context;

	TRY(report_limit_parse(&settings->style.report, value));
	settings->gate.least = settings->style.report.least_percent / 100;
	return NULL;
}

static struct error *percentage_parse(void *context, const char *value)
{
	return report_percentage_parse(&((struct diff_settings *)context)->style.report, value);
}

#define FIELD_OF(field) OPTION_FIELD(struct diff_settings, field)

static const struct option comparison_options[] = {
	{ 0, "old", "FILE", "A run of the baseline. Give several to measure their spread.",
	  FIELD_OF(old) },
	{ 0, "new", "FILE", "A run of the other side.", FIELD_OF(new) },
	{ 'c', "compute", "MODE",
	  "delta-abs (the default) or delta: the change of each share, by its size or its value; "
	  "ratio: of the weights; wdiff:A,B: B times the weight, less A times the baseline's.",
	  OPTION_PARSER(computation_parse) },
	{ 0, "absolute", NULL, "Compare time or events, not shares.", FIELD_OF(is_absolute) },
	{ 0, "children", NULL, "Compare functions with their callees.", FIELD_OF(children) },
	{ 's', "sort", "KEYS", "What makes a row, as in report. The default is " DEFAULT_KEYS ".",
	  FIELD_OF(sort) },
	{ 'e', "event", "NAME",
	  "Compare only this event: cycles on all kinds of core, or cpu_core/cycles/ on one.",
	  FIELD_OF(event) },
	{ 0, "fail-above", "PERCENT",
	  "End with status 1 if the time or events of a row, or of all, grew by more than this "
	  "and than the noise. An error gives 2, and so do recordings that lack too much to pass.",
	  OPTION_PARSER(gate_parse) },
	{ 0, "percent-limit", "PERCENT",
	  "Leave out the rows below this share. Also the least growth, as a share of the "
	  "baseline, that fails the gate (1).",
	  OPTION_PARSER(limit_parse) },
	{ 0, "percentage", "OF", "absolute or relative, as in report.",
	  OPTION_PARSER(percentage_parse) },
	{ 'f', "force", NULL, "Read files that another user owns.", FIELD_OF(input.force) },
	{ 0 },
};

static const struct option output_options[] = {
	{ 'b', "baseline-only", NULL, "Leave out the rows that the baseline lacks.",
	  FIELD_OF(style.is_baseline_only) },
	{ 'p', "period", NULL, "Add columns with the sums of the periods.",
	  FIELD_OF(style.report.shows_period) },
	{ 'F', "formula", NULL, "Add a column that shows how each change is computed.",
	  FIELD_OF(style.shows_formula) },
	{ 'o', "order", "N", "Sort by the change in file N (1), or for 0 by the baseline.",
	  FIELD_OF(order) },
	{ 't', "field-separator", "TEXT", "Put this between columns.",
	  FIELD_OF(style.report.separator) },
	{ 'q', "quiet", NULL, "Leave out the lines that start with #.",
	  FIELD_OF(style.report.is_quiet) },
	{ 0, "full-names", NULL, "On a terminal too, keep the template arguments of long names.",
	  FIELD_OF(full_names) },
	{ 0, "json", NULL, "Print one JSON document.", FIELD_OF(is_json) },
	{ 'D', "dump-raw-trace", NULL, "Show every record of each recording, and nothing else.",
	  FIELD_OF(inspect.dump) },
	{ 0 },
};

/* perf diff has other letters than perf report. */
static const struct option filter_options[] = {
	{ 'C', "comms", "LIST", "Only threads with these names.", FIELD_OF(input.comms) },
	{ 'd', "dsos", "LIST", "Only samples that fell in these binaries.", FIELD_OF(input.dsos) },
	{ 'S', "symbols", "LIST", "Only those in these functions.", FIELD_OF(input.symbols) },
	{ 0, "pid", "LIST", "Only these processes.", FIELD_OF(input.pids) },
	{ 0, "tid", "LIST", "Only these threads.", FIELD_OF(input.tids) },
	{ 0, "cpu", "LIST", "Only these CPUs.", FIELD_OF(input.cpus) },
	{ 0, "time", "RANGES", "As in report. Colons separate those of each recording.",
	  FIELD_OF(input.times) },
	{ 0, "state", "LIST", "As in report.", FIELD_OF(input.states) },
	{ 0 },
};

static struct error *sides_choose(const struct diff_settings *settings, char **operands,
				  struct diff_inputs *inputs)
{
	if ((settings->old.count || settings->new.count) &&
	    (*operands || !settings->old.count || !settings->new.count))
		return error_new("give each run with --old or --new, and at least one of each");
	vector_each(source, &settings->old)
		diff_inputs_add(inputs, 0, *source);
	vector_each(source, &settings->new)
		diff_inputs_add(inputs, 1, *source);
	for (uint32_t side = 0; operands[side]; side++)
		diff_inputs_add(inputs, side, operands[side]);
	if (settings->input.from && inputs->sources.count < 2)
		return error_new("--from compares two labels; add them, as in version=1 version=2");
	if (!inputs->sources.count)
		diff_inputs_add(inputs, 0, settings->usual_paths[0]);
	if (inputs->sources.count == 1)
		diff_inputs_add(inputs, 1, settings->usual_paths[1]);
	if (settings->order > *vector_last(&inputs->numbers))
		return error_new("--order: there is no file %u; the baseline is 0",
				 settings->order);
	return NULL;
}

static struct error *style_settle(struct diff_settings *settings)
{
	struct comparison_style *style = &settings->style;
	struct sort_keys *keys = &style->report.keys;
	const char *sort = settings->sort ?: DEFAULT_KEYS;

	if (settings->is_absolute && style->computation)
		return error_new("--absolute and -c are different comparisons; choose one");
	if (!style->computation)
		style->computation =
			settings->is_absolute || style->gate ? COMPUTE_ABSOLUTE : COMPUTE_DELTA_ABS;
	/* perf has neither a gate nor that computation, so no program expects its columns there. */
	style->is_as_perf = settings->input.is_as_perf && !settings->is_json && !style->gate &&
			    style->computation != COMPUTE_ABSOLUTE;
	style->report.style.full_paths = settings->input.full_paths;
	style->report.style.is_bare = settings->is_json;
	style->report.style.name_width =
		report_name_width(settings->full_names || settings->is_json ||
				  settings->input.is_as_perf || style->report.separator);
	TRY(report_separator_check(&style->report));
	if (*sort == '+')
		TRY(sort_keys_add(keys, DEFAULT_KEYS));
	TRY(error_prefix(sort_keys_add(keys, sort + (*sort == '+')), "--sort"));
	if (keys->of_branches || keys->of_samples)
		return error_new("--sort: diff cannot match rows by %s",
				 keys->of_branches ?: keys->of_samples);
	return NULL;
}

/* Adds a line for each row that fails the gate, and one to `doubts` for each inconclusive side. */
static void verdicts_add(const struct diff_settings *settings, const struct comparison *comparison,
			 struct buffer *out, struct buffer *doubts)
{
	for (size_t side = 1; side < comparison->layout->side_count; side++) {
		AUTO_BUFFER struct buffer doubt = { 0 };

		if (gate_judge(&settings->gate, comparison, side, &doubt) == GATE_INCONCLUSIVE) {
			buffer_add_string(doubts, "\n  ");
			buffer_add_printable(doubts, text_of(comparison_event(comparison)->name));
			buffer_add_string(doubts, ": ");
			buffer_add_printable(doubts, buffer_text(&doubt));
		}
		for (size_t i = 0; i <= comparison->rows.count; i++) {
			const struct compared_row *row =
				i ? &comparison->rows.items[i - 1] : &comparison->total;

			if (!row_is_regression(comparison, row, side, &settings->gate))
				continue;
			buffer_add_string(out, "\n  ");
			regression_format(&settings->style, row, side, out);
		}
	}
}

static bool has_preface(const struct diff_settings *settings)
{
	return !settings->is_json && !settings->style.report.is_quiet &&
	       !settings->style.is_as_perf;
}

static void preface_add(const struct diff_settings *settings, const struct diff_inputs *inputs,
			struct buffer *out)
{
	if (!has_preface(settings))
		return;
	for (struct text rest = buffer_text(&inputs->about), line; text_split(&rest, '\n', &line);)
		buffer_format(out, "# %.*s\n", TEXT_ARGS(line));
	buffer_add_string(out, "#\n");
}

static struct error *sides_compare(struct diff_settings *settings, const struct diff_inputs *inputs,
				   struct invocation *invocation)
{
	struct comparison_style *style = &settings->style;
	CLEANUP(histogram_free)
	struct histogram histogram = { inputs->profile, style->report.keys.location_parts,
				       settings->children, true };
	AUTO_BUFFER struct buffer out = { 0 };
	AUTO_BUFFER struct buffer regressions = { 0 };
	AUTO_BUFFER struct buffer doubts = { 0 };
	struct json_writer json = { .out = &out };

	histogram_build(&histogram);
	label_style_find_overloads(&style->report.style, &inputs->profile->locations);
	style->sources = settings->gate.sources = inputs->sources.items;
	style->losses = settings->gate.losses = inputs->losses.items;
	preface_add(settings, inputs, &out);
	if (settings->is_json) {
		json_open(&json, NULL, '{');
		json_open(&json, "comparisons", '[');
	}
	vector_each(event, &inputs->events) {
		CLEANUP(comparison_free)
		struct comparison comparison = { &histogram, &inputs->layout, *event,
						 style->report.is_relative, style->factors };

		comparison_build(&comparison);
		comparison_sort(&comparison, settings->order, style->computation,
				style->is_as_perf);
		if (settings->is_json) {
			comparison_format_json(style, &comparison, &json);
		} else {
			buffer_fill(&out, '\n', event != inputs->events.items);
			comparison_format(style, &comparison, &out);
		}
		if (style->gate)
			verdicts_add(settings, &comparison, &regressions, &doubts);
	}
	if (settings->is_json)
		json_close(&json, inputs->events.count ? "]}\n" : "\n]}\n");
	TRY(command_print(&out));
	command_warn(invocation->warnings);
	if (doubts.length) {
		command_say("the recordings cannot show that nothing grew by over %g%%:%s",
			    100 * settings->gate.growth, buffer_string(&doubts));
		invocation->status = STATUS_ERROR;
	}
	if (regressions.length) {
		command_say("regressions of over %g%%:%s", 100 * settings->gate.growth,
			    buffer_string(&regressions));
		invocation->status = STATUS_REGRESSION;
	}
	return NULL;
}

static struct error *sources_dump(const struct diff_settings *settings,
				  const struct diff_inputs *inputs, struct warnings *warnings)
{
	if (settings->input.from || settings->style.gate)
		return error_new("-D only lists records; leave out --from and --fail-above");
	vector_each(source, &inputs->sources) {
		struct input_settings one = { .path = *source, .force = settings->input.force };
		AUTO_INPUT struct input input = { 0 };

		TRY(input_open(&input, &one, warnings, &terminal_progress));
		TRY(inspect_run(&settings->inspect, input.reader, &(bool){ false }));
	}
	return NULL;
}

static struct error *diff_run(void *context, struct invocation *invocation)
{
	struct diff_settings *settings = context;
	const struct report_options *report = &settings->style.report;
	CLEANUP(diff_inputs_free) struct diff_inputs inputs = { 0 };

	settings->input.is_as_perf = invocation_is_as_perf(invocation);
	TRY(style_settle(settings));
	TRY(sides_choose(settings, invocation->operands, &inputs));
	if (settings->inspect.dump)
		return sources_dump(settings, &inputs, invocation->warnings);
	TRY(diff_inputs_read(
		&inputs,
		&(struct diff_input_options){
			.settings = &settings->input,
			.progress = &terminal_progress,
			.profile = { .key_parts = report->keys.key_parts,
				     .detail.lines = report->keys.location_parts &
						     (LOCATION_FILE | LOCATION_LINE),
				     .detail.credits_inlined =
					     report->keys.location_parts & LOCATION_FUNCTION,
				     .stacks = settings->children },
			.event = settings->event,
			.joins_inlined = true,
			.states_losses = has_preface(settings),
			.needs_every_event = settings->style.gate && !settings->event,
			.warnings = invocation->warnings,
		}));
	return sides_compare(settings, &inputs, invocation);
}

static void diff_release(void *context)
{
	struct diff_settings *settings = context;

	input_settings_free(&settings->input);
	label_style_free(&settings->style.report.style);
	vector_free(&settings->old);
	vector_free(&settings->new);
}

const struct command diff_command = {
	.syntax = {
		.command = "diff",
		.groups = (const struct option_group[]){
			{ "Comparison", comparison_options },
			{ "Output", output_options },
			{ "Filters", filter_options },
			{ "Names and stacks", input_name_options, offsetof(struct diff_settings, input) },
			{ "A fleet, where labels stand for the recordings", input_fleet_options,
			  offsetof(struct diff_settings, input) },
			HELPER_GROUP(struct diff_settings, input),
			{ 0 },
		},
		.lacking = "-v --verbose --cycles-hist --stream",
	},
	.summary = "Compare recordings, and tell changes from noise.",
	.operands = "[OLD [NEW...]]",
	.examples = "perch diff --absolute old.data new.data\n"
		    "perch diff --fail-above 20% --children old.data new.data\n"
		    "perch diff --absolute --old=a1.data --old=a2.data --new=b1.data --new=b2.data",
	.settings_size = sizeof(struct diff_settings),
	.defaults = &(const struct diff_settings){ .usual_paths = { "perf.data.old", "perf.data" }, .order = 1, .gate.least = SHARE_OF_NOTE },
	.run = diff_run,
	.release = diff_release,
	.error_status = STATUS_ERROR,
};
