#include "format/io/copy.h"

#include "format/attachment.h"

static bool record_describes(const struct record *record)
{
	struct cursor in = record_body(record);

	if (record->type == RECORD_EVENT_UPDATE)
		return cursor_u64(&in) == EVENT_UPDATE_NAME;
	return (record->type >= RECORD_ATTR && record->type <= RECORD_BUILD_ID) ||
	       record->type == RECORD_FEATURE;
}

/* A file gets all the names at its end, and a pipe as the input brings them. */
static struct error *names_pass(struct copy *copy)
{
	struct text names =
		buffer_text(&reader_header(copy->reader)->features[FEATURE_PERCH_NAMES].contents);
	struct text added = text_after(names, copy->names_size);

	copy->names_size = names.length;
	return copy->is_pipe ? writer_add_names(copy->writer, added) : NULL;
}

struct error *copy_add(struct copy *copy, const struct record *record)
{
	copy->is_settled |= record->type == PERF_RECORD_SAMPLE || record->type == RECORD_AUXTRACE;
	TRY(names_pass(copy));
	if (record_is_attachment(record))
		return NULL;
	/* A file gets its header again at the end, but a pipe must be told of what comes late. */
	if (record_describes(record) && (!copy->is_pipe || !copy->is_settled))
		return NULL;
	return writer_add(copy->writer, record->bytes, record->size);
}

struct error *copy_all(struct copy *copy, bool (*keeps)(void *context, const struct record *record),
		       void *context)
{
	/* The streams of a folder follow each other, so a round in one says nothing of the next. */
	bool has_rounds = !reader_header(copy->reader)->features[FEATURE_DIR_FORMAT].present;
	struct record record;
	uint64_t position;

	for (;;) {
		TRY(reader_next(copy->reader, &record, &position));
		if (!record.bytes)
			return NULL;
		bool is_round = record.type == RECORD_FINISHED_ROUND;

		if ((has_rounds || !is_round) && (!keeps || keeps(context, &record)))
			TRY(copy_add(copy, &record));
		if (is_round && copy->is_pipe) /* the reader may be waiting */
			TRY(writer_flush(copy->writer));
	}
}
