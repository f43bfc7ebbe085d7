#include <langinfo.h>
#include <locale.h>

#include "analysis/report/functions.h"
#include "binary/elf/demangle.h"
#include "binary/runtime/functions.h"
#include "cmd/commands.h"
#include "cmd/report/report.h"
#include "view/labels.h"
#include "view/report/annotation.h"

struct settings {
	struct input_settings input;
	struct annotator annotator;
	struct annotation_style style;
	struct label_style labels;
	const char *symbol;
	double least_percent;
	const char *colour;
	enum choice merges_cores;
	struct inspect_settings inspect;
	bool is_plain, is_sparse, wants_terminal, shows_samples, shows_period, skips_missing,
		is_quiet;
	bool is_browsed, groups_events;
} DESIGNATED;

static const struct option options[] = {
	{ 's', "symbol", "NAME",
	  "The function. The default is all that have samples, hottest first.", SETTING(symbol) },
	{ 0, "stdio", NULL, "Print plain text.", SETTING(is_plain) },
	{ 0, "stdio2", NULL, "The same, with blanks for zeros.", SETTING(is_sparse) },
	{ 0, "tui", NULL, "Open the browser, which is the default on a terminal.",
	  SETTING(wants_terminal) },
	{ 0, "stdio-color", "WHEN", "Colour plain text always, never, or on a terminal (auto).",
	  SETTING(colour), .implied = "always", .takes_next_word = true },
	{ 'P', "full-paths", NULL, "Show source files and binaries with their folders.",
	  SETTING(input.full_paths) },
	{ 'v', "verbose", NULL, "The same as -P.", SETTING(input.full_paths) },
	{ 'n', "show-nr-samples", NULL, "Show numbers of samples instead of shares.",
	  SETTING(shows_samples) },
	{ 0, "show-total-period", NULL, "Show the sums of their periods instead.",
	  SETTING(shows_period) },
	{ 0, "percent-limit", "PERCENT", "Leave out the functions below this share of the profile.",
	  SETTING(least_percent) },
	{ 0, "skip-missing", NULL, "Do not warn of functions whose code cannot be read.",
	  SETTING(skips_missing) },
	{ 'q', "quiet", NULL, "Give no warnings.", SETTING(is_quiet) },
	{ 'l', "print-line", NULL,
	  "List the hottest lines, as is always done unless perch is named perf.",
	  SETTING(style.shows_lines) },
	{ 0, "group", NULL, "Show events side by side, likewise.", SETTING(groups_events) },
	{ 0, "hybrid-merge", NULL,
	  "Count one event on all kinds of core as one, which is the default. --no-hybrid-merge "
	  "gives each kind a column.",
	  OPTION_AS(OPTION_CHOICE, struct settings, merges_cores) },
	{ 0, "skip-empty", NULL, "Leave out events without samples, as is always done.",
	  .type = OPTION_ALWAYS },
	{ 'D', "dump-raw-trace", NULL, "Show every record as it is stored, and nothing else.",
	  SETTING(inspect.dump) },
	{ 'd', NULL, "LIST", "The same as --dsos.", SETTING(input.dsos) },
	{ 0 },
};

/* Also true of the parts and versions of `wanted`: "f.cold", "f.isra.0" and "f@@GLIBC_2.2". */
static bool name_is(const char *name, const char *wanted)
{
	if (!text_starts(text_of(name), wanted))
		return false;
	name += strlen(wanted);
	return !*name || *name == '.' || (*name == '@' && strcmp(name, "@plt") != 0);
}

static bool function_is_named(const struct function *function, const char *wanted)
{
	const char *raw_name = function->location->symbol->raw_name;
	AUTO_BUFFER struct buffer full = { 0 };

	if (module_is(function->location->module, TRAIT_RUNTIME))
		return function_is_called(raw_name, function->location->symbol->file,
					  text_of(wanted));
	if (name_is(location_function(function->location), wanted) || name_is(raw_name, wanted))
		return true;
	return strchr(wanted, '(') && demangle(raw_name, true, &full) &&
	       text_starts(buffer_text(&full), wanted) &&
	       (full.length == strlen(wanted) ||
		text_starts(text_of(buffer_string(&full) + strlen(wanted)), " ["));
}

