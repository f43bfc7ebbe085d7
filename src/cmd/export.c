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

static struct error *event_find(const struct input *input, const char *name, uint32_t *index)
{
	vector_each(event, &input->header->events) {
		*index = (*event)->index;
		if ((*event)->name && !strcmp((*event)->name, name))
			return NULL;
	}
	return error_new("%s has no event named %s; 'perch evlist' lists its events",
			 reader_name(input->reader), name);
}

/* The periods of different events have different units, so they are never added. */
static uint32_t event_choose(const struct input *input)
{
	const struct profile *profile = input->profile;
	uint32_t chosen = 0;
	size_t count = 0;

	for (uint32_t i = 0; i < profile->events.count; i++)
		if (profile->events.items[i].passed.samples && !count++)
			chosen = i;
	if (count > 1)
		warnings_add(
			input->warnings,
			"%s has samples of %zu events, and only %s is exported; choose another "
			"with --event",
			reader_name(input->reader), count,
			input->header->events.items[chosen]->name ?: UNKNOWN_NAME);
	return chosen;
}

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
	if (settings->event)
		TRY(event_find(&input, settings->event, &folded.event));
	TRY(input_profile(&input, (struct profile_options){
					  .origin_parts = ORIGIN_COMM,
					  .detail.inlines = !settings->input.no_inline,
					  .stacks = true,
				  }));
	if (!settings->event)
		folded.event = event_choose(&input);
	TRY(draft_open(&draft, path, 0666));
	folded.fd = draft.fd;
	folded.name = draft.path;
	progress_set_writing(input.progress, draft.fd);
	TRY(folded_write(input.profile, &folded));
	return draft_publish(&draft, false);
}

const struct command export_command = {
	.syntax = {
		.command = "export",
		.groups = (const struct option_group[]){
			{ "Output", options },
			INPUT_GROUPS(struct settings),
			{ 0 },
		},
	},
	.summary = "Write a recording's profile in a format that other tools read.",
	.examples = "perch export --format folded | flamegraph.pl > flame.svg\n"
		    "perch export --format folded --count --comms worker -o worker.folded",
	.settings_size = sizeof(struct settings),
	.run = export_run,
};
