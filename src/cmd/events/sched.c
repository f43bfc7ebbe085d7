#include <unistd.h>

#include "cmd/commands.h"
#include "cmd/events/sched_stats.h"
#include "cmd/events/tracepoints.h"
#include "cmd/report/input_options.h"
#include "cmd/report/inspect.h"
#include "view/events/schedule.h"

#define FLUSH_SIZE (64 * KIB)

struct settings {
	struct input_settings input;
	struct schedule_text text;
	struct inspect_settings inspect;
	const char *keys, *map_cpus, *coloured_cpus, *coloured_tids, *priorities;
	bool by_thread, only_summary, with_summary, shows_stacks, only_idle;
	enum delay_scale scale;
	unsigned stack_depth, verbosity;
} DESIGNATED;

static struct error *scale_parse(void *settings, const char *value)
{
	enum delay_scale *scale = &((struct settings *)settings)->scale;

	if (!value)
		*scale = *scale ?: SCALE_LOG;
	else if (!strcmp(value, "log") || !strcmp(value, "linear"))
		*scale = strcmp(value, "log") ? SCALE_LINEAR : SCALE_LOG;
	else
		return error_new("'%s' is neither log nor linear", value);
	return NULL;
}

static const struct option inspection_options[] = {
	{ 'D', "dump-raw-trace", NULL, "Show every record as it is stored, and nothing else.",
	  SETTING(inspect.dump) },
	{ 'v', "verbose", NULL, "Say how many switches, threads and CPUs there were.",
	  OPTION_AS(OPTION_COUNT, struct settings, verbosity) },
	{ 0 },
};

static const struct option latency_options[] = {
	{ 's', "sort", "KEYS",
	  "Sort by avg, max, switch, runtime or pid. The default is the first four.",
	  SETTING(keys) },
	{ 'p', "pids", NULL, "Show each thread, not each name.", SETTING(by_thread) },
	{ 'H', "histogram", NULL, "Also show how many delays were of each length.",
	  OPTION_PARSER(scale_parse) },
	{ 0, "hist-mode", "log|linear",
	  "Its buckets double from 1 us on (the default), or are 100 us wide. Implies -H.",
	  OPTION_PARSER(scale_parse) },
	{ 'C', "CPU", "LIST", "Only the run time on these CPUs, and the delays that end there.",
	  SETTING(input.cpus) },
	{ 0, "time", "START,STOP",
	  "Only the run time and the delays that end in this time, in seconds.",
	  SETTING(input.times) },
	{ 0 },
};

static const struct option history_options[] = {
	{ 'w', "wakeups", NULL, "Show who woke whom.", SETTING(text.shows_wakings) },
	{ 'M', "migrations", NULL, "Show moves between CPUs.", SETTING(text.shows_migrations) },
	{ 'n', "next", NULL, "Show the thread that runs next.", SETTING(text.shows_next) },
	{ 0, "state", NULL, "Show why a thread left its CPU, and sum up waits by that.",
	  SETTING(text.shows_state) },
	{ 0, "show-prio", NULL, "Show priorities.", SETTING(text.shows_priority) },
	{ 'P', "pre-migrations", NULL,
	  "Show the part of each delay that came before a move to another CPU.",
	  SETTING(text.shows_queue_moves) },
	{ 'I', "idle-hist", NULL,
	  "Show only idle times, and sum them up by the thread and the stack before.",
	  SETTING(only_idle) },
	{ 0, "prio", "LIST", "Only turns at these priorities, such as 0,120-129.",
	  SETTING(priorities) },
	{ 'V', "cpu-visual", NULL, "Mark each line's CPU in a column.", SETTING(text.shows_cpus) },
	{ 's', "summary", NULL, "Show only the sums for each thread.", SETTING(only_summary) },
	{ 'S', "with-summary", NULL, "Show those after the lines.", SETTING(with_summary) },
	{ 'g', "call-graph", NULL, "Show stacks, if they were recorded. The default.",
	  SETTING(shows_stacks) },
	{ 0, "max-stack", "N", "Show this many frames of each (5).", SETTING(stack_depth) },
	NATIVE_OPTION(struct settings, input.shows_native),
	{ 'p', "pid", "LIST", "Only these processes.", SETTING(input.pids) },
	{ 't', "tid", "LIST", "Only these threads.", SETTING(input.tids) },
	{ 'C', "cpu", "LIST", "Only these CPUs.", SETTING(input.cpus) },
	{ 0, "time", "START,STOP", "Only this time, in seconds.", SETTING(input.times) },
	{ 0, "symfs", "FOLDER", "Look for binaries below this folder.", SETTING(input.symfs) },
	{ 0, "kallsyms", "FILE", "Take the kernel's symbols from here.", SETTING(input.kallsyms) },
	{ 'k', "vmlinux", "FILE", "The same, from the kernel's image.", SETTING(input.vmlinux) },
	{ 0 },
};

