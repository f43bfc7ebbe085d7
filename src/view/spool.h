/* Writes text that has gathered in a buffer. Each function leaves the buffer empty. */
#pragma once

#include "base/os/file.h"

/* A long output is written whenever this much has gathered. */
#define SPOOL_CHUNK_SIZE (256 * KIB)

/* `name` is for the message. */
MUST_USE struct error *spool_write(int fd, const char *name, struct buffer *out);
/* As the last of an atomic file, which then gets its name. */
MUST_USE struct error *spool_publish(struct atomic_file *file, struct buffer *out);
/* To standard output, or its pager. */
MUST_USE struct error *spool_print(struct buffer *out);
/* To standard error, whose failure there is nowhere to report. */
void spool_remark(struct buffer *out);

/* Prints `out` if enough has gathered, and otherwise leaves it. */
static inline MUST_USE struct error *spool_print_chunk(struct buffer *out)
{
	return out->length >= SPOOL_CHUNK_SIZE ? spool_print(out) : NULL;
}
