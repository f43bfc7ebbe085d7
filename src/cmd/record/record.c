#include "cmd/record/record.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/os/rescue.h"
#include "capture/target/event_loop.h"
#include "format/batching.h"
#include "pmu/events/trace_pmu.h"
#include "record/output.h"
#include "record/syscall_capture.h"
#include "replay/auxtrace/itrace.h"
#include "view/spool.h"

#define DRAIN_INTERVAL (100 * NS_PER_MS)
#define DRAIN_INTERVAL_SHORT (10 * NS_PER_MS)
/* What --overwrite keeps for each CPU, unless -m says. */
#define WINDOW_DEFAULT (512 * KIB)
#define NS_PER_STAMP (10 * NS_PER_MS)

struct recorder {
	struct record_settings *settings;
	struct warnings *warnings; /* NULL for -q */
	bool is_as_perf;
	struct target target;
	struct event_loop loop;
	struct capture capture;
	struct offcpu offcpu;
	struct output_options output_options;
	struct output *output;
	uint64_t enable_time, end_time;

	/* For files that are named after the time at which they end. */
	struct output *ending;
	char *ending_name; /* which it gets once it is complete */
	VECTOR(char *) kept;
	uint64_t last_stamp, switch_time;
	bool wants_switch;
};

static bool settings_switch(const struct record_settings *settings)
{
	return settings->switch_on_signal || settings->switch_size || settings->switch_interval;
}

static void recorder_say(const struct recorder *recorder, struct buffer *lines)
{
	if (recorder->warnings && lines->length)
		command_say("%s", buffer_string(lines));
}

/* PATH.YYYYMMDDHHMMSSCC, as perf has it, and never the same twice. */
static char *stamped_name(struct recorder *recorder, const char *path)
{
	uint64_t now = clock_now(CLOCK_REALTIME) / NS_PER_STAMP;
	uint64_t stamp = recorder->last_stamp = MAX_OF(now, recorder->last_stamp + 1);
	time_t seconds = (time_t)(stamp / 100);
	struct tm local = { 0 };
	char digits[32] = "";

	localtime_r(&seconds, &local);
	strftime(digits, sizeof(digits), "%Y%m%d%H%M%S", &local);
	return string_format("%s.%s%02lu", path, digits, stamp % 100);
}

/* Lets the output complete itself in the background. Its final name must mean that it is whole. */
static void output_retire(struct recorder *recorder)
{
	struct output *output = recorder->ending = recorder->output;

	recorder->output = NULL;
	output_end(output);
	if (!recorder->settings->timestamp_filename)
		return;
	recorder->ending_name = stamped_name(recorder, output->file.path);
	atomic_file_set_aside(&output->file);
}

/* Notes a complete file, and deletes the oldest if there are more than --switch-max-files. */
static void kept_add(struct recorder *recorder, const char *name)
{
	unsigned limit = recorder->settings->switch_file_limit;

	if (!limit)
		return;
	vector_push(&recorder->kept, string_copy(name));
	if (recorder->kept.count > limit) {
		char **oldest = recorder->kept.items;

		unlink(*oldest);
		free(*oldest);
		memmove(oldest, oldest + 1, --recorder->kept.count * sizeof(*oldest));
	}
}

/* perf's last line, in which scripts look for the number of samples. */
static void capture_say(const char *name, const struct output *output)
{
	AUTO_BUFFER struct buffer line = { 0 };
	struct stat status = { 0 };

	fstat(output->file.fd, &status);
	buffer_format(&line, "[ perf record: Captured and wrote %.3f MB ",
		      (double)status.st_size / MIB);
	buffer_add_printable(&line, text_of(name));
	buffer_format(&line, " (%lu samples) ]\n", output->quality.samples);
	spool_remark(&line);
}

void quality_say(const char *name, const struct quality *quality, bool lacks_children)
{
	AUTO_BUFFER struct buffer lines = { 0 };

	if (quality->has_trace)
		buffer_format(&lines, "%.1f KiB of trace, ", (double)quality->trace_size / KIB);
	quality_format(quality, "", &lines);
	if (quality->has_trace && !quality->trace_size)
		buffer_add_string(&lines,
				  "  no trace: with -S, send SIGUSR2 for a snapshot, or use -Se\n");
	if (!quality->samples && !quality->lost && !quality->has_trace)
		buffer_format(
			&lines, "  no samples: %s\n",
			lacks_children ?
				"the work may be in the children that -p leaves out; use --tree" :
				"the events did not happen often enough; record for longer, or "
				"with a higher -F");
	command_say("wrote %s: %s", name, buffer_string(&lines));
}

/* Waits for the retired output, and tells how it turned out. */
static struct error *ending_collect(struct recorder *recorder)
{
	struct output *output = recorder->ending;

