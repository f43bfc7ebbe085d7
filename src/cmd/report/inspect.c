#include "cmd/report/inspect.h"

#include <inttypes.h>

#include "cli/command.h"
#include "view/header_text.h"
#include "view/record_text.h"
#include "view/spool.h"

struct tally {
	uint64_t total, by_type[RECORD_TYPE_LIMIT], others;
	VECTOR(struct event_tally { uint64_t samples, lost; }) by_event;
};

static struct error *inspect_header(struct reader *reader, bool full)
{
	AUTO_BUFFER struct buffer out = { 0 };

	header_format(reader_header(reader), reader_layout(reader), full, &out);
	return command_print(&out);
}

static void tally_add(struct tally *tally, const struct header *header, const struct record *record)
{
	bool is_known = record->type < RECORD_TYPE_LIMIT && record_type_name(record->type);

	tally->total++;
	++*(is_known ? &tally->by_type[record->type] : &tally->others);
	if (record->type != PERF_RECORD_SAMPLE && record->type != PERF_RECORD_LOST_SAMPLES)
		return;
	const struct event *event = header_event_of(header, record);

	if (!event)
		return;
	vector_extend(&tally->by_event, event->index + 1);
	if (record->type == PERF_RECORD_SAMPLE)
		tally->by_event.items[event->index].samples++;
	else
		tally->by_event.items[event->index].lost += record_lost_count(record);
}

/* With a `total`, the count's share of it follows. */
static void count_format(const char *name, uint64_t count, uint64_t total, struct buffer *out)
{
	if (!count)
		return;
	buffer_format(out, "%20s events: %10" PRIu64, name, count);
	if (total)
		buffer_format(out, "  (%4.1f%%)", 100.0 * (double)count / (double)total);
	buffer_add_char(out, '\n');
}

static void tally_format(const struct tally *tally, const struct header *header, struct buffer *out)
{
	buffer_format(out, "\nAggregated stats:\n%20s events: %10" PRIu64 "\n", "TOTAL",
		      tally->total);
	for (uint32_t type = 0; type < RECORD_TYPE_LIMIT; type++)
		count_format(record_type_name(type), tally->by_type[type], tally->total, out);
	count_format("OTHER", tally->others, tally->total, out);
	for (size_t i = 0; i < tally->by_event.count; i++) {
		const struct event_tally *counts = &tally->by_event.items[i];

		if (!counts->samples && !counts->lost)
			continue;
		buffer_add_printable(out, text_of(header->events.items[i]->name));
		buffer_add_string(out, " stats:\n");
		count_format("SAMPLE", counts->samples, 0, out);
		count_format("LOST_SAMPLES", counts->lost, 0, out);
	}
}

static struct error *records_inspect(struct reader *reader, bool dumps, struct tally *tally)
{
	const struct header *header = reader_header(reader);
	AUTO_BUFFER struct buffer out = { 0 };
	struct record record;
	uint64_t position;

	for (;;) {
		TRY(reader_next(reader, &record, &position));
		if (!record.bytes)
			break;
		tally_add(tally, header, &record);
		if (dumps)
			record_format_dump(header, &record, position, &out);
		TRY(spool_print_chunk(&out));
	}
	tally->total += reader_compressed_count(reader);
	tally->by_type[RECORD_COMPRESSED] += reader_compressed_count(reader);
	tally_format(tally, header, &out);
	return command_print(&out);
}

static struct error *inspect(struct reader *reader, bool dumps)
{
	struct tally tally = { 0 };
	struct error *error = records_inspect(reader, dumps, &tally);

	vector_free(&tally.by_event);
	return error;
}

static struct error *inspect_dump(struct reader *reader)
{
	return inspect(reader, true);
}

static struct error *inspect_stats(struct reader *reader)
{
	return inspect(reader, false);
}

#define FIELD_OF(field) OPTION_FIELD(struct inspect_settings, field)

const struct option inspect_options[] = {
	{ 0, "header", NULL, "First show where and how the recording was made.", FIELD_OF(header) },
	{ 0, "header-only", NULL, "Show only that.", FIELD_OF(header_only) },
	{ 'I', "show-info", NULL, "Add the machine's topology to it.", FIELD_OF(full_header) },
	{ 'D', "dump-raw-trace", NULL, "Show every record as it is stored, and nothing else.",
	  FIELD_OF(dump) },
	{ 0 },
};

struct error *inspect_run(const struct inspect_settings *settings, struct reader *reader,
			  bool *is_done)
{
	*is_done = settings->header_only || settings->dump || settings->stats;
	if (settings->header || settings->header_only || settings->full_header)
		TRY(inspect_header(reader, settings->full_header));
	if (settings->header_only)
		return NULL;
	if (settings->dump)
		return inspect_dump(reader);
	return settings->stats ? inspect_stats(reader) : NULL;
}
