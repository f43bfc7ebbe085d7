#include "capture/ftrace/ftrace.h"
#include "base/clock.h"
#include "capture/target/event_loop.h"
#include "cmd/commands.h"
#include "view/events/call_times.h"

/* The kernel wakes a reader only once its buffer is half full. */
#define READ_INTERVAL (50 * NS_PER_MS)

struct settings {
	struct ftrace_options ftrace;
	struct target_options target;
	struct call_times times;
	struct histogram_style histogram;
	const char *pattern, *sort;
	unsigned delay; /* in milliseconds */
	bool sums_calls; /* and does not print them */
} DESIGNATED;

/* Any other colon would start one of ftrace's commands, such as "traceoff". */
static struct error *pattern_add(void *field, const char *value)
{
	struct buffer *patterns = field;
	const char *colon = strchr(value, ':');

	if (!text_trim(text_of(value)).length ||
	    (colon && (strncmp(colon, ":mod:", 5) != 0 || strchr(colon + 5, ':'))))
		return error_new("'%s' is no pattern of functions", value);
	buffer_format(patterns, "%s%s", patterns->length ? " " : "", value);
	return NULL;
}

static struct error *tracer_parse(void *settings, const char *value)
{
	if (!text_has_word("function function_graph", text_of(value)))
		return error_new("'%s' is neither function_graph nor function", value);
	((struct settings *)settings)->ftrace.is_graph = strchr(value, '_');
	return NULL;
}

static struct error *buffer_size_parse(void *settings, const char *value)
{
	return option_size(value, &((struct settings *)settings)->ftrace.buffer_size);
}

/* What a word of --graph-opts or --func-opts does. One may have several rows. */
struct tracer_word {
	const char *word;
	struct ftrace_switch effect;
};

/* `profile` takes only the first few, since the others are about the look of lines. */
#define TIMING_WORDS 2
static const struct tracer_word graph_words[] = {
	{ "nosleep-time", { "sleep-time", false } },
	{ "noirqs", { "funcgraph-irqs", false } },
	{ "args", { "funcgraph-args", true } },
	{ "retval", { "funcgraph-retval", true } },
	{ "retval-hex", { "funcgraph-retval", true } },
	{ "retval-hex", { "funcgraph-retval-hex", true } },
	{ "retaddr", { "funcgraph-retaddr", true } },
	{ "tail", { "funcgraph-tail", true } },
	{ "verbose", { "funcgraph-proc", true } },
	{ "verbose", { "funcgraph-abstime", true } },
	{ "verbose", { "latency-format", true } },
}, function_words[] = {
	{ "call-graph", { "func_stack_trace", true } },
	{ "irq-info", { "irq-info", true } },
};

/* A word stands for WORD=1. */
static struct error *words_parse(struct ftrace_options *options, const char *list,
				 const struct tracer_word *words, size_t count)
{
	for (struct text rest = text_of(list), value, word; text_split(&rest, ',', &value);) {
		bool has_word = text_split(&value, '=', &word), is_known = false;
		uint64_t number = 1;

		if (!has_word || (value.length && !text_number(value, 10, &number)) ||
		    number > INT32_MAX)
			return error_new("'%s' is no list of WORD or WORD=NUMBER", list);
		for (size_t i = 0; i < count; i++) {
			if (!text_is(word, words[i].word))
				continue;
			vector_push(&options->switches,
				    (struct ftrace_switch){ words[i].effect.name,
							    words[i].effect.is_on == !!number });
			is_known = true;
		}
		if (words == graph_words && text_has_word("depth thresh", word))
			*(text_is(word, "depth") ? &options->depth : &options->threshold) = number;
		else if (!is_known)
			return error_new("'%.*s' is not one of its words; see --help",
					 TEXT_ARGS(word));
	}
	return NULL;
}

static struct error *graph_words_parse(void *context, const char *value)
{
	struct settings *settings = context;

	return words_parse(&settings->ftrace, value, graph_words,
			   settings->sums_calls ? TIMING_WORDS : COUNT_OF(graph_words));
}

static struct error *function_words_parse(void *settings, const char *value)
{
	return words_parse(&((struct settings *)settings)->ftrace, value, function_words,
			   COUNT_OF(function_words));
}

#define SETTING(field) OPTION_FIELD(struct settings, field)
#define PATTERNS_OF(list) OPTION_FIELD_PARSER(pattern_add, struct settings, ftrace.list)

static const struct option target_options[] = {
	{ 'a', "all-cpus", NULL, "Trace all that runs, as is done without a command.",
	  SETTING(target.all_cpus) },
	{ 'C', "cpu", "LIST", "Trace these CPUs.", SETTING(target.cpus) },
	{ 'p', "pid", "LIST", "Trace these processes.", SETTING(target.pids) },
	{ 0, "tid", "LIST", "Trace these threads.", SETTING(target.tids) },
	{ 0, "inherit", NULL, "Also trace the threads and processes that they start.",
	  SETTING(ftrace.inherits) },
	{ 'm', "buffer-size", "SIZE", "Give each CPU a buffer of this size, such as 16M.",
	  OPTION_PARSER(buffer_size_parse) },
	{ 'v', "verbose", NULL, "Accepted, as by perf.", .type = OPTION_IGNORED },
	{ 0 },
};