static bool function_inlines(const struct function *function, const struct profile *profile,
			     const char *wanted)
{
	for (size_t i = 0; i < function->count; i++) {
		const struct location *location =
			&profile->locations.all.items[function->counts[i].own];
		struct source_chain chain =
			module_source(location->module, location->offset, false);

		for (uint32_t depth = 0; depth + 1 < chain.count; depth++)
			if (name_is(chain.positions[depth].function ?: "", wanted))
				return true;
	}
	return false;
}

/* The profile leaves the kernel unnamed if its code is not at hand. */
static bool function_hides(const struct function *function, const struct profile *profile,
			   const char *wanted)
{
	for (size_t i = 0; function->location->module && i < function->count; i++) {
		const struct location *location =
			&profile->locations.all.items[function->counts[i].own];
		const struct symbol *symbol = module_symbol(location->module, location->offset);

		if (symbol && name_is(symbol->raw_name, wanted))
			return true;
	}
	return false;
}

static struct error *absence_explain(const struct functions *functions, const struct input *input,
				     const char *wanted)
{
	struct suggestion suggestion = { .word = text_of(wanted ?: "") };
	const char *holder = NULL, *problem = NULL, *file = reader_name(input->reader);
	bool has_language = false;

	vector_each(function, &functions->all) {
		const char *name = location_function(function->location);

		has_language |= input_settings_fold(input->settings) &&
				module_is(function->location->module, TRAIT_RUNTIME);
		if (!name && wanted && function_hides(function, input->profile, wanted))
			return error_prefix(module_code_error(function->location->module),
					    "cannot annotate %s", wanted);
		if (!name && !problem && function->location->module)
			problem = module_problem(function->location->module);
		if (name && wanted)
			suggestion_offer(&suggestion, name);
		if (name && wanted && !holder && strcasestr(name, wanted))
			holder = name;
	}
	struct error *error =
		wanted ? error_new("no sample in %s fell in a function named '%s'", file, wanted) :
			 error_new("no sample in %s fell in a function with a name", file);

	if (suggestion.best || holder)
		return error_advise(error, "did you mean '%s'?", suggestion.best ?: holder);
	if (has_language)
		return error_advise(error, "for a runtime's own functions, add --native");
	if (problem)
		return error_advise(error, "some code has no names, because %s", problem);
	return error_advise(error, "'perch report --no-children' lists where they fell");
}

/* Keeps the functions that were asked for, or else those into which that one was inlined. */
static struct error *functions_choose(struct functions *functions, const struct settings *settings,
				      const struct input *input)
{
	const char *wanted = settings->symbol;
	size_t kept = 0;

	for (int inlined = 0; inlined < 2 && !kept; inlined++) {
		vector_each(function, &functions->all) {
			if (function->location->symbol &&
			    (!wanted ||
			     (inlined ? function_inlines(function, input->profile, wanted) :
					function_is_named(function, wanted))))
				functions->all.items[kept++] = *function;
		}
		if (kept && inlined)
			warnings_add(input->warnings,
				     "%s was inlined, so the functions that hold it are shown",
				     wanted);
	}
	if (!kept)
		return absence_explain(functions, input, wanted);
	while (kept && functions->all.items[kept - 1].percent < settings->least_percent)
		kept--;
	functions->all.count = kept;
	return kept ? NULL :
		      error_new("--percent-limit: the hottest function has only %.2f%%",
				functions->all.items[0].percent);
}

static struct error *function_annotate(struct settings *settings, const struct input *input,
				       const struct function *function,
				       struct annotation *annotation)
{
	TRY(annotation_make(annotation, &settings->annotator, function->location->module,
			    function->location->symbol, &input->profile->locations,
			    input->header->events.count));
	annotation_count_some(annotation, input->profile, function->counts, function->count);
	annotation_count_blocks(annotation, &input->profile->blocks, input->header,
				input->warnings);
	return NULL;
}

