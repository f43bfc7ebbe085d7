#include "cmd/rewrite.h"

#include <signal.h>
#include <unistd.h>

#include "format/attachment.h"

/* In time order, a round may end anywhere. Readers hold two in memory. */
#define ROUND_SIZE (4 * MIB)

struct error *rewrite_open(struct rewrite *rewrite, const struct input_settings *settings,
			   const char *output, struct warnings *warnings)
{
	if (!strcmp(output, "-") && isatty(STDOUT_FILENO))
		return error_new(
			"a recording is not for a terminal; name a file with -o, or pipe it");
	/* Each then becomes an error with a message. */
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGXFSZ, SIG_IGN);
	TRY(input_open(&rewrite->input, settings, warnings));
	TRY(input_check_output(&rewrite->input, output));
	if (rewrite->prepare)
		TRY(rewrite->prepare(rewrite));
	TRY(draft_open(&rewrite->draft, output, 0600));
	AUTO_FREE char *old = string_format("%s.old", rewrite->draft.path);

	rewrite->keeps_old = !input_is_at(&rewrite->input, old);
	rewrite->names_size = header_feature(rewrite->input.header, FEATURE_PERCH_NAMES).left;
	return writer_new(&(struct writer_options){ .fd = rewrite->draft.fd,
						    .name = rewrite->draft.path,
						    .as_pipe = !rewrite->draft.temporary },
			  rewrite->input.header, &rewrite->writer);
}

void rewrite_close(struct rewrite *rewrite)
{
	writer_free(rewrite->writer);
	draft_close(&rewrite->draft);
	input_close(&rewrite->input);
}

static bool record_describes(const struct record *record)
{
	struct cursor in = record_body(record);

	if (record->type == RECORD_EVENT_UPDATE)
		return cursor_u64(&in) == EVENT_UPDATE_NAME;
	return (record->type >= RECORD_ATTR && record->type <= RECORD_BUILD_ID) ||
	       record->type == RECORD_FEATURE;
}

/* A file gets all the names at its end, and a pipe as the input brings them. */
static struct error *names_pass(struct rewrite *rewrite)
{
	struct text names =
		buffer_text(&rewrite->input.header->features[FEATURE_PERCH_NAMES].contents);
	struct text added = text_after(names, rewrite->names_size);

	rewrite->names_size = names.length;
	return rewrite->draft.temporary ? NULL : writer_add_names(rewrite->writer, added);
}

struct error *rewrite_add(struct rewrite *rewrite, const struct record *record)
{
	bool is_file = rewrite->draft.temporary;

	rewrite->is_settled |=
		record->type == PERF_RECORD_SAMPLE || record->type == RECORD_AUXTRACE;
	TRY(names_pass(rewrite));
	if (record_is_attachment(record))
		return NULL;
	/* A file gets its header again at the end, but a pipe must be told of what comes late. */
	if (record_describes(record) && (is_file || !rewrite->is_settled))
		return NULL;
	return writer_add(rewrite->writer, record->bytes, record->size);
}

struct error *rewrite_end_round(struct rewrite *rewrite, bool now)
{
	if (writer_size(rewrite->writer) - rewrite->round_start < (now ? 1 : ROUND_SIZE))
		return NULL;
	TRY(writer_end_round(rewrite->writer));
	rewrite->round_start = writer_size(rewrite->writer);
	return writer_flush(rewrite->writer);
}

struct error *rewrite_copy(struct rewrite *rewrite,
			   bool (*keeps)(void *context, const struct record *record), void *context)
{
	/* The streams of a folder follow each other, so a round in one says nothing of the next. */
	bool has_rounds = !rewrite->input.header->features[FEATURE_DIR_FORMAT].present;
	struct record record;
	uint64_t position;

	for (;;) {
		TRY(reader_next(rewrite->input.reader, &record, &position));
		if (!record.bytes)
			return NULL;
		bool is_round = record.type == RECORD_FINISHED_ROUND;

		if ((has_rounds || !is_round) && (!keeps || keeps(context, &record)))
			TRY(rewrite_add(rewrite, &record));
		if (is_round && !rewrite->draft.temporary) /* the reader may be waiting */
			TRY(writer_flush(rewrite->writer));
	}
}

struct error *rewrite_finish(struct rewrite *rewrite)
{
	TRY(writer_finish(rewrite->writer));
	return draft_publish(&rewrite->draft, rewrite->keeps_old);
}
