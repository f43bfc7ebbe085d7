#include <sys/stat.h>
#include <unistd.h>

#include "cmd/commands.h"
#include "cmd/report/input_options.h"
#include "view/export/perf_json.h"

struct settings {
	struct input_settings input;
	const char *output;
	bool has_time_of_day, is_verbose;
} DESIGNATED;

/* How far the time of day is ahead of the recording's clock. */
static struct error *time_offset_find(const struct input *input, uint64_t *offset)
{
	struct cursor in = header_feature(input->header, FEATURE_CLOCK_DATA);

	cursor_array(&in, 2, 4); /* the version and the clock */
	*offset = cursor_u64(&in);
	*offset -= cursor_u64(&in);
	return in.overrun ? error_new("%s does not tell the time of day; record with -k mono",
				      input->name) :
			    NULL;
}

static void totals_say_as_perf(const struct input *input, const struct perf_json *json)
{
	uint64_t read = replay_totals(input->replay)->samples, written = json->samples;

	command_say_as_perf("[ perf data convert: Converted '%s' into JSON data '%s' ]",
			    input->path, json->name);
	command_say_as_perf("[ perf data convert: Converted and wrote %.3f MB (%lu samples) ]",
			    (double)json->size / MIB, written);
	if (read > written)
		command_say_as_perf("[ perf data convert: Skipped %lu samples ]", read - written);
}

static struct error *convert_run(void *untyped, struct invocation *invocation)
{
	struct settings *settings = untyped;
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };
	AUTO_INPUT struct input input = { 0 };
	CLEANUP(perf_json_free) struct perf_json json = { 0 };
	struct stat status;

	if (!settings->output)
		return error_new("data convert needs --to-json FILE");
	if (!settings->input.force && strcmp(settings->output, "-") &&
	    !stat(settings->output, &status) && S_ISREG(status.st_mode))
		return error_new("%s exists; replace it with --force", settings->output);
	settings->input.shows_native |= invocation_is_as_perf(invocation);
	TRY(input_open(&input, &settings->input, invocation->warnings, &terminal_progress));
	TRY(input_check_output(&input, settings->output));
	TRY(input_decode_trace(&input, NULL));
	if (settings->has_time_of_day)
		TRY(time_offset_find(&input, &json.time_offset));
	TRY(atomic_file_open(&file, settings->output, 0666));
	json.fd = file.fd;
	json.name = file.path;
	json.max_stack = input.max_stack;
	input.hides_progress = isatty(file.fd);
	struct sink sink = perf_json_sink(&json);

	TRY(perf_json_begin(&json, input.reader, invocation->warnings));
	TRY(input_replay(&input, &sink));
	TRY(perf_json_end(&json));
	TRY(atomic_file_publish(&file, false));
	warnings_absorb(invocation->warnings, input_check_samples(&input));
	if (invocation_is_as_perf(invocation))
		totals_say_as_perf(&input, &json);
	else if (settings->is_verbose)
		command_say("read %lu samples from %s, and wrote %lu bytes to %s",
			    replay_totals(input.replay)->samples, input.name, json.size, file.path);
	return NULL;
}

static const struct option options[] = {
	{ 0, "to-json", "FILE", "Write here, or with - to standard output. -f replaces a file.",
	  SETTING(output) },
	{ 0, "tod", NULL, "Give times in nanoseconds since 1970.", SETTING(has_time_of_day) },
	{ 'v', "verbose", NULL, "Say how much was read and written.", SETTING(is_verbose) },
	{ 0 },
};

static const struct command convert_command = {
	.syntax = { .command = "data convert",
		    .groups = (const struct option_group[]){ { "Output", options },
							     INPUT_GROUPS(struct settings),
							     { 0 } },
		    .lacking = "--all --to-ctf" },
	.summary = "Write a recording's header and samples as one JSON document.",
	.examples = "perch data convert --to-json perf.json\n",
	.settings_size = sizeof(struct settings),
	.run = convert_run,
};

const struct command data_command = {
	.syntax = { .command = "data" },
	.summary = "Convert a recording to perf's JSON.",
	.examples = "perch data convert --to-json perf.json\n",
	.subcommands = (const struct command *const[]){ &convert_command, NULL },
};
