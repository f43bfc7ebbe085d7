#include <unistd.h>

#include "base/os/file.h"
#include "cmd/commands.h"
#include "cmd/events/tracepoints.h"
#include "cmd/record/scratch.h"
#include "cmd/report/input_options.h"
#include "cmd/report/inspect.h"
#include "view/events/locks.h"
#include "view/spool.h"

/* Each operation that waits: alone, private (128), and on the real-time clock (256). */
static const char waiting_operations[] =
	"op == 0 || op == 128 || op == 384 || op == 9 || op == 137 || op == 265 || op == 393 || "
	"op == 6 || op == 134 || op == 13 || op == 141 || op == 269 || op == 397 || op == 11 || "
	"op == 139 || op == 267 || op == 395";

static const char *const kernel_words[] = {
	"-R",
	"-m1024",
	"-c1",
	"-e",
	"lock:contention_begin,lock:contention_end",
	"--call-graph=fp,16",
	NULL,
};

static const char *const futex_words[] = {
	"-c1",      "-d",
	"-e",       "syscalls:sys_enter_futex/call-graph=auto/",
	"--filter", waiting_operations,
	"-e",       "syscalls:sys_exit_futex",
	NULL,
};

struct settings {
	struct input_settings input;
	struct locks locks;
	struct locks_style style;
	struct target_options target;
	const char *output;
	struct inspect_settings inspect;
	bool is_live, by_thread, by_address, by_cgroup, by_name;
	bool lists_threads, lists_instances; /* of `lock info` */
	uint64_t stack_depth;
} DESIGNATED;

static const struct option output_options[] = {
	{ 0, "user", NULL, "Show a program's waits on futexes, by address and stack.",
	  SETTING(locks.of_futexes) },
	{ 't', "threads", NULL, "Sum up by thread.", SETTING(by_thread) },
	{ 'l', "lock-addr", NULL, "Sum up by lock.", SETTING(by_address) },
	{ 0, "lock-cgroup", NULL, "Sum up by cgroup.", SETTING(by_cgroup) },
	{ 'k', "key", "FIELD",
	  "Sort by contended, wait_total (the default), wait_max, wait_min or avg_wait.",
	  SETTING(style.sort) },
	{ 'F', "field", "LIST", "Show these of them.", SETTING(style.fields) },
	{ 'E', "entries", "N", "Show only the first N rows.", SETTING(style.entries) },
	{ 'v', "verbose", NULL, "Show a stack under each row.", SETTING(style.shows_stacks) },
	{ 0, "max-stack", "N", "Show this many frames (8, and 32 with --user).",
	  SETTING(stack_depth) },
	NATIVE_OPTION(struct settings, input.shows_native),
	{ 0, "stack-skip", "N", "Never take one of the first N frames for the caller.",
	  SETTING(locks.stack_skip) },
	{ 'Y', "type-filter", "LIST", "Only these types, such as spinlock, mutex or rwsem:W.",
	  SETTING(locks.types) },
	{ 'L', "lock-filter", "LIST", "Only the locks with these addresses or names.",
	  SETTING(locks.locks) },
	{ 'S', "callstack-filter", "TEXT", "Only the waits under a function whose name holds this.",
	  SETTING(locks.function) },
	{ 'G', "cgroup-filter", "LIST", "Only the waits in these cgroups.",
	  SETTING(locks.cgroups) },
	{ 'x', "field-separator", "TEXT",
	  "Put this between columns, and give times in nanoseconds.", SETTING(style.separator) },
	{ 0 },
};

static const struct option report_options[] = {
	{ 'k', "key", "FIELD",
	  "Sort by acquired (the default), contended, avg_wait, wait_total, wait_max or wait_min.",
	  SETTING(style.sort) },
	{ 'F', "field", "LIST", "Show these of them.", SETTING(style.fields) },
	{ 't', "threads", NULL, "Sum up by thread.", SETTING(by_thread) },
	{ 'c', "combine-locks", NULL, "Sum up the locks that have the same name.",
	  SETTING(by_name) },
	{ 'E', "entries", "N", "Show only the first N rows.", SETTING(style.entries) },
	{ 'v', "verbose", NULL, "Accepted, as by perf.", .type = OPTION_IGNORED },
	{ 0 },
};

static const struct option info_options[] = {
	{ 't', "threads", NULL, "List only the threads.", SETTING(lists_threads) },
	{ 'm', "map", NULL, "List only the locks.", SETTING(lists_instances) },
	{ 'v', "verbose", NULL, "Accepted, as by perf.", .type = OPTION_IGNORED },
	{ 0 },
};

