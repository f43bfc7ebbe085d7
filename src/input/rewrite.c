#include "input/rewrite.h"

#include <signal.h>
#include <unistd.h>

/* In time order, a round may end anywhere. Readers hold two in memory. */
#define ROUND_SIZE (4 * MIB)

/* The header has the output's attributes only while it is written, since it is the input's too. */
static struct error *header_write(struct rewrite *rewrite)
{
	struct header *header = rewrite->input.header;
	AUTO_VECTOR VECTOR(struct event_attr) attrs = { 0 };
	struct writer_options options = { .fd = rewrite->file.fd,
					  .name = rewrite->file.path,
					  .as_pipe = rewrite->copy.is_pipe };

	for (size_t i = 0; rewrite->convert && i < header->events.count; i++) {
		struct event *event = header->events.items[i];

		vector_push(&attrs, event->attr);
		event->attr = rewrite->convert(rewrite, event);
	}
	struct error *error = rewrite->copy.writer ?
				      writer_finish(rewrite->copy.writer) :
				      writer_new(&options, header, &rewrite->copy.writer);

	for (size_t i = 0; i < attrs.count; i++)
		header->events.items[i]->attr = attrs.items[i];
	return error;
}

struct error *rewrite_open(struct rewrite *rewrite, const struct input_settings *settings,
			   const char *output, struct warnings *warnings,
			   const struct progress_ops *progress)
{
	if (!strcmp(output, "-") && isatty(STDOUT_FILENO))
		return error_new(
			"a recording is not for a terminal; name a file with -o, or pipe it");
	/* Each then becomes an error with a message. */
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGXFSZ, SIG_IGN);
	TRY(input_open(&rewrite->input, settings, warnings, progress));
	TRY(input_check_output(&rewrite->input, output));
	if (rewrite->prepare)
		TRY(rewrite->prepare(rewrite));
	TRY(atomic_file_open(&rewrite->file, output, 0600));
	AUTO_FREE char *old = string_format("%s.old", rewrite->file.path);

	rewrite->keeps_old = !input_is_at(&rewrite->input, old);
	rewrite->copy.reader = rewrite->input.reader;
	rewrite->copy.is_pipe = !rewrite->file.temporary;
	rewrite->copy.names_size = header_feature(rewrite->input.header, FEATURE_PERCH_NAMES).left;
	return header_write(rewrite);
}

void rewrite_close(struct rewrite *rewrite)
{
	writer_free(rewrite->copy.writer);
	atomic_file_close(&rewrite->file);
	input_close(&rewrite->input);
}

struct error *rewrite_end_round(struct rewrite *rewrite, bool now)
{
	if (writer_size(rewrite->copy.writer) - rewrite->round_start < (now ? 1 : ROUND_SIZE))
		return NULL;
	TRY(writer_end_round(rewrite->copy.writer));
	rewrite->round_start = writer_size(rewrite->copy.writer);
	return writer_flush(rewrite->copy.writer);
}

struct error *rewrite_finish(struct rewrite *rewrite)
{
	TRY(header_write(rewrite));
	return atomic_file_publish(&rewrite->file, rewrite->keeps_old);
}
