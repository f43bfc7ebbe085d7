#include "view/web/timechart.h"
#include "cmd/commands.h"
#include "cmd/events/tracepoints.h"
#include "cmd/report/input_options.h"
#include "view/spool.h"

struct recorder_settings {
	const char *output;
	bool only_power, only_tasks, only_calls, has_stacks;
} DESIGNATED;

#define RECORDER_FIELD(field) OPTION_FIELD(struct recorder_settings, field)

static const struct option recorder_options[] = {
	{ 'P', "power-only", NULL, "Record only the CPUs' idle states and frequencies.",
	  RECORDER_FIELD(only_power) },
	{ 'T', "tasks-only", NULL, "Record only the scheduler.", RECORDER_FIELD(only_tasks) },
	{ 'I', "io-only", NULL, "Record the system calls that read, write, sync and poll instead.",
	  RECORDER_FIELD(only_calls) },
	{ 'g', "callchain", NULL, "Record where each thread left its CPU.",
	  RECORDER_FIELD(has_stacks) },
	{ 'o', "output", "FILE", "Write here, and not to perf.data.", RECORDER_FIELD(output) },
	{ 0 },
};

static struct error *events_choose(const struct recorder_settings *settings, struct buffer *list)
{
	AUTO_BUFFER struct buffer wanted = { 0 };

	if (settings->only_power + settings->only_tasks + settings->only_calls > 1)
		return error_new("-P, -T and -I each choose the events; give one of them");
	for (size_t kind = SPAN_READ; settings->only_calls && kind < SPAN_KIND_COUNT; kind++)
		for (struct text rest = text_of(span_calls[kind]), call; text_word(&rest, &call);)
			buffer_format(&wanted, "syscalls:sys_enter_%.*s syscalls:sys_exit_%.*s ",
				      TEXT_ARGS(call), TEXT_ARGS(call));
	if (!settings->only_calls && !settings->only_power)
		buffer_add_string(&wanted,
				  "sched:sched_switch sched:sched_wakeup sched:sched_wakeup_new ");
	if (!settings->only_calls && !settings->only_tasks)
		buffer_add_string(&wanted, "power:cpu_idle power:cpu_frequency");
	return tracepoints_choose(buffer_string(&wanted), "it was built without it", list);
}

static struct error *recorder_run(void *context, struct invocation *invocation)
{
	const struct recorder_settings *settings = context;
	AUTO_BUFFER struct buffer list = { 0 };

	TRY(events_choose(settings, &list));
	const char *words[12] = { "-a", "-R", "-m1024", "-c1", "-e", buffer_string(&list) };
	size_t count = 6;

	/* Its own writes would otherwise make more to write. */
	if (settings->only_calls)
		words[count++] = "--exclude-perf";
	if (settings->has_stacks)
		words[count++] = "--call-graph=fp";
	if (settings->output) {
		words[count++] = "-o";
		words[count] = settings->output;
	}
	return command_run_with(&record_command, words, invocation);
}

static const struct command recorder_command = {
	.syntax = { .command = "timechart record",
		    .groups =
			    (const struct option_group[]){ { "Events", recorder_options }, { 0 } },
		    .runs_command = true },
	.summary = "Record all CPUs for a chart. After --, it takes the flags of 'perch record'.",
	.operands = "[[--] COMMAND [ARGUMENTS]]",
	.settings_size = sizeof(struct recorder_settings),
	.run = recorder_run,
};

struct settings {
	struct input_settings input;
	struct timechart chart;
	struct timechart_style style;
	const char *output;
} DESIGNATED;

static struct error *process_add(void *settings, const char *value)
{
	vector_push(&((struct settings *)settings)->style.processes, value);
	return NULL;
}

static struct error *time_parse(void *field, const char *value)
{
	uint64_t *time = field;
	struct text digits = { value, strspn(value, "0123456789") };
	const char *unit = value + digits.length;
	uint64_t size = !strcmp(unit, "ms") ? NS_PER_MS :
			!strcmp(unit, "us") ? 1000 :
					      !strcmp(unit, "ns") || !*unit;

	if (!size || !text_number(digits, 10, time) || __builtin_mul_overflow(*time, size, time))
		return error_new("'%s' is no time such as 2ms, 50us or 800ns", value);
	return NULL;
}

static struct error *highlight_parse(void *settings, const char *value)
{
	struct timechart_style *style = &((struct settings *)settings)->style;

	if (warnings_absorb(NULL, time_parse(&style->highlight_time, value)))
		style->highlight_name = value;
	return NULL;
}