static const struct option function_options[] = {
	{ 'T', "trace-funcs", "PATTERN",
	  "Trace only these functions. This flag and the next three may be repeated.",
	  PATTERNS_OF(traced) },
	{ 'N', "notrace-funcs", "PATTERN", "Leave these functions out.", PATTERNS_OF(untraced) },
	{ 'G', "graph-funcs", "PATTERN", "Trace only these functions, with all that they call.",
	  PATTERNS_OF(graphed) },
	{ 'g', "nograph-funcs", "PATTERN", "Leave these functions out, with all that they call.",
	  PATTERNS_OF(ungraphed) },
	{ 0 },
};

static const struct option trace_options[] = {
	{ 't', "tracer", "NAME",
	  "function_graph (the default) or function. -G and -g choose the former, and otherwise -T "
	  "and -N the latter.",
	  OPTION_PARSER(tracer_parse) },
	{ 0, "graph-opts", "LIST",
	  "For function_graph: depth=N, thresh=MICROSECONDS, nosleep-time, noirqs, verbose, tail, "
	  "args, retval, retval-hex or retaddr.",
	  OPTION_PARSER(graph_words_parse) },
	{ 0, "func-opts", "LIST", "For function: call-graph or irq-info.",
	  OPTION_PARSER(function_words_parse) },
	{ 'D', "delay", "MS", "Start to trace after this many milliseconds.", SETTING(delay) },
	{ 'F', "funcs", "PATTERN", "Only list the functions that can be traced.", SETTING(pattern),
	  .implied = "*", .takes_next_word = true },
	{ 0 },
};

static const struct option latency_options[] = {
	{ 'T', "trace-funcs", "NAME", "Time this function.", PATTERNS_OF(traced) },
	{ 'n', "use-nsec", NULL, "Count in nanoseconds, and not in microseconds.",
	  SETTING(histogram.in_nanoseconds) },
	{ 0, "bucket-range", "N", "Make all buckets this wide, and not each twice the last.",
	  SETTING(histogram.range) },
	{ 0, "min-latency", "N", "With that, end the first bucket here.",
	  SETTING(histogram.least) },
	{ 0, "max-latency", "N", "With that, start the last bucket here, or just before.",
	  SETTING(histogram.greatest) },
	{ 0, "hide-empty", NULL, "Leave out empty buckets.", SETTING(histogram.hides_empty) },
	{ 'b', "use-bpf", NULL, "Accepted, as by perf. perch needs no BPF for it.",
	  .type = OPTION_IGNORED },
	{ 0 },
};

static const struct option profile_options[] = {
	{ 's', "sort", "KEY", "Sort by total (the default), avg, max, count or name.",
	  SETTING(sort) },
	{ 0, "graph-opts", "LIST", "depth=N, thresh=MICROSECONDS, nosleep-time or noirqs.",
	  OPTION_PARSER(graph_words_parse) },
	{ 0 },
};

struct session {
	struct settings *settings;
	struct target target;
	struct event_loop loop;
	struct ftrace ftrace;
	struct buffer text;
};

static struct error *text_pass(struct session *session, bool *has_more)
{
	TRY(ftrace_read(&session->ftrace, &session->text, has_more));
	if (!session->settings->sums_calls)
		return command_print(&session->text);
	call_times_take(&session->settings->times, &session->text);
	return NULL;
}

/* False once the target has ended, or the user has had enough. */
static bool session_wait(struct session *session, uint64_t deadline)
{
	struct pollfd pipe = { session->ftrace.pipe, POLLIN };
	enum loop_event event = event_loop_wait(&session->loop, deadline, &pipe, 1);

	return event != LOOP_ENDED && event != LOOP_INTERRUPTED;
}

static struct error *session_follow(struct session *session)
{
	uint64_t delay = session->settings->delay * NS_PER_MS;
	bool has_more = false, goes_on = true;

	TRY(ftrace_enable(&session->ftrace, !delay));
	TRY(launch_release(&session->loop.launch));
	for (uint64_t start = clock_now(CLOCK_MONOTONIC) + delay;
	     goes_on && clock_now(CLOCK_MONOTONIC) < start;)
		goes_on = session_wait(session, start);
	TRY(ftrace_enable(&session->ftrace, goes_on));
	while (goes_on) {
		goes_on = session_wait(session,
				       has_more ? 0 : clock_now(CLOCK_MONOTONIC) + READ_INTERVAL);
		if (!goes_on)
			TRY(ftrace_enable(&session->ftrace, false));
		do
			TRY(text_pass(session, &has_more));
		while (has_more && !goes_on);
	}
	return NULL;
}

static struct error *session_run(struct session *session, struct invocation *invocation)
{
	struct settings *settings = session->settings;

