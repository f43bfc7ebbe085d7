/*
 * A line on the terminal that says what a command is doing, once it has run for a second. A thread
 * of its own draws it, so it appears even in the middle of one long step.
 */
#pragma once

#include "base/macros.h"

/* NULL if standard error is no terminal; the other functions accept that. */
struct progress *progress_new(void);
void progress_free(struct progress *progress);

/* `share` is from 0 to 1, or negative if unknown. With no `doing`, the line is gone on return. */
void progress_set(struct progress *progress, const char *doing, double share);
/* Before results go to `fd`. Unless that is a file, they may reach the terminal, so it clears. */
void progress_set_writing(struct progress *progress, int fd);
