#include "cli/presets.h"

#include "cli/config.h"

/* What a variable stands for. Lists have spaces between their words. */
struct preset {
	const char *variable, *commands;
	const char *flag; /* the variable's value follows it */
	const char *if_true, *if_false; /* in place of `flag`; either may be NULL */
	const char *only_value; /* to which `flag` alone is the answer */
	const char *next; /* a variable whose value follows too, after a comma, if it is set */
	const char *unless; /* the user's flags that take its place: see options_list() */
	const char *with; /* one of those that it changes, and so comes after */
} DESIGNATED;

#define RECORD_MODE(name, list)                                                                    \
	{                                                                                          \
		.variable = (name), .commands = (list), .flag = "--call-graph=", .with = "-g",     \
		.unless = "--call-graph", .next = "call-graph.dump-size"                           \
	}
#define GRAPH_WORD(name)                                                                           \
	{                                                                                          \
		.variable = (name), .commands = "report", .flag = "--call-graph="                  \
	}
#define BROWSER(command)                                                                           \
	{                                                                                          \
		.variable = "tui." command, .commands = (command), .if_false = "--stdio",          \
		.unless = "--tui"                                                                  \
	}

static const struct preset presets[] = {
	{ .variable = "annotate.demangle", .commands = "annotate", .if_false = "--no-demangle" },
	{ .variable = "annotate.disassembler_style",
	  .commands = "annotate report top",
	  .flag = "--disassembler-style=" },
	{ .variable = "annotate.hide_src_code",
	  .commands = "annotate report top",
	  .if_true = "--no-source" },
	{ .variable = "annotate.show_nr_samples",
	  .commands = "annotate",
	  .if_true = "--show-nr-samples" },
	{ .variable = "annotate.show_total_period",
	  .commands = "annotate",
	  .if_true = "--show-total-period",
	  .unless = "--show-nr-samples" },
	RECORD_MODE("call-graph.record-mode", "record top"),
	RECORD_MODE("record.call-graph", "record"),
	RECORD_MODE("top.call-graph", "top"),
	GRAPH_WORD("call-graph.print-type"),
	GRAPH_WORD("call-graph.order"),
	GRAPH_WORD("call-graph.sort-key"),
	{ .variable = "call-graph.threshold",
	  .commands = "report",
	  .flag = "--call-graph=",
	  .next = "call-graph.print-limit" },
	{ .variable = "diff.compute",
	  .commands = "diff",
	  .flag = "--compute=",
	  .unless = "--absolute --fail-above" },
	{ .variable = "diff.order", .commands = "diff", .flag = "--order=" },
	{ .variable = "hist.percentage", .commands = "report top diff", .flag = "--percentage=" },
	{ .variable = "record.build-id",
	  .commands = "record",
	  .only_value = "no-cache",
	  .flag = "--no-buildid-cache" },
	{ .variable = "record.build-id",
	  .commands = "record",
	  .only_value = "skip",
	  .flag = "--no-buildid" },
	{ .variable = "report.children", .commands = "report", .if_false = "--no-children" },
	{ .variable = "report.group", .commands = "report", .if_false = "--no-group" },
	{ .variable = "report.percent-limit", .commands = "report", .flag = "--percent-limit=" },
	{ .variable = "report.skip-empty", .commands = "report", .if_false = "--no-skip-empty" },
	{ .variable = "report.sort_order", .commands = "report", .flag = "--sort=" },
	{ .variable = "stat.big-num", .commands = "stat", .if_false = "--no-big-num" },
	{ .variable = "stat.no-csv-summary", .commands = "stat", .if_true = "--no-csv-summary" },
	{ .variable = "top.children", .commands = "top", .if_false = "--no-children" },
	{ .variable = "trace.args_alignment", .commands = "trace", .flag = "--args-alignment=" },
	{ .variable = "trace.show_arg_names", .commands = "trace", .if_false = "--hide-arg-names" },
	{ .variable = "trace.show_duration", .commands = "trace", .if_false = "--hide-durations" },
	{ .variable = "trace.show_timestamp", .commands = "trace", .if_false = "--hide-times" },
	{ .variable = "trace.no_inherit", .commands = "trace", .if_true = "--no-inherit" },
	{ .variable = "trace.tracepoint_beautifiers",
	  .commands = "trace",
	  .only_value = "libtraceevent",
	  .flag = "--libtraceevent_print" },
	BROWSER("annotate"),
	BROWSER("report"),
	BROWSER("top"),
};