	TRY(target_resolve(&session->target, &settings->target, invocation->operands[0]));
	TRY(event_loop_open(&session->loop, &session->target, NULL));
	session->loop.say = command_say;
	TRY(event_loop_launch(&session->loop, invocation->operands, false, NULL));
	TRY(ftrace_open(&session->ftrace, &settings->ftrace, &session->target));
	if (!settings->sums_calls) {
		TRY(ftrace_heading(&session->ftrace, &session->text));
		TRY(command_print(&session->text));
	}
	return session_follow(session);
}

static struct error *calls_trace(struct settings *settings, struct invocation *invocation)
{
	struct session session = { settings };
	struct launch *launch = &session.loop.launch;

	if (settings->sums_calls)
		vector_push(&settings->ftrace.switches,
			    (struct ftrace_switch){ "funcgraph-tail", true });
	struct error *error = session_run(&session, invocation);

	error = error_first(error, ftrace_close(&session.ftrace));
	if (launch->pid && !launch->is_held && !event_loop_end_command(&session.loop)) {
		invocation->status = launch->status;
		invocation->signal = launch->signal;
	}
	event_loop_close(&session.loop);
	target_free(&session.target);
	buffer_free(&session.text);
	if (settings->times.lost)
		warnings_add(
			invocation->warnings,
			"%lu events were lost, so calls are missing; trace fewer functions, or "
			"give a larger -m",
			settings->times.lost);
	return error;
}

static struct error *trace_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	struct ftrace_options *options = &settings->ftrace;
	AUTO_BUFFER struct buffer out = { 0 };

	if (settings->pattern)
		return ftrace_functions(settings->pattern, &out) ?: command_print(&out);
	if (options->graphed.length || options->ungraphed.length)
		options->is_graph = true;
	else if (options->traced.length || options->untraced.length)
		options->is_graph = false;
	return calls_trace(settings, invocation);
}

static struct error *latency_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	AUTO_BUFFER struct buffer out = { 0 };

	if (!settings->ftrace.traced.length)
		return error_new("name the function to time with -T");
	TRY(call_histogram_plan(&settings->times, &settings->histogram));
	TRY(calls_trace(settings, invocation));
	call_histogram_format(&settings->times, &settings->histogram, &out);
	return command_print(&out);
}

static struct error *profile_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	AUTO_BUFFER struct buffer out = { 0 };

	TRY(error_prefix(call_sort_check(settings->sort), "--sort"));
	TRY(calls_trace(settings, invocation));
	call_table_format(&settings->times, settings->sort, &out);
	return command_print(&out);
}

static void ftrace_release(void *context)
{
	struct settings *settings = context;

	ftrace_options_free(&settings->ftrace);
	call_times_free(&settings->times);
}

#define TRACER(name, lacks, sums, about, ...)                                                      \
	&(const struct command)                                                                    \
	{                                                                                          \
		.syntax = { .command = "ftrace " #name,                                            \
			    .groups = (const struct option_group[]){ __VA_ARGS__,                  \
								     { "What to trace",            \
								       target_options },           \
								     { 0 } },                      \
			    .lacking = (lacks),                                                    \
			    .runs_command = true },                                                \
		.summary = (about), .operands = "[[--] COMMAND [ARGUMENTS]]",                      \
		.settings_size = sizeof(struct settings),                                          \
		.defaults = &(const struct settings){ .ftrace.is_graph = true,                     \
						      .sort = "total",                             \
						      .sums_calls = (sums) },                      \
		.run = name##_run, .release = ftrace_release,                                      \
	}

static const struct command *const subcommands[] = {
	TRACER(trace, NULL, false, "Show each call as it happens. This is the default.",
	       { "Functions", function_options }, { "Tracer", trace_options }),
	TRACER(latency, "-e --events", true, "Show a histogram of one function's times.",
	       { "Histogram", latency_options }),
	TRACER(profile, NULL, true, "Show each function's calls, and how long they took.",
	       { "Functions", function_options }, { "Table", profile_options }),
	NULL,
};

static struct error *ftrace_run(void *settings, struct invocation *invocation)
{
	char **words = invocation->operands;

	(void)settings;
	for (const struct command *const *each = subcommands; *each && *words; each++)
		if (!strcmp(*words, (*each)->syntax.command + strlen("ftrace ")))
			return command_run(*each, words + 1, invocation);
	return command_run(subcommands[0], words, invocation);
}

const struct command ftrace_command = {
	.syntax.command = "ftrace",
	.summary = "Trace and time the calls of the kernel's functions.",
	.operands = "[COMMAND]",
	.examples = "perch ftrace -G vfs_read --graph-opts depth=3 -- cat notes.txt\n"
		    "perch ftrace latency -T vfs_fsync -p 1234\n"
		    "perch ftrace profile -T 'ext4_*' -a -- sleep 5",
	.run = ftrace_run,
	.subcommands = subcommands,
	.passes_flags_on = true,
};
