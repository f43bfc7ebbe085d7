#include "cmd/events/sched_stats.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "capture/target/event_loop.h"
#include "capture/target/machine.h"
#include "capture/target/target.h"
#include "format/io/writer.h"
#include "input/input.h"
#include "view/events/schedstat.h"

#define COUNTERS "/proc/schedstat"
#define SWITCH "/proc/sys/kernel/sched_schedstats"
#define COUNTERS_SIZE_LIMIT (256 * MIB)

struct settings {
	struct input_settings input;
	const char *output, *cpus;
	bool explains;
} DESIGNATED;

/* Two snapshots, from the kernel or from a file. */
struct measurement {
	struct header header; /* of live ones */
	struct reader *reader;
	schedstat_lines snapshots;
	struct schedstat_gains gains;
};

static void measurement_free(struct measurement *measurement)
{
	schedstat_gains_free(&measurement->gains);
	vector_free(&measurement->snapshots);
	reader_close(measurement->reader);
	header_free(&measurement->header);
}

#define AUTO_MEASUREMENT CLEANUP(measurement_free)

static struct error *snapshot_take(struct measurement *measurement)
{
	AUTO_BUFFER struct buffer text = { 0 };

	TRY(file_read(COUNTERS, COUNTERS_SIZE_LIMIT, &text));
	return error_prefix(
		schedstat_parse(buffer_text(&text), &measurement->header, &measurement->snapshots),
		COUNTERS);
}

static struct error *switch_set(const char *value)
{
	AUTO_CLOSE int fd = open(SWITCH, O_WRONLY | O_CLOEXEC);

	if (fd < 0)
		return error_advise(error_system(errno, "cannot turn the scheduler's counters on"),
				    "run as root, or set kernel.sched_schedstats to 1");
	return file_write(fd, SWITCH, value, strlen(value));
}

static struct error *snapshots_take(struct event_loop *loop, struct measurement *measurement)
{
	TRY(snapshot_take(measurement));
	TRY(launch_release(&loop->launch));
	while (event_loop_wait(loop, LOOP_FOREVER, NULL, 0) == LOOP_USER_SIGNAL)
		continue;
	return snapshot_take(measurement);
}

/* Most counters stand still unless they are turned on. They are left as they were found. */
static struct error *counters_run(struct event_loop *loop, struct measurement *measurement)
{
	if (access(COUNTERS, F_OK))
		return error_new("there is no " COUNTERS
				 "; it needs a kernel with CONFIG_SCHEDSTATS");
	if (file_read_integer(1, SWITCH))
		return snapshots_take(loop, measurement);
	TRY(switch_set("1"));
	struct error *error = snapshots_take(loop, measurement);

	return error_first(error, switch_set("0"));
}

static struct error *measure(const struct settings *settings, struct invocation *invocation,
			     struct measurement *measurement)
{
	CLEANUP(target_free) struct target target = { 0 };
	CLEANUP(event_loop_close) struct event_loop loop = {};
	bool spares_output = settings->output && !strcmp(settings->output, "-");

	TRY(target_resolve(&target,
			   &(struct target_options){ .all_cpus = true, .cpus = settings->cpus },
			   invocation->operands[0]));
	TRY(event_loop_open(&loop, &target, NULL));
	loop.say = command_say;
	TRY(event_loop_launch(&loop, invocation->operands, spares_output, invocation->warnings));
	struct error *error = counters_run(&loop, measurement);

	if (!loop.launch.is_held && !event_loop_end_command(&loop))
		invocation->status = loop.launch.status;

	vector_keep(line, &measurement->snapshots, cpu_set_has(&target.cpus, (int)line->cpu));
	return error ?:
		       schedstat_subtract(&measurement->snapshots, &measurement->header, NULL,
					  &measurement->gains);
}

static struct error *measurement_read(const struct settings *settings, const char *path,
				      struct warnings *warnings, struct measurement *measurement)
{
	struct input_settings input = { .path = path,
					.force = settings->input.force,
					.needs_no_events = true };
	struct cpu_set cpus = { 0 };
	struct schedstat_line line;
	struct record record;
	uint64_t position;

	if (settings->cpus)
		TRY(error_prefix(cpu_set_parse(text_of(settings->cpus), &cpus), "--cpu"));
	TRY(input_reader_open(&input, warnings, &measurement->reader));
	const struct header *header = reader_header(measurement->reader);
	const char *name = reader_name(measurement->reader);

	if (header->was_big_endian)
		return error_new("%s is big-endian, and perch cannot read such counters", name);
	for (;;) {
		TRY(reader_next(measurement->reader, &record, &position));
		if (!record.bytes)
			break;
		if (record.type != RECORD_SCHEDSTAT_CPU && record.type != RECORD_SCHEDSTAT_DOMAIN)
			continue;
		TRY(error_prefix(schedstat_decode(&record, &line), "%s", name));
		vector_push(&measurement->snapshots, line);
	}
	return error_prefix(schedstat_subtract(&measurement->snapshots, header,
					       settings->cpus ? &cpus : NULL, &measurement->gains),
			    "%s", name);
}