	if (!output)
		return NULL;
	AUTO_FREE char *wanted = recorder->ending_name;
	struct error *error = output_join(output) ?: atomic_file_settle(&output->file);
	struct error *loss = command_rescue(&output->file, wanted);
	const char *name = output->file.name ?: output->file.path;

	recorder->ending_name = NULL;
	if (error && error->code != ESTALE && !loss && !output->is_pipe && output->store.samples)
		error = error_advise(error, "the records so far were kept in %s", name);
	error = error_first(loss, error);
	if (wanted && !strcmp(name, wanted))
		kept_add(recorder, name);
	if (recorder->warnings && !error) {
		command_warn(recorder->warnings);
		if (!recorder->settings->is_scratch)
			quality_say(name, &output->quality, recorder->target.leaves_children_out);
		if (!recorder->settings->is_scratch && recorder->is_as_perf)
			capture_say(name, output);
	}
	output_free(output);
	recorder->ending = NULL;
	return error;
}

static struct error *output_switch(struct recorder *recorder)
{
	const struct record_settings *settings = recorder->settings;
	uint64_t *size_limit = &recorder->output_options.size_limit,
		 size = recorder->output->store.size;

	recorder->wants_switch = false;
	recorder->switch_time = clock_now(CLOCK_MONOTONIC) + settings->switch_interval;
	/* --max-size is for all the files together. */
	if (*size_limit)
		*size_limit = size < *size_limit ? *size_limit - size : 1;
	output_retire(recorder);
	TRY(output_new(settings->output, &recorder->output));
	TRY(output_begin(recorder->output, &recorder->capture, &recorder->output_options));
	/* A file that has the path now is another recorder's. */
	return atomic_file_publish(&recorder->output->file, true);
}

/* One file at a time is being completed, so a switch may have to wait for that. */
static struct error *switch_consider(struct recorder *recorder)
{
	const struct record_settings *settings = recorder->settings;

	if (recorder->ending && recorder->ending->is_done)
		TRY(ending_collect(recorder));
	recorder->wants_switch |=
		(settings->switch_size && recorder->output->store.size >= settings->switch_size &&
		 recorder->output->store.has_samples) ||
		(settings->switch_interval && clock_now(CLOCK_MONOTONIC) >= recorder->switch_time);
	return recorder->wants_switch && !recorder->ending ? output_switch(recorder) : NULL;
}

/* The records of switches are the first event's, so waits start and stop with that. */
static void offcpu_obey(struct recorder *recorder, const struct control_command *command)
{
	const char *first = recorder->capture.header.events.items[0]->name;

	if ((command->verb == CONTROL_ENABLE || command->verb == CONTROL_DISABLE) &&
	    (!command->argument.length || text_is(command->argument, first)))
		offcpu_enable(&recorder->offcpu, command->verb == CONTROL_ENABLE);
}

/* False for a command that stops the recording. */
static bool control_take(struct recorder *recorder)
{
	struct event_loop *loop = &recorder->loop;
	AUTO_BUFFER struct buffer reply = { 0 };

	control_obey(&loop->control, &loop->command, &recorder->capture.counters, &reply);
	offcpu_obey(recorder, &loop->command);
	recorder_say(recorder, &reply);
	recorder->capture.aux.wants_snapshot |= loop->command.verb == CONTROL_SNAPSHOT;
	if (loop->command.verb == CONTROL_SNAPSHOT)
		recorder->wants_switch |= settings_switch(recorder->settings);
	return loop->command.verb != CONTROL_STOP;
}

static struct error *recorder_loop(struct recorder *recorder)
{
	const struct record_settings *settings = recorder->settings;
	struct capture *capture = &recorder->capture;

	while (!recorder->output->has_failed && !recorder->output->store.is_full) {
		bool hurries = settings->no_buffering || recorder->output->wants_drains ||
			       capture->moved.suspects.count;
		uint64_t interval = hurries ? DRAIN_INTERVAL_SHORT : DRAIN_INTERVAL;
		uint64_t deadline =
			clock_now(CLOCK_MONOTONIC) + (recorder->offcpu.interval ?: interval);

		deadline = MIN_OF(deadline, recorder->end_time);
		enum loop_event event =
			event_loop_wait(&recorder->loop, MIN_OF(deadline, recorder->enable_time),
					capture->polled.items, capture->polled.count);

		if (event == LOOP_ENDED || event == LOOP_INTERRUPTED ||
		    clock_now(CLOCK_MONOTONIC) >= recorder->end_time ||
		    (event == LOOP_CONTROL && !control_take(recorder)))
			break;
		if (clock_now(CLOCK_MONOTONIC) >= recorder->enable_time) {
			counters_enable(&capture->counters, true);
			offcpu_enable(&recorder->offcpu, true);
			recorder->enable_time = DELAY_FOREVER;
		}
		capture->aux.wants_snapshot |= event == LOOP_USER_SIGNAL;
		recorder->wants_switch |= event == LOOP_USER_SIGNAL && settings->switch_on_signal;
		output_drain(recorder->output);
		TRY(switch_consider(recorder));
	}
	return NULL;
}

