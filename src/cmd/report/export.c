#include <unistd.h>

#include "base/os/file.h"
#include "cmd/commands.h"
#include "cmd/report/input_options.h"
#include "view/export/jsonl.h"

#define FORMAT_NAMES "folded, pprof, jsonl, speedscope, firefox or chrome"
#define EACH_SAMPLE .key_parts = KEY_PID | KEY_TID, .exact_times = true

static const struct format {
	const char *name;
	export_format *write; /* NULL for the one that streams */
	struct profile_options needs;
	bool needs_samples; /* sums will not do */
	bool is_binary;
} formats[] = {
	{ "folded", folded_format, { .key_parts = KEY_COMM } },
	{ "pprof",
	  pprof_format,
	  { .key_parts = KEY_COMM | KEY_PID | KEY_TID | KEY_STATE,
	    .detail = { .lines = true, .addresses = true } },
	  .is_binary = true },
	{ "jsonl", .needs_samples = true },
	{ "speedscope", speedscope_format, { EACH_SAMPLE } },
	{ "firefox", firefox_format, { EACH_SAMPLE, .detail.lines = true }, .needs_samples = true },
	{ "chrome", chrome_format, { EACH_SAMPLE }, .needs_samples = true },
};

struct settings {
	struct input_settings input;
	const struct format *format;
	const char *output, *event, *title;
	bool counts_samples;
} DESIGNATED;

static struct error *format_parse(void *settings, const char *value)
{
	for (size_t i = 0; i < COUNT_OF(formats); i++) {
		if (!strcmp(value, formats[i].name)) {
			((struct settings *)settings)->format = &formats[i];
			return NULL;
		}
	}
	return error_new("there is no format '%s'; choose " FORMAT_NAMES, value);
}

static const struct option output_options[] = {
	{ 0, "format", "FORMAT",
	  "folded: a line for each stack; pprof; jsonl: a line of JSON for each sample; "
	  "speedscope; firefox: for the Firefox Profiler; or chrome: trace events, for Perfetto.",
	  OPTION_PARSER(format_parse) },
	{ 'o', "output", "FILE", "Where to write. The default is standard output.",
	  SETTING(output) },
	{ 0, "count", NULL, "Weigh a stack by its samples, not by the sum of their periods.",
	  SETTING(counts_samples) },
	{ 'e', "event", "NAME",
	  "The event to export: cycles on all kinds of core, or cpu_core/cycles/ on one. The "
	  "default is the one with the most samples, and for jsonl all.",
	  SETTING(event) },
	{ 0, "title", "TEXT",
	  "The profile's name, in all formats but folded and jsonl. The default names the event "
	  "and the recording.",
	  SETTING(title) },
	{ 'd', NULL, "LIST", "The same as --dsos.", SETTING(input.dsos) },
	{ 0 },
};

/* The file may travel without the warnings, so its title says what the recording lost. */
static void title_format(const struct settings *settings, const struct input *input, uint32_t event,
			 struct buffer *out)
{
	AUTO_FREE char *name = groups_event_name(&input->cores, input->header, event);
	AUTO_BUFFER struct buffer losses = { 0 };
	struct text line;

	if (settings->title)
		buffer_add_string(out, settings->title);
	else
		buffer_format(out, "%s in %s%s", name,
			      input->query ? input->name : text_basename(text_of(input->name)).data,
			      settings->input.more_paths.count ? " and others" : "");
	quality_format_losses(&input->quality, "", &losses);
	struct text rest = buffer_text(&losses);

	if (text_line(&rest, &line))
		buffer_format(out, " (%.*s)", TEXT_ARGS(line));
}

static struct error *profile_export(const struct settings *settings, struct input *input,
				    const struct export_options *output)
{
	const struct format *format = settings->format;
	struct profile_options options = format->needs;
	uint32_t event;

	options.groups = &input->cores;
	options.stacks = true;
	options.detail.inlines = !settings->input.no_inline;
	/* Without them a line could be that of another function. */
	options.detail.lines &= options.detail.inlines;
	/* A merge matches names, and a fleet has only sums by the names of threads. */
	options.detail.addresses &= !input_settings_merge(&settings->input);
	options.timeline = options.exact_times &= !settings->input.from;
	if (settings->input.from) {
		options.key_parts = KEY_COMM | (options.key_parts & KEY_STATE);
		options.detail.lines = false;
	}
	if (!header_has_states(input->header))
		options.key_parts &= ~(unsigned)KEY_STATE;
	TRY(input_profile(input, options));
	TRY(input_choose_event(input, settings->event, true, &event));
	AUTO_BUFFER struct buffer title = { 0 };
	struct export_options titled = *output;

	title_format(settings, input, event, &title);
	titled.title = buffer_string(&title);
	titled.quality = &input->quality;
	progress_set_writing(input->progress, output->fd);
	return export_write(format->write, input->profile, event, &titled);
}

