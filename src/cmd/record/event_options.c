#include "cmd/record/event_options.h"

#include <unistd.h>

#include "cli/command.h"
#include "pmu/events/filter_names.h"
#include "view/dry_run.h"

#define RING_SIZE_LIMIT (2048 * MIB)

struct error *event_note(void *settings, const char *value)
{
	vector_push(&((struct event_options *)settings)->requests, (struct event_request){ value });
	return NULL;
}

struct error *filter_note(void *settings, const char *value)
{
	vector_push(&((struct event_options *)settings)->requests,
		    (struct event_request){ value, true });
	return NULL;
}

static struct error *pfm_note(void *settings, const char *value)
{
	vector_push(&((struct event_options *)settings)->requests,
		    (struct event_request){ value, .is_pfm = true });
	return NULL;
}

const struct option event_option_table[] = {
	{ 'e', "event", "EVENTS",
	  "The events, with commas between. 'perch list' shows their names.",
	  OPTION_PARSER(event_note) },
	{ 0, "pfm-events", "EVENTS",
	  "More events, by libpfm4's names, such as INST_RETIRED:ANY_P:u.",
	  OPTION_PARSER(pfm_note) },
	{ 0, "filter", "FILTER",
	  "Take the tracepoints of the preceding -e only where this holds. For a trace: "
	  "filter|start|stop|tracestop START [/ SIZE] [@FILE].",
	  OPTION_PARSER(filter_note) },
	{ 0, "exclude-perf", NULL,
	  "Filter perch itself out of the tracepoints of the preceding -e.",
	  OPTION_PARSER(filter_note) },
	{ 0, "dry-run", NULL,
	  "Open and run nothing. Print each event's settings as a line of JSON.",
	  OPTION_FIELD(struct event_options, is_dry_run) },
	{ 0 },
};

struct error *event_options_apply(const struct event_options *options, struct event_list *list)
{
	AUTO_FREE char *not_perch = tracefs_filter_not_self();

	vector_each(request, &options->requests)
		TRY(request->is_filter ? event_list_filter(list, request->text ?: not_perch) :
		    request->is_pfm    ? event_list_parse_pfm(list, request->text) :
					 event_list_parse(list, request->text));
	return filters_translate(list);
}

struct error *event_options_dry_run(const struct event_list *list, const struct target *target)
{
	AUTO_BUFFER struct buffer out = { 0 };

	dry_run_format(list, target, &out);
	return command_print(&out);
}

void event_options_free(struct event_options *options)
{
	vector_free(&options->requests);
}

struct error *option_delay(void *field, const char *value)
{
	uint64_t *delay = field, milliseconds;

	if (!strcmp(value, "-1"))
		*delay = DELAY_FOREVER;
	else if (text_number(text_of(value), 10, &milliseconds) && milliseconds <= UINT32_MAX)
		*delay = milliseconds * NS_PER_MS;
	else
		return error_new("'%s' is neither milliseconds nor -1; for several spans of time, "
				 "use --control",
				 value);
	return NULL;
}

struct error *option_ring_size(void *field, const char *value)
{
	size_t *size = field;
	uint64_t page = (uint64_t)getpagesize(), bytes;

	if (text_number(text_trim(text_of(value)), 10, &bytes))
		bytes = MIN_OF(bytes, RING_SIZE_LIMIT) * page;
	else
		TRY(option_size(value, &bytes));
	if (!bytes || bytes > RING_SIZE_LIMIT)
		return error_new("'%s' is not from 1 page to %zuM", value, RING_SIZE_LIMIT / MIB);
	for (*size = page; *size < bytes;)
		*size *= 2;
	return NULL;
}