static struct error *stats_record(const struct settings *settings, struct invocation *invocation)
{
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };
	AUTO_MEASUREMENT struct measurement measurement = { 0 };
	AUTO_BUFFER struct buffer records = { 0 };
	const char *path = settings->output ?: "perf.data";
	struct writer *writer;

	TRY(atomic_file_open(&file, path, 0600));
	TRY(measure(settings, invocation, &measurement));
	machine_describe(&measurement.header);
	machine_describe_command(&measurement.header, invocation->command_line);
	vector_each(line, &measurement.snapshots)
		schedstat_encode(line, &records);
	TRY(writer_new(&(struct writer_options){ .fd = file.fd,
						 .name = file.path,
						 .as_pipe = !strcmp(path, "-") },
		       &measurement.header, &writer));
	struct error *error =
		writer_add(writer, records.data, records.length) ?: writer_finish(writer);

	writer_free(writer);
	TRY(error);
	TRY(atomic_file_publish(&file, true));
	if (invocation_is_as_perf(invocation))
		fprintf(stderr, "[ perf sched stats: Wrote samples to %s ]\n", path);
	else
		command_say("wrote the scheduler's counters to %s", file.path);
	return NULL;
}

/* Reports on a file, or else on what is measured now. */
static struct error *stats_report(const struct settings *settings, bool is_live,
				  struct invocation *invocation)
{
	AUTO_MEASUREMENT struct measurement measurement = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };

	TRY(is_live ? measure(settings, invocation, &measurement) :
		      measurement_read(settings, settings->input.path, invocation->warnings,
				       &measurement));
	schedstat_report_format(&measurement.gains, settings->explains, &out);
	return command_print(&out);
}

static struct error *stats_diff(const struct settings *settings, struct invocation *invocation)
{
	AUTO_MEASUREMENT struct measurement first = { 0 };
	AUTO_MEASUREMENT struct measurement second = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };
	const char *paths[] = { "perf.data.old", "perf.data" };
	char **operands = invocation->operands;

	if (operands[0] && operands[1] && operands[2])
		return error_new("sched stats diff compares two recordings, not more");
	if (operands[0] && operands[1])
		paths[0] = *operands++;
	paths[1] = *operands ?: paths[1];
	TRY(measurement_read(settings, paths[0], invocation->warnings, &first));
	TRY(measurement_read(settings, paths[1], invocation->warnings, &second));
	if (first.gains.means.items[0].version != second.gains.means.items[0].version)
		return error_new("the counters of %s and %s are of different versions, and cannot "
				 "be compared; report on each alone",
				 paths[0], paths[1]);
	schedstat_diff_format(&first.gains, &second.gains, settings->explains, &out);
	return command_print(&out);
}

static struct error *stats_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	const char *verb = invocation->operands[0] ?: "";
	bool is_live = !text_has_word("record report diff", text_of(verb)), wants_help = false;

	/* Flags may follow the verb too, and only those of record end at an operand. */
	if (!is_live) {
		struct syntax syntax = sched_stats_command.syntax;

		syntax.runs_command = !strcmp(verb, "record");
		TRY(options_parse(&syntax, ++invocation->operands, settings, &wants_help));
	}
	if (wants_help)
		return command_run(&sched_stats_command, (char *[]){ "--help", NULL }, invocation);
	if (settings->output && strcmp(verb, "record") != 0)
		return error_new("-o is for 'sched stats record'");
	if (settings->input.path && strcmp(verb, "report") != 0)
		return error_new("-i is for 'sched stats report'");
	if (!strcmp(verb, "record"))
		return stats_record(settings, invocation);
	if (!strcmp(verb, "diff"))
		return stats_diff(settings, invocation);
	if (!is_live && invocation->operands[0])
		return error_new("sched stats report takes only flags; name the recording with -i");
	return stats_report(settings, is_live, invocation);
}

static const struct option options[] = {
	{ 'C', "cpu", "LIST", "Only these CPUs.", SETTING(cpus) },
	{ 'o', "output", "FILE", "Where record writes. The default is perf.data.",
	  SETTING(output) },
	{ 'i', "input", "FILE", "What report reads. The default is perf.data.",
	  SETTING(input.path) },
	{ 'f', "force", NULL, "Read files that another user owns.", SETTING(input.force) },
	{ 'v', "verbose", NULL, "Describe each counter, in the place of its name.",
	  SETTING(explains) },
	{ 0 },
};

const struct command sched_stats_command = {
	.syntax = { .command = "sched stats",
		    .groups = (const struct option_group[]){ { "Options", options }, { 0 } },
		    .runs_command = true },
	.summary = "Show, record or compare the scheduler's own counters.",
	.operands = "[[record] [--] COMMAND [ARGUMENTS] | report | diff [BEFORE] [AFTER]]",
	.examples = "perch sched stats -- make\n"
		    "perch sched stats record -- make\n"
		    "perch sched stats report -C 0\n"
		    "perch sched stats diff before.data after.data\n",
	.settings_size = sizeof(struct settings),
	.run = stats_run,
};