/* One command's parsing. */
struct parsing {
	const struct command *command;
	struct invocation *invocation;
	void *settings;
	struct buffer given; /* see options_list() */
};

/* NULL if it is not set, or is not for the command. */
static const struct variable *preset_variable(const struct preset *preset,
					      const struct command *command,
					      const struct config *config)
{
	return text_has_word(preset->commands, text_of(command->syntax.command)) ?
		       config_find(config, text_of(preset->variable)) :
		       NULL;
}

static bool any_is_given(struct parsing *parsing, const char *flags)
{
	for (struct text rest = text_of(flags ?: ""), flag; text_word(&rest, &flag);)
		if (text_has_word(buffer_string(&parsing->given), flag))
			return true;
	return false;
}

/* The settings may point into the word, so it lasts as long as the configuration. */
static struct error *word_apply(const struct parsing *parsing, const char *word)
{
	char *words[] = { (char *)arena_string(&parsing->invocation->config->arena, text_of(word)),
			  NULL };

	return options_parse(&parsing->command->syntax, words, parsing->settings, &(bool){ false });
}

static struct error *preset_apply(const struct parsing *parsing, const struct preset *preset,
				  const struct variable *variable)
{
	const struct variable *next =
		config_find(parsing->invocation->config, text_of(preset->next ?: ""));
	bool truth;

	if (preset->only_value)
		return text_is_any_case(text_of(variable->value), preset->only_value) ?
			       word_apply(parsing, preset->flag) :
			       NULL;
	if (!preset->flag) {
		TRY(variable_truth(variable, &truth));
		const char *flag = truth ? preset->if_true : preset->if_false;

		return flag ? word_apply(parsing, flag) : NULL;
	}
	/* Of the ways to record stacks, only this one copies them, and so has a size. */
	if (preset->with && !text_is_any_case(text_of(variable->value), "dwarf"))
		next = NULL;
	AUTO_FREE char *word = string_format("%s%s%s%s", preset->flag, variable->value,
					     next ? "," : "", next ? next->value : "");

	return word_apply(parsing, word);
}

static struct error *presets_apply(struct parsing *parsing, bool is_after)
{
	for (const struct preset *preset = presets; preset < presets + COUNT_OF(presets);
	     preset++) {
		const struct variable *variable =
			preset_variable(preset, parsing->command, parsing->invocation->config);

		if (variable && !any_is_given(parsing, preset->unless) &&
		    (is_after ? any_is_given(parsing, preset->with) : !preset->with))
			TRY(error_prefix(preset_apply(parsing, preset, variable), "%s:%u: %s",
					 variable->path, variable->line, variable->name));
	}
	return NULL;
}

static struct error *verbosity_apply(const struct parsing *parsing)
{
	each_option(group, option, &parsing->command->syntax) {
		if (string_compare(option->name, "verbose") != 0)
			continue;
		for (unsigned i = 0; i < parsing->invocation->verbosity; i++)
			TRY(word_apply(parsing, "--verbose"));
	}
	return NULL;
}

static struct error *parsing_run(struct parsing *parsing, bool *wants_help)
{
	const struct command *command = parsing->command;
	char **words = parsing->invocation->operands;

	if (options_list(&command->syntax, words, &parsing->given)) {
		TRY(presets_apply(parsing, false));
		TRY(verbosity_apply(parsing));
	}
	if (command->take_presets)
		command->take_presets(parsing->settings);
	TRY(options_parse(&command->syntax, words, parsing->settings, wants_help));
	return *wants_help ? NULL : presets_apply(parsing, true);
}

struct error *presets_parse(const struct command *command, struct invocation *invocation,
			    void *settings, bool *wants_help)
{
	struct parsing parsing = { command, invocation, settings };

	if (!invocation->config)
		return options_parse(&command->syntax, invocation->operands, settings, wants_help);
	struct error *error = parsing_run(&parsing, wants_help);

	buffer_free(&parsing.given);
	return error;
}

struct error *presets_explain(const struct command *command, const struct invocation *invocation,
			      struct error *error)
{
	for (const struct preset *preset = presets; error && preset < presets + COUNT_OF(presets);
	     preset++) {
		const struct variable *variable =
			preset_variable(preset, command, invocation->config);

		if (variable && preset->flag &&
		    !strncmp(error->message, preset->flag, strcspn(preset->flag, "=")))
			return error_advise(error, "%s:%u sets %s to '%s'", variable->path,
					    variable->line, variable->name, variable->value);
	}
	return error;
}