static struct error *annotation_show(struct settings *settings, const struct input *input,
				     const struct function *function, struct annotation *annotation)
{
	AUTO_BUFFER struct buffer name = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };

	(settings->style.is_as_perf && !annotation_is_of_language(annotation) ?
		 annotation_format_as_perf :
		 annotation_format)(annotation, &settings->style, input->header,
				    label_full_name(&settings->labels, function->location, &name),
				    &out);
	return command_print(&out);
}

/* The browser takes the annotator over. Behind the function lies a table of them all. */
static struct error *function_browse(struct settings *settings, struct input *input,
				     const struct location *location, bool is_alone)
{
	CLEANUP(browser_close)
	struct browser browser = {
		input->warnings,
		.outline = { .header = input->header,
			     .report = { .graph.form = GRAPH_NONE,
					 .sort_order = "dso,symbol",
					 .credits_inlined = input->credits_inlined,
					 .style.full_paths = settings->input.full_paths,
					 .least_percent = settings->least_percent,
					 .workers = input->workers } },
		.ends_with_code = is_alone,
		.code = { settings->annotator, input->warnings, settings->style },
	};

	settings->annotator = (struct annotator){ 0 };
	browser.code.style.shows_zeros = browser.code.style.is_coloured = false;
	TRY(sort_keys_add(&browser.outline.report.keys, browser.outline.report.sort_order));
	return report_browse_profile(input, &browser, location);
}

/* A function that cannot be read costs a warning, unless none can be. */
static struct error *functions_show(struct settings *settings, struct input *input,
				    const struct functions *functions)
{
	CLEANUP(strings_free) struct strings problems = { 0 };
	bool has_shown = false;

	vector_each(function, &functions->all) {
		CLEANUP(annotation_free) struct annotation annotation = { 0 };
		struct error *error = function_annotate(settings, input, function, &annotation);

		if (error)
			strings_add(&problems, text_of(error->message));
		else if (settings->is_browsed)
			return function_browse(settings, input, function->location,
					       settings->symbol && functions->all.count == 1);
		else
			TRY(annotation_show(settings, input, function, &annotation));
		has_shown |= !error;
		error_free(error);
	}
	for (size_t i = !has_shown; i < problems.texts.count && !settings->skips_missing; i++)
		warnings_add(input->warnings, "some functions are left out: %s",
			     problems.texts.items[i].data);
	if (has_shown || !problems.texts.count)
		return NULL;
	return error_new("cannot annotate %s: %s",
			 location_function(functions->all.items[0].location),
			 problems.texts.items[0].data);
}

/* perf goes through the functions once for each event, or for each group of them. */
static struct error *events_show_apart(struct settings *settings, struct input *input,
				       const struct functions *functions)
{
	struct annotation_style *style = &settings->style;
	struct event *const *events = input->header->events.items;
	const uint32_t *end = style->events + style->event_count;

	for (; style->events < end; style->events += style->event_count) {
		CLEANUP(functions_free) struct functions own = { 0 };

		style->event_count = 1;
		while (style->events + style->event_count < end &&
		       events[style->events[style->event_count]]->leader ==
			       events[*style->events]->leader)
			style->event_count++;
		functions_narrow(&own, functions, input->profile, style->events,
				 style->event_count);
		while (own.all.count && vector_last(&own.all)->percent < settings->least_percent)
			own.all.count--;
		TRY(functions_show(settings, input, &own));
	}
	return NULL;
}

static bool locale_is_unicode(void)
{
	locale_t locale = newlocale(LC_CTYPE_MASK, "", (locale_t)0);
	bool is_unicode = locale && !strcmp(nl_langinfo_l(CODESET, locale), "UTF-8");

	if (locale)
		freelocale(locale);
	return is_unicode;
}

static struct error *settings_finish(struct settings *settings, char **operands)
{
	struct annotation_style *style = &settings->style;