static const struct option map_options[] = {
	{ 0, "compact", NULL, "Show only the CPUs that switch.", SETTING(text.is_compact) },
	{ 0, "cpus", "LIST", "Show only these CPUs.", SETTING(map_cpus) },
	{ 0, "task-name", "LIST", "Show only where threads of these names come and go.",
	  SETTING(text.map_names) },
	{ 0, "fuzzy-name", NULL, "Take those as parts of names.", SETTING(text.matches_parts) },
	{ 0, "color-cpus", "LIST", "On a terminal, highlight the switches of these CPUs.",
	  SETTING(coloured_cpus) },
	{ 0, "color-pids", "LIST", "On a terminal, highlight these threads.",
	  SETTING(coloured_tids) },
	{ 0 },
};

static struct error *text_flush(struct schedule_text *text)
{
	return text->out.length >= FLUSH_SIZE ? command_print(&text->out) : NULL;
}

static struct error *history_observe(void *text, const struct schedule_step *step)
{
	history_step_format(text, step);
	return text_flush(text);
}

static struct error *map_observe(void *text, const struct schedule_step *step)
{
	map_step_format(text, step);
	return text_flush(text);
}

/* Follows the recording into a schedule whose `observe` and `stack_depth` are set. */
static struct error *schedule_replay(struct settings *settings, struct schedule *schedule,
				     struct warnings *warnings)
{
	AUTO_INPUT struct input input = { 0 };

	TRY(input_open(&input, &settings->input, warnings, &terminal_progress));
	bool is_done;

	TRY(inspect_run(&settings->inspect, input.reader, &is_done));
	if (is_done)
		return NULL;
	if (input.filter.times.count > 1)
		return error_new("--time takes one range here");
	schedule->filter = &input.filter;
	schedule->context = &settings->text;
	TRY(schedule_open(schedule, input.header));
	struct cursor cpus = header_feature(input.header, FEATURE_NRCPUS);

	settings->text.schedule = schedule;
	settings->text.cpu_count = cursor_u32(&cpus);
	settings->text.cpu_count = MIN_OF(settings->text.cpu_count, CPU_LIMIT);
	if (schedule->observe == history_observe)
		history_heading_format(&settings->text);
	input.hides_progress = schedule->observe && isatty(STDOUT_FILENO);
	input.states_losses = true;
	struct sink sink = schedule_sink(schedule, input.header);

	TRY(input_replay(&input, &sink));
	TRY(schedule_finish(schedule));
	TRY(input_check_samples(&input));
	uint64_t lost = replay_totals(input.replay)->lost;

	if (settings->verbosity)
		command_say("%lu switches of %zu threads on %zu CPUs", schedule->switches,
			    schedule->threads_by_tid.entries.count, schedule->cpus.count);
	if (schedule->has_other_ids)
		warnings_add(
			warnings,
			"the ids are those of the recorder's pid namespace; a thread outside it, "
			"or one that has not yet run, has the id -1");
	if (lost)
		warnings_add(
			warnings,
			"%lu events were lost, so some times are wrong; record with a larger -m",
			lost);
	else if (schedule->gaps)
		warnings_add(warnings,
			     "%lu of %lu switches follow one that was not recorded, so some times "
			     "are wrong; record all CPUs, as 'perch sched record' does",
			     schedule->gaps, schedule->switches);
	return NULL;
}

static struct error *latency_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	CLEANUP(schedule_free) struct schedule schedule = { .scale = settings->scale };

	TRY(error_prefix(latency_format(NULL, settings->keys, false, NULL), "--sort"));
	TRY(schedule_replay(settings, &schedule, invocation->warnings));
	if (settings->inspect.dump)
		return NULL;
	TRY(latency_format(&schedule, settings->keys, settings->by_thread, &settings->text.out));
	if (settings->scale)
		delay_histogram_format(&schedule, &settings->text.out);
	return command_print(&settings->text.out);
}

