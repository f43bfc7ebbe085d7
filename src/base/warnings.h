/*
 * Problems that do not stop the work. Lower layers add them, from any thread, and the command
 * prints them. Each distinct message is kept once.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct warnings *warnings_new(void);
void warnings_free(struct warnings *warnings);

/* `warnings` may be NULL, to drop the message. */
PRINTF(2) void warnings_add(struct warnings *warnings, const char *format, ...);
/* Turns an error into a warning, and frees it. True if there was one. */
bool warnings_absorb(struct warnings *warnings, struct error *error);

/*
 * Adds a printable line, after `prefix`, for each message not yet drained. They are sorted, so
 * that their order does not depend on threads.
 */
void warnings_drain(struct warnings *warnings, const char *prefix, struct buffer *out);
