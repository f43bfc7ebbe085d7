#include <inttypes.h>

#include "cmd/commands.h"
#include "cmd/report/input_options.h"
#include "format/tracepoint/tracing.h"
#include "view/attr_text.h"
#include "view/header_text.h"

struct settings {
	struct input_settings input;
	bool verbose, frequency, groups, trace_fields;
} DESIGNATED;

static void event_format(const struct settings *settings, const struct tracing *tracing,
			 const struct event *event, struct buffer *out)
{
	const struct event_attr *attr = &event->attr;

	buffer_add_printable(out, text_of(event->name));
	if (settings->verbose) {
		buffer_add_string(out, ": ");
		attr_format(attr, ": ", ", ", out);
	} else if (settings->frequency) {
		buffer_format(out, ": sample_%s=%" PRIu64, attr->freq ? "freq" : "period",
			      attr->sample_period);
	}
	if (!settings->trace_fields)
		return;
	buffer_add_string(out, settings->verbose || settings->frequency ? ", " : ": ");
	if (attr->type != PERF_TYPE_TRACEPOINT) {
		buffer_add_string(out, "(not a tracepoint)");
		return;
	}
	buffer_add_string(out, "trace_fields: ");
	if (!tracing_format_field_names(tracing, event, out))
		buffer_add_string(out, "(not recorded)");
}

static struct error *evlist_run(void *untyped, struct invocation *invocation)
{
	const struct settings *settings = untyped;
	AUTO_BUFFER struct buffer out = { 0 };
	struct reader *reader;

	if (settings->groups &&
	    (settings->verbose || settings->frequency || settings->trace_fields))
		return error_new("-g shows only names; use it without -v, -F and --trace-fields");
	TRY(input_reader_open(&settings->input, invocation->warnings, &reader));
	const struct header *header = reader_header(reader);
	struct tracing *tracing =
		settings->trace_fields ? tracing_new(header, invocation->warnings) : NULL;

	vector_each(event, &header->events) {
		if (!settings->groups)
			event_format(settings, tracing, *event, &out);
		else if ((*event)->leader == *event)
			group_format(header, *event, &out);
		else
			continue;
		buffer_add_char(&out, '\n');
	}
	tracing_free(tracing);
	reader_close(reader);
	return command_print(&out);
}

static const struct option options[] = {
	{ 'v', "verbose", NULL, "Show each event's attribute.", SETTING(verbose) },
	{ 'F', "freq", NULL, "Show each event's frequency or period.", SETTING(frequency) },
	{ 'g', "group", NULL, "Show the events in their groups.", SETTING(groups) },
	{ 0, "trace-fields", NULL, "Show each tracepoint's fields.", SETTING(trace_fields) },
	{ 0 },
};

static const struct option_group groups[] = {
	{ "Input", input_file_options, offsetof(struct settings, input) },
	{ "Options", options },
	{ 0 },
};

const struct command evlist_command = {
	.syntax = { .command = "evlist", .groups = groups },
	.summary = "List the events of a recording.",
	.examples = "perch evlist -v -i perf.data\n",
	.settings_size = sizeof(struct settings),
	.run = evlist_run,
};
