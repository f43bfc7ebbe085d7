#include "base/file.h"
#include "cmd/commands.h"
#include "cmd/input.h"
#include "view/folded.h"

struct settings {
	struct input_settings input;
	const char *format, *output, *event;
	bool counts_samples;
};

#define FIELD_OF(field) OPTION_FIELD(struct settings, field)

static const struct option options[] = {
	{ 0, "format", "FORMAT", "folded: a line for each stack, \"comm;root;...;leaf WEIGHT\".",
	  FIELD_OF(format) },
	{ 'o', "output", "FILE", "Where to write. The default is standard output.",
	  FIELD_OF(output) },
	{ 0, "count", NULL, "Weigh a stack by its samples, not by the sum of their periods.",
	  FIELD_OF(counts_samples) },
	{ 'e', "event", "NAME", "The event to export. The default is the first that has samples.",
	  FIELD_OF(event) },
	{ 'd', NULL, "LIST", "The same as --dsos.", FIELD_OF(input.dsos) },
	{ 0 },
};

static struct error *export_run(void *context, struct invocation *invocation)
{
	const struct settings *settings = context;
	const char *path = settings->output ? settings->output : "-";
	AUTO_INPUT struct input input = { 0 };
	CLEANUP(draft_close) struct draft draft = { 0 };
	struct folded_options folded = { .counts_samples = settings->counts_samples };

	if (!settings->format)
		return error_new("export needs a format; add --format folded");
	if (strcmp(settings->format, "folded") != 0)
		return error_new("there is no format '%s'; the only one is folded",
				 settings->format);
	TRY(input_open(&input, &settings->input, invocation->warnings));
	TRY(input_check_output(&input, path));
	TRY(input_profile(&input, (struct profile_options){
					  .origin_parts = ORIGIN_COMM,
					  .detail.inlines = !settings->input.no_inline,
					  .stacks = true,
				  }));
	TRY(input_choose_event(&input, settings->event, true, &folded.event));
	TRY(draft_open(&draft, path, 0666));
	folded.fd = draft.fd;
	folded.name = draft.path;
	progress_set_writing(input.progress, draft.fd);
	TRY(folded_write(input.profile, &folded));
	return draft_publish(&draft, false);
}

static void export_release(void *settings)
{
	input_settings_free(&((struct settings *)settings)->input);
}

const struct command export_command = {
	.syntax = {
		.command = "export",
		.groups = (const struct option_group[]){
			{ "Output", options },
			MERGING_INPUT_GROUPS(struct settings),
			{ 0 },
		},
	},
	.summary = "Write a recording's profile in a format that other tools read.",
	.examples = "perch export --format folded | flamegraph.pl > flame.svg\n"
		    "perch export --format folded --count --comms worker -o worker.folded",
	.settings_size = sizeof(struct settings),
	.run = export_run,
	.release = export_release,
};