static struct error *settings_settle(struct record_settings *settings)
{
	struct capture_options *capture = &settings->capture;

	if (settings->switch_file_limit && !settings_switch(settings))
		return error_new(
			"--switch-max-files counts the files of --switch-output; add that");
	settings->timestamp_filename |= settings_switch(settings);
	/* As in perf, -t means those threads alone. */
	capture->sampling.inherit =
		settings->no_inherit ? settings->no_inherit == CHOICE_NO : !settings->target.tids;
	capture->sampling.inherit_reads = settings->no_inherit == CHOICE_NO;
	capture->starts_disabled = settings->delay;
	capture->mapping_build_ids = settings->mapping_build_ids ?
					     settings->mapping_build_ids == CHOICE_YES :
					     !settings->no_build_ids;
	return NULL;
}

static struct error *trace_prepare(struct record_settings *settings, const struct target *target)
{
	const struct event_spec *spec = aux_event_find(&settings->events);

	if (spec && settings->overwrite)
		return error_new("--overwrite keeps the latest samples; for a trace, use -S");
	if (spec)
		TRY(itrace_check_decoder(event_trace_type(spec)));
	return aux_prepare(&settings->events, target, &settings->capture);
}

static void batching_say(const struct record_settings *settings)
{
	vector_each(spec, &settings->events.events) {
		AUTO_BUFFER struct buffer why = { 0 };

		if (!settings->verbosity || !spec->attr.sample_period)
			continue;
		if (batching_is_possible(&spec->attr, &why))
			command_say("%s: its samples can be batched (large PEBS)", spec->name);
		else
			command_say("%s: its samples are not batched: %s", spec->name,
				    buffer_string(&why));
	}
}

struct error *record_open_capture(struct capture *capture, struct event_list *events,
				  struct target *target, const struct capture_options *options)
{
	AUTO_VECTOR VECTOR(struct event_spec *) cycles = { 0 };

	vector_each(spec, &events->events)
		if (spec->attr.type == PERF_TYPE_HARDWARE && !spec->pmu)
			vector_push(&cycles, spec);
	events->warnings = options->warnings;
	target_explain(target, options->warnings);
	TRY(capture_open(capture, events, target, options));
	vector_each(spec, &cycles)
		if ((*spec)->attr.type != PERF_TYPE_HARDWARE)
			warnings_add(options->warnings, "this machine cannot sample cycles, so "
							"perch samples cpu-clock instead");
	return NULL;
}

static struct error *recorder_open_capture(struct recorder *recorder, char *const *command_line)
{
	const struct record_settings *settings = recorder->settings;
	struct capture_options options = settings->capture;
	size_t window = options.ring_size ? options.ring_size : WINDOW_DEFAULT;

	options.warnings = recorder->warnings;
	options.ring_size = settings->overwrite ? 0 : options.ring_size;
	TRY(record_open_capture(&recorder->capture, &recorder->settings->events, &recorder->target,
				&options));
	TRY(offcpu_open(&recorder->offcpu, &recorder->capture));
	batching_say(settings);
	recorder->output_options = (struct output_options){
		.command_line = command_line,
		.offcpu = &recorder->offcpu,
		.compression_level = settings->compression_level,
		.size_limit = settings->size_limit,
		.window = settings->overwrite ? window * recorder->capture.ring_count : 0,
		.is_unbuffered = settings->no_buffering,
		.no_names = settings->no_names,
		.no_build_ids = settings->no_build_ids,
		.no_cache = settings->no_cache || settings->no_build_ids,
		.warnings = recorder->warnings,
	};
	return NULL;
}

/* Whether the command would print into the recording. */
static bool is_standard_output(int fd)
{
	struct stat own, standard;

	return !fstat(fd, &own) && !fstat(STDOUT_FILENO, &standard) && !S_ISCHR(own.st_mode) &&
	       own.st_dev == standard.st_dev && own.st_ino == standard.st_ino;
}

/* An earlier recording is touched only once the command runs. */
static struct error *recorder_start(struct recorder *recorder, struct invocation *invocation)
{
	const struct record_settings *settings = recorder->settings;

	TRY(output_new(settings->output, &recorder->output));
	struct output *output = recorder->output;