static const struct option shared_options[] = {
	{ 'D', "dump-raw-trace", NULL, "Show every record as it is stored, and nothing else.",
	  SETTING(inspect.dump) },
	{ 'q', "quiet", NULL, "Leave out the headings and remarks.", SETTING(style.is_quiet) },
	{ 0, "output", "FILE", "Write here, and not to standard error.", SETTING(output) },
	{ 0, "kallsyms", "FILE", "Take the kernel's symbols from here.", SETTING(input.kallsyms) },
	{ 0, "vmlinux", "FILE", "The same, from the kernel's image.", SETTING(input.vmlinux) },
	{ 0 },
};

static const struct option live_options[] = {
	{ 'b', "use-bpf", NULL,
	  "Measure now, as a command and the next four imply. perch needs no BPF for it.",
	  SETTING(is_live) },
	{ 'a', "all-cpus", NULL, "Measure all that runs.", SETTING(target.all_cpus) },
	{ 'C', "cpu", "LIST", "Measure these CPUs.", SETTING(target.cpus) },
	{ 'p', "pid", "LIST", "Measure these processes.", SETTING(target.pids) },
	{ 0, "tid", "LIST", "Measure these threads.", SETTING(target.tids) },
	{ 'M', "map-nr-entries", "N", "Accepted, as by perf. perch's tables grow as needed.",
	  OPTION_IGNORED_NUMBER },
	{ 0 },
};

static void text_format(struct settings *settings, struct buffer *out)
{
	if (!settings->lists_threads && !settings->lists_instances)
		locks_format(&settings->locks, &settings->style, out);
	if (settings->lists_threads)
		locks_format_threads(&settings->locks, out);
	if (settings->lists_threads && settings->lists_instances)
		buffer_add_char(out, '\n');
	if (settings->lists_instances)
		locks_format_instances(&settings->locks, out);
}

static struct error *table_write(struct settings *settings, struct atomic_file *file,
				 struct warnings *warnings)
{
	struct locks *locks = &settings->locks;
	AUTO_INPUT struct input input = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };
	bool is_done = false;

	TRY(input_open(&input, &settings->input, warnings, &terminal_progress));
	TRY(inspect_run(&settings->inspect, input.reader, &is_done));
	if (is_done)
		return NULL;
	if (settings->output)
		TRY(input_check_output(&input, settings->output));
	TRY(locks_open(locks, input.header));
	input.states_losses = true;
	struct sink sink = locks_sink(locks);

	TRY(input_replay(&input, &sink));
	uint64_t lost = replay_totals(input.replay)->lost;

	if (lost)
		warnings_add(warnings,
			     "%lu events were lost, so waits are missing, or too long; use 'perch "
			     "lock record' with a larger -m",
			     lost);
	warnings = settings->style.is_quiet ? NULL : warnings;
	if (locks->unfinished)
		warnings_add(warnings,
			     "%lu waits had not ended when the recording did, and are left out",
			     locks->unfinished);
	if (!locks->rows.count)
		warnings_add(warnings, "no wait for a %s was found",
			     locks->of_futexes ? "futex" : "lock of the kernel's");
	text_format(settings, &out);
	if (!settings->output)
		return spool_write(STDERR_FILENO, "standard error", &out);
	return spool_publish(file, &out);
}

static struct error *contention_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	struct locks *locks = &settings->locks;
	const struct target_options *target = &settings->target;
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };
	CLEANUP(scratch_free) struct scratch scratch = { 0 };
	bool is_live = settings->is_live || *invocation->operands || target->all_cpus ||
		       target->cpus || target->pids || target->tids;

	if (settings->by_thread + settings->by_address + settings->by_cgroup > 1)
		return error_new("-t, -l and --lock-cgroup each choose the rows; give one of them");
	if (is_live && settings->input.path)
		return error_new("-i reads a recording, so there is nothing to measure; leave one "
				 "of them out");
	TRY(locks_style_check(&settings->style));
	TRY(locks_check_types(locks->types ?: ""));
	locks->key = settings->by_thread  ? LOCKS_BY_THREAD :
		     settings->by_address ? LOCKS_BY_ADDRESS :
		     settings->by_cgroup  ? LOCKS_BY_CGROUP :
		     locks->of_futexes    ? LOCKS_BY_STACK :
					    LOCKS_BY_CALLER;
	settings->style.shows_stacks |= locks->key == LOCKS_BY_STACK;
	if (settings->style.shows_stacks)
		locks->stack_depth = settings->stack_depth ?: locks->of_futexes ? 32 : 8;
	if (settings->output)
		TRY(atomic_file_open(&file, settings->output, 0666));
	if (is_live) {
		struct record_settings record =
			*(const struct record_settings *)record_command.defaults;

		record.target = *target;
		if (settings->by_cgroup || locks->cgroups)
			record.capture.sampling.fields |= PERF_SAMPLE_CGROUP;
		TRY(scratch_record(&scratch, &record,
				   locks->of_futexes ? futex_words : kernel_words, invocation));
		settings->input.path = scratch.path;
	}
	return table_write(settings, &file, invocation->warnings);
}