	if (operands[0] && (operands[1] || settings->symbol))
		return error_new("annotate takes one function; put a name with spaces in quotes");
	settings->symbol = settings->symbol ?: operands[0];
	if (settings->symbol && !*settings->symbol)
		return error_new("the name of the function is empty; leave it out to see them all");
	TRY(annotator_settle(&settings->annotator, &settings->input));
	style->full_paths = settings->input.full_paths;
	style->figure = settings->shows_period  ? FIGURE_PERIOD :
			settings->shows_samples ? FIGURE_SAMPLES :
						  FIGURE_PERCENT;
	style->shows_zeros = !settings->is_sparse;
	style->is_unicode = locale_is_unicode();
	return error_prefix(colour_parse(&style->is_coloured, settings->colour ?: "auto"),
			    "--stdio-color");
}

static struct error *annotate_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	AUTO_INPUT struct input input = { 0 };
	CLEANUP(functions_free) struct functions functions = { 0 };
	AUTO_VECTOR VECTOR(uint32_t) events = { 0 };

	TRY(settings_finish(settings, invocation->operands));
	TRY(report_wants_browser(
		&(struct report_settings){ .wants_browser = settings->wants_terminal,
					   .is_plain = settings->is_plain || settings->is_sparse },
		invocation->warnings, &settings->is_browsed));
	/* The browser has a line for warnings. */
	settings->annotator.warnings =
		settings->is_quiet && !settings->is_browsed ? NULL : invocation->warnings;
	settings->input.is_as_perf = invocation_is_as_perf(invocation);
	TRY(input_open(&input, &settings->input, settings->annotator.warnings, &terminal_progress));
	if (settings->inspect.dump)
		return inspect_run(&settings->inspect, input.reader, &(bool){ false });
	struct profile_options profile = { .detail.addresses = true,
					   .detail.skips_bare_kernel = settings->symbol,
					   .blocks = true };

	if (settings->merges_cores != CHOICE_NO)
		TRY(input_merge_cores(&input, NULL));
	profile.groups = settings->style.groups = &input.cores;
	input.states_losses = settings->is_browsed;
	if (settings->is_browsed)
		outline_widen(&profile, input.header);
	input.needs_matches = true;
	TRY(input_profile(&input, profile));
	functions_collect(&functions, input.profile);
	TRY(functions_choose(&functions, settings, &input));
	for (uint32_t i = 0; i < input.profile->events.count; i++)
		if (input.profile->events.items[i].passed.samples)
			vector_push(&events, i);
	settings->style.events = events.items;
	settings->style.event_count = events.count;
	label_style_find_overloads(&settings->labels, &input.profile->locations);
	settings->style.is_as_perf =
		settings->input.is_as_perf && !settings->is_browsed && !settings->is_sparse;
	if (settings->style.is_as_perf && !settings->groups_events)
		return events_show_apart(settings, &input, &functions);
	return functions_show(settings, &input, &functions);
}

static void annotate_release(void *context)
{
	struct settings *settings = context;

	annotator_free(&settings->annotator);
	label_style_free(&settings->labels);
}

const struct command annotate_command = {
	.syntax = {
		.command = "annotate",
		.groups = (const struct option_group[]){
			{ "Output", options },
			{ "Code", annotator_options, offsetof(struct settings, annotator) },
			{ "Figures", annotation_style_options, offsetof(struct settings, style) },
			INPUT_GROUPS(struct settings),
			HELPER_GROUP(struct settings, input),
			{ 0 },
		},
		.lacking = "--code-with-type --data-type --gtk --insn-stat --type-stat",
	},
	.summary = "Show the time of each instruction and source line of a function.",
	.operands = "[FUNCTION]",
	.examples = "perch annotate main\n"
		    "perch annotate --stdio -M intel 'ns::f(int)'\n"
		    "perch annotate --stdio --percent-limit 5 --prefix ~/src --prefix-strip 2",
	.settings_size = sizeof(struct settings),
	.run = annotate_run,
	.release = annotate_release,
};