static struct error *part_stream(struct input *part, struct jsonl *jsonl)
{
	struct sink sink = jsonl_sink(jsonl);

	jsonl->cores = &part->cores;
	if (jsonl->event)
		vector_push(&part->filters, jsonl_filter(jsonl));
	part->hides_progress = isatty(jsonl->options->fd);
	return input_replay(part, &sink) ?: input_check_samples(part);
}

/* Fails for an event that the first recording lacks. With `chosen`, finds the part's own. */
static struct error *events_match(const struct input *first, const struct input *part,
				  const struct event *chosen, const struct event **own)
{
	*own = NULL;
	vector_each(event, &part->header->events) {
		uint32_t index;

		if (attr_is_dummy(&(*event)->attr))
			continue;
		TRY(input_match_event(part, *event, first, first->cores.merges_cores, &index));
		if (chosen && index == chosen->index &&
		    (!*own || !string_compare((*event)->name, chosen->name)))
			*own = part->header->events
				       .items[groups_slot(&part->cores, (*event)->index).counted];
	}
	return NULL;
}

static struct error *samples_stream(const struct settings *settings, struct input *input,
				    const struct export_options *output)
{
	struct jsonl jsonl = { output, .inlines = !settings->input.no_inline,
			       .max_stack = input->max_stack };
	const struct event *chosen = NULL;

	if (settings->event) {
		uint32_t index;

		TRY(input_choose_event(input, settings->event, false, &index));
		jsonl.event = chosen = input->header->events.items[index];
	}
	TRY(part_stream(input, &jsonl));
	vector_each(path, &settings->input.more_paths) {
		struct input_settings alone = settings->input;
		AUTO_INPUT struct input part = { 0 };

		alone.path = *path;
		alone.more_paths.count = 0;
		TRY(input_open(&part, &alone, input->warnings, &terminal_progress));
		TRY(input_merge_cores(&part, settings->event));
		TRY(events_match(input, &part, chosen, &jsonl.event));
		if (jsonl.event || !chosen)
			TRY(part_stream(&part, &jsonl));
	}
	if (!jsonl.has_written)
		warnings_add(input->warnings, "none of the samples passes the filters");
	return NULL;
}

static struct error *export_run(void *context, struct invocation *invocation)
{
	const struct settings *settings = context;
	const struct format *format = settings->format;
	const char *path = settings->output ?: "-";
	AUTO_INPUT struct input input = { 0 };
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };

	if (!format)
		return error_new("export needs --format, with " FORMAT_NAMES);
	if (settings->input.from && format->needs_samples)
		return error_new(
			"%s shows each sample at its time, and --from gives only sums; use "
			"--format pprof, speedscope or folded",
			format->name);
	if (settings->title && (!format->write || format->write == folded_format))
		return error_new("%s has no place for a title; leave --title out", format->name);
	TRY(input_open(&input, &settings->input, invocation->warnings, &terminal_progress));
	TRY(input_check_output(&input, path));
	TRY(atomic_file_open(&file, path, 0666));
	if (format->is_binary && isatty(file.fd))
		return error_new("%s is a terminal, which cannot show %s; name a file with -o",
				 file.path, format->name);
	TRY(input_merge_cores(&input, settings->event));
	TRY((format->write ? profile_export : samples_stream)(
		settings, &input,
		&(struct export_options){ .counts_samples = settings->counts_samples,
					  .fd = file.fd,
					  .name = file.path }));
	return atomic_file_publish(&file, false);
}

static void export_release(void *settings)
{
	input_settings_free(&((struct settings *)settings)->input);
}

const struct command export_command = {
	.syntax = {
		.command = "export",
		.groups = (const struct option_group[]){
			{ "Output", output_options },
			MERGING_INPUT_GROUPS(struct settings),
			{ 0 },
		},
	},
	.summary = "Write a recording's profile in a format that other tools read.",
	.examples = "perch export --format folded | flamegraph.pl > flame.svg\n"
		    "perch export --format pprof -i a.data -i b.data -o both.pb.gz\n"
		    "perch export --format firefox --comms worker -o worker.json",
	.settings_size = sizeof(struct settings),
	.run = export_run,
	.release = export_release,
};