	if (output->is_pipe && settings->timestamp_filename)
		return error_new("%s is no file, so it cannot be switched or named after the time; "
				 "name a file with -o",
				 output->file.path);
	TRY(event_loop_open(&recorder->loop, &recorder->target, settings->control));
	recorder->loop.say = recorder->warnings ? command_say : NULL;
	TRY(event_loop_launch(&recorder->loop, invocation->operands,
			      settings->spares_output || is_standard_output(output->file.fd),
			      invocation->warnings));
	TRY(recorder_open_capture(recorder, invocation->command_line));
	if (settings->syscalls)
		TRY(syscall_capture_attach(settings->syscalls, &recorder->capture));
	TRY(output_begin(output, &recorder->capture, &recorder->output_options));
	capture_start(&recorder->capture);
	offcpu_enable(&recorder->offcpu, !settings->delay);
	struct error *error = launch_release(&recorder->loop.launch);
	uint64_t now = clock_now(CLOCK_MONOTONIC);

	invocation->status = recorder->loop.launch.status;
	recorder->switch_time = now + settings->switch_interval;
	recorder->end_time = settings->duration ? now + settings->duration : LOOP_FOREVER;
	recorder->enable_time = settings->delay && settings->delay != DELAY_FOREVER ?
					now + settings->delay :
					DELAY_FOREVER;
	return error ? error : atomic_file_publish(&output->file, true);
}

static void losses_explain(const struct recorder *recorder)
{
	if (recorder->capture.dropped)
		warnings_add(recorder->warnings,
			     "unwinding or writing could not keep up, so %lu samples were dropped; "
			     "record with a lower -F, or with --call-graph fp",
			     recorder->capture.dropped);
	if (recorder->output->store.is_full && recorder->warnings)
		command_say("the recording has reached the size that --max-size allows, and ends");
}

static struct error *recorder_stop(struct recorder *recorder, struct invocation *invocation)
{
	struct event_loop *loop = &recorder->loop;

	output_drain_last(recorder->output);
	losses_explain(recorder);
	event_loop_ask_command(loop);
	struct error *error = ending_collect(recorder);

	output_retire(recorder);
	capture_close(&recorder->capture);
	error = error_first(error, ending_collect(recorder));
	/* The file does not wait for a command that takes its time. */
	if (!event_loop_end_command(loop)) {
		invocation->status = loop->launch.status;
		invocation->signal = loop->launch.signal;
	}
	return error;
}

struct error *record_prepare(struct record_settings *settings, struct target *target,
			     const struct invocation *invocation)
{
	settings->events.warnings = invocation->warnings;
	TRY(event_options_apply(&settings->requests, &settings->events));
	TRY(settings_settle(settings));
	return target_resolve(target, &settings->target, invocation->operands[0]);
}

struct error *record_dry_run(struct record_settings *settings, const struct target *target,
			     struct warnings *warnings)
{
	settings->capture.warnings = warnings;
	TRY(capture_configure(&settings->events, target, &settings->capture));
	batching_say(settings);
	return event_options_dry_run(&settings->events, target);
}

static struct error *recorder_run(struct recorder *recorder, struct invocation *invocation)
{
	struct record_settings *settings = recorder->settings;

	TRY(record_prepare(settings, &recorder->target, invocation));
	TRY(offcpu_prepare(&recorder->offcpu, &settings->offcpu, &settings->events,
			   &recorder->target, &settings->capture));
	TRY(trace_prepare(settings, &recorder->target));
	if (settings->syscalls)
		TRY(syscall_capture_prepare(settings->syscalls, &settings->events,
					    &recorder->target, &settings->capture,
					    recorder->warnings));
	if (settings->requests.is_dry_run)
		return record_dry_run(settings, &recorder->target, invocation->warnings);
	TRY(recorder_start(recorder, invocation));
	if (recorder->warnings)
		command_warn(recorder->warnings);
	TRY(recorder_loop(recorder));
	return recorder_stop(recorder, invocation);
}

struct error *record_run(struct record_settings *settings, struct invocation *invocation)
{
	/* Its own, so that a failure to start is one message, without remarks on what never ran. */
	struct recorder recorder = { settings, settings->quiet ? NULL : warnings_new(),
				     invocation_is_as_perf(invocation) };
	struct error *error = recorder_run(&recorder, invocation);

	settings->left_children_out = recorder.target.leaves_children_out;
	event_loop_ask_command(&recorder.loop);
	error = error_first(error, ending_collect(&recorder));
	output_free(recorder.output);
	offcpu_close(&recorder.offcpu);
	capture_free(&recorder.capture);
	event_loop_close(&recorder.loop);
	target_free(&recorder.target);
	vector_each(name, &recorder.kept)
		free(*name);
	vector_free(&recorder.kept);
	if (recorder.warnings)
		warnings_free(recorder.warnings);
	return error;
}