static struct error *history_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	bool shows_lines = !settings->only_summary || settings->with_summary;
	CLEANUP(schedule_free)
	struct schedule schedule = {
		.counts_turns = true,
		.only_idle = settings->only_idle,
		.observe = shows_lines ? history_observe : NULL,
		.stack_depth = (shows_lines || settings->only_idle) && settings->shows_stacks ?
				       settings->stack_depth :
				       0,
	};
	struct cpu_set priorities = { 0 };

	if (settings->priorities &&
	    warnings_absorb(NULL, cpu_set_parse(text_of(settings->priorities), &priorities)))
		return error_new("--prio: '%s' is no list of priorities, such as 0,120-129",
				 settings->priorities);
	schedule.priorities = settings->priorities ? &priorities : NULL;
	TRY(schedule_replay(settings, &schedule, invocation->warnings));
	if ((settings->only_summary || settings->with_summary) && !settings->inspect.dump)
		history_summary_format(&settings->text,
				       !settings->input.pids && !settings->input.tids);
	return command_print(&settings->text.out);
}

static struct error *colours_choose(struct settings *settings)
{
	struct schedule_text *text = &settings->text;

	if (settings->coloured_cpus)
		TRY(error_prefix(
			cpu_set_parse(text_of(settings->coloured_cpus), &text->coloured_cpus),
			"--color-cpus"));
	if (settings->coloured_tids)
		TRY(error_prefix(filter_add_ids(&text->coloured_tids, settings->coloured_tids),
				 "--color-pids"));
	if (!isatty(STDOUT_FILENO)) {
		text->coloured_cpus = (struct cpu_set){ 0 };
		map_free(&text->coloured_tids);
	}
	return NULL;
}

static struct error *map_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	CLEANUP(schedule_free)
	struct schedule schedule = { .counts_turns = true, .observe = map_observe };
	struct cpu_set cpus = { 0 };

	if (settings->map_cpus)
		TRY(error_prefix(cpu_set_parse(text_of(settings->map_cpus), &cpus), "--cpus"));
	TRY(colours_choose(settings));
	settings->text.map_cpus = settings->map_cpus ? &cpus : NULL;
	TRY(schedule_replay(settings, &schedule, invocation->warnings));
	return command_print(&settings->text.out);
}

static struct error *sched_record_run(void *settings, struct invocation *invocation)
{
	static const char events[] =
		"sched:sched_switch,sched:sched_waking,sched:sched_wakeup_new,sched:sched_"
		"stat_runtime,sched:sched_migrate_task,sched:sched_process_fork";

	(void)settings;
	return command_run_with(&record_command,
				(const char *[]){ "-a", "-R", "-m1024", "-c1", "-e", events, NULL },
				invocation);
}

static void sched_release(void *settings)
{
	schedule_text_free(&((struct settings *)settings)->text);
}

static const struct settings defaults = { .keys = "avg,max,switch,runtime",
					  .shows_stacks = true,
					  .stack_depth = 5 };

#define ANALYSIS(name, options, function, about)                                                   \
	&(const struct command)                                                                    \
	{                                                                                          \
		.syntax = { \
			.command = "sched " name, \
			.groups = (const struct option_group[]){ { "Output", options }, \
				{ "Input", input_file_options, offsetof(struct settings, input) }, \
				{ "Inspecting", inspection_options }, { 0 } }, \
		}, \
		.summary = (about), .settings_size = sizeof(struct settings), .defaults = &defaults, \
		.run = (function), .release = sched_release,                                                                      \
	}

const struct command sched_command = {
	.syntax = { .command = "sched", .lacking = "replay" },
	.summary = "Show when threads ran, and how long they waited for a CPU.",
	.operands = "COMMAND",
	.examples = "perch sched record -- make\n"
		    "perch sched latency --sort max\n"
		    "perch sched timehist --wakeups --state",
	.subcommands =
		(const struct command *const[]){
			&(const struct command){
				.syntax.command = "sched record",
				.summary = "Record the scheduler on all CPUs. It takes the flags "
					   "of 'perch record'.",
				.operands = "[[--] COMMAND [ARGUMENTS]]",
				.run = sched_record_run,
				.passes_flags_on = true,
			},
			ANALYSIS("latency", latency_options, latency_run,
				 "Show each task's run time, and its delays before running."),
			ANALYSIS("timehist", history_options, history_run,
				 "Show each turn on a CPU, with the wait before it."),
			ANALYSIS("map", map_options, map_run,
				 "Show what each CPU runs, switch by switch."),
			SCRIPT_ALIAS("sched"),
			&sched_stats_command,
			NULL,
		},
};
