#include "cmd/rewrite.h"

#include <libgen.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

/* For "-", that of the descriptor `standard`. Zeros if there is no such file. */
static struct stat status_of(const char *path, int standard)
{
	struct stat status;

	if (strcmp(path, "-") ? stat(path, &status) : fstat(standard, &status))
		return (struct stat){ 0 };
	return status;
}

/* Whether writing `output` would change the input, which may be a folder. */
static bool output_is_input(const char *output, const char *input)
{
	struct stat source = status_of(input, STDIN_FILENO);
	struct stat target = status_of(output, STDOUT_FILENO);

	if (S_ISDIR(source.st_mode) && strcmp(output, "-")) {
		AUTO_FREE char *path = realpath(output, NULL);

		if (!path)
			path = string_copy(output);
		target = status_of(dirname(path), STDOUT_FILENO);
	}
	return (S_ISREG(source.st_mode) || S_ISDIR(source.st_mode)) &&
	       source.st_dev == target.st_dev && source.st_ino == target.st_ino;
}

struct error *rewrite_open(struct rewrite *rewrite, const char *input, const char *output,
			   struct warnings *warnings)
{
	if (output_is_input(output, input))
		return error_new("writing %s would change the input; choose another place with -o",
				 strcmp(output, "-") ? output : "standard output");
	if (!strcmp(output, "-") && isatty(STDOUT_FILENO))
		return error_new(
			"a recording is not for a terminal; name a file with -o, or pipe it");
	/* Each then becomes an error with a message. */
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGXFSZ, SIG_IGN);
	TRY(reader_open(input, warnings, &rewrite->reader));
	TRY(draft_open(&rewrite->draft, output, 0600));
	AUTO_FREE char *old = string_format("%s.old", rewrite->draft.path);
	struct header *header = reader_header(rewrite->reader);

	rewrite->keeps_old = !output_is_input(old, input);
	return writer_new(&(struct writer_options){ rewrite->draft.fd, rewrite->draft.path,
						    .as_pipe = !rewrite->draft.temporary },
			  header, &rewrite->writer);
}

void rewrite_close(struct rewrite *rewrite)
{
	writer_free(rewrite->writer);
	draft_close(&rewrite->draft);
	reader_close(rewrite->reader);
}

static bool record_describes(const struct record *record)
{
	struct cursor in = record_body(record);

	if (record->type == RECORD_EVENT_UPDATE)
		return cursor_u64(&in) == EVENT_UPDATE_NAME;
	return (record->type >= RECORD_ATTR && record->type <= RECORD_BUILD_ID) ||
	       record->type == RECORD_FEATURE;
}

struct error *rewrite_add(struct rewrite *rewrite, const struct record *record)
{
	bool is_file = rewrite->draft.temporary;

	rewrite->is_settled |=
		record->type == PERF_RECORD_SAMPLE || record->type == RECORD_AUXTRACE;
	/* A file gets its header again at the end, but a pipe must be told of what comes late. */
	if (record_describes(record) && (is_file || !rewrite->is_settled))
		return NULL;
	return writer_add(rewrite->writer, record->bytes, record->size);
}

struct error *rewrite_copy(struct rewrite *rewrite,
			   bool (*keeps)(void *context, const struct record *record), void *context)
{
	/* The streams of a folder follow each other, so a round in one says nothing of the next. */
	bool has_rounds = !reader_header(rewrite->reader)->features[FEATURE_DIR_FORMAT].present;
	struct record record;
	uint64_t position;

	for (;;) {
		TRY(reader_next(rewrite->reader, &record, &position));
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