static struct error *report_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };

	if (settings->by_thread && settings->by_name)
		return error_new("-t and -c each choose the rows; give one of them");
	TRY(locks_style_check(&settings->style));
	settings->locks.key = settings->by_thread ? LOCKS_BY_THREAD :
			      settings->by_name   ? LOCKS_BY_NAME :
						    LOCKS_BY_ADDRESS;
	if (settings->output)
		TRY(atomic_file_open(&file, settings->output, 0666));
	return table_write(settings, &file, invocation->warnings);
}

static struct error *info_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;

	if (!settings->lists_threads && !settings->lists_instances)
		settings->lists_threads = settings->lists_instances = true;
	return report_run(settings, invocation);
}

static void lock_release(void *settings)
{
	locks_free(&((struct settings *)settings)->locks);
}

static struct error *lock_record_run(void *settings, struct invocation *invocation)
{
	bool of_futexes = *invocation->operands && !strcmp(*invocation->operands, "--user");

	(void)settings;
	invocation->operands += of_futexes;
	return command_run_with(&record_command, of_futexes ? futex_words : kernel_words,
				invocation);
}

static const struct command lock_record_command = {
	.syntax.command = "lock record",
	.summary = "Record waits for locks. It takes the flags of 'perch record'.",
	.operands = "[--user] [[--] COMMAND [ARGUMENTS]]",
	.run = lock_record_run,
	.passes_flags_on = true,
};

static const struct command contention_command = {
	.syntax = {
		.command = "lock contention",
		.groups = (const struct option_group[]){
			{ "Table", output_options },
			{ "Output and names", shared_options },
			{ "Input", input_file_options, offsetof(struct settings, input) },
			{ "Without a recording", live_options },
			{ 0 },
		},
		.lacking = "-J --inject-delay -o --lock-owner",
		.runs_command = true,
	},
	.summary = "Show who waited for which lock, and for how long.",
	.operands = "[[--] COMMAND [ARGUMENTS]]",
	.settings_size = sizeof(struct settings),
	.defaults = &(const struct settings){ .style = { "wait_total", "contended,wait_total,wait_max,avg_wait" } },
	.run = contention_run,
	.release = lock_release,
};

static const struct settings report_defaults = {
	.locks.prefers_lockdep = true,
	.style = { "acquired", "acquired,contended,avg_wait,wait_total,wait_max,wait_min",
		   .is_report = true },
};

#define LISTING(name, about)                                                                       \
	&(const struct command)                                                                    \
	{                                                                                          \
		.syntax = { .command = "lock " #name,                                              \
			    .groups =                                                              \
				    (const struct option_group[]){                                 \
					    { "Table", name##_options },                           \
					    { "Output and names", shared_options },                \
					    { "Input", input_file_options,                         \
					      offsetof(struct settings, input) },                  \
					    { 0 } } },                                             \
		.summary = (about), .settings_size = sizeof(struct settings),                      \
		.defaults = &report_defaults, .run = name##_run, .release = lock_release,          \
	}

const struct command lock_command = {
	.syntax.command = "lock",
	.summary = "Show waits for the kernel's locks, or for a program's.",
	.operands = "COMMAND",
	.examples = "perch lock contention -- make -j8\n"
		    "perch lock contention --user -p 1234 -- sleep 10",
	.subcommands =
		(const struct command *const[]){
			&lock_record_command,
			&contention_command,
			LISTING(report, "Show how often each lock was taken, and waited for."),
			LISTING(info, "List the recording's threads and locks."),
			SCRIPT_ALIAS("lock"),
			NULL,
		},
};