static const struct option options[] = {
	{ 'o', "output", "FILE", "Write here, and not to output.svg.", SETTING(output) },
	{ 'w', "width", "PIXELS", "The default is 1000, or 200 for each second if that is more.",
	  SETTING(style.width) },
	{ 'P', "power-only", NULL, "Draw only the CPUs.", SETTING(style.only_power) },
	{ 'T', "tasks-only", NULL, "Leave out the CPUs' idle states and frequencies.",
	  SETTING(style.only_tasks) },
	{ 'p', "process", "NAME", "Draw only the threads with this name or id. It may be repeated.",
	  OPTION_PARSER(process_add) },
	{ 'n', "proc-num", "N", "Draw at least the N busiest threads (15), or with 0 none.",
	  SETTING(style.least_threads) },
	{ 't', "topology", NULL, "Order the CPUs by socket and core.",
	  SETTING(style.follows_topology) },
	{ 0, "highlight", "TIME|NAME", "Colour the turns that last longer, or that have this name.",
	  OPTION_PARSER(highlight_parse) },
	{ 0, "io-skip-eagain", NULL, "Leave out the calls that failed with EAGAIN.",
	  SETTING(chart.skips_eagain) },
	{ 0, "io-min-time", "TIME", "Draw each call at least this long (1ms), if there is room.",
	  OPTION_FIELD_PARSER(time_parse, struct settings, style.least_call_time) },
	{ 0, "io-merge-dist", "TIME", "Join like calls that are no further apart (1us).",
	  OPTION_FIELD_PARSER(time_parse, struct settings, chart.merge_distance) },
	{ 0, "symfs", "FOLDER", "Look for binaries below this folder.", SETTING(input.symfs) },
	{ 0, "kallsyms", "FILE", "Take the kernel's symbols from here.", SETTING(input.kallsyms) },
	{ 0 },
};

static struct error *timechart_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	const struct timechart_style *style = &settings->style;
	struct timechart *chart = &settings->chart;
	const char *word = *invocation->operands;
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };
	AUTO_INPUT struct input input = { 0 };
	AUTO_BUFFER struct buffer remark = { 0 };

	if (style->only_power && style->only_tasks)
		return error_new("-P and -T each leave out what the other draws; give one of them");
	if (word && (strlen(word) < 3 || !text_starts(text_of("record"), word)))
		return error_new("there is no command 'timechart %s'; see 'perch timechart --help'",
				 word);
	if (word) {
		invocation->operands++;
		return command_run_with(&recorder_command,
					(const char *[]){ style->only_power ? "-P" :
							  style->only_tasks ? "-T" :
									      NULL,
							  NULL },
					invocation);
	}
	TRY(input_open(&input, &settings->input, invocation->warnings, &terminal_progress));
	TRY(input_check_output(&input, settings->output));
	TRY(timechart_open(chart, input.header));
	TRY(atomic_file_open(&file, settings->output, 0666));
	struct sink sink = timechart_sink(chart);

	TRY(input_replay(&input, &sink));
	TRY(input_check_samples(&input));
	TRY(timechart_finish(chart));
	if (chart->schedule.gaps)
		warnings_add(
			invocation->warnings,
			"%lu switches follow one that was not recorded, so some turns are wrong",
			chart->schedule.gaps);
	TRY(timechart_write(chart, style, input.header, &file));
	buffer_format(&remark, "Written %.1f seconds of trace to %s.\n",
		      (double)(chart->last_time - chart->first_time) / 1e9, settings->output);
	spool_remark(&remark);
	return NULL;
}

static void timechart_release(void *context)
{
	struct settings *settings = context;

	timechart_free(&settings->chart);
	vector_free(&settings->style.processes);
}

const struct command timechart_command = {
	.syntax = {
		.command = "timechart",
		.groups = (const struct option_group[]){
			{ "Chart", options },
			{ "Input", input_file_options, offsetof(struct settings, input) },
			{ 0 },
		},
		.runs_command = true,
	},
	.summary = "Draw what each CPU and each thread did when, as SVG.",
	.operands = "[record ...]",
	.examples = "perch timechart record -- make -j4\n"
		    "perch timechart --highlight cc1",
	.settings_size = sizeof(struct settings),
	.defaults = &(const struct settings){ .chart.merge_distance = 1000,
					      .style = { .least_threads = 15, .least_call_time = NS_PER_MS },
					      .output = "output.svg" },
	.run = timechart_run,
	.release = timechart_release,
	.subcommands = (const struct command *const[]){ &recorder_command, NULL },
};
