/* Copies a recording to a file or a pipe, in the plainest form: for inject, archive and repair. */
#pragma once

#include "base/os/file.h"
#include "format/io/copy.h"
#include "input/input.h"

struct rewrite {
	struct input input;
	struct copy copy;
	struct atomic_file file;
	/* Optional. Runs once the input is open, before the header is written. */
	struct error *(*prepare)(struct rewrite *rewrite);
	/* Optional: what an event's attribute is in the output. */
	struct event_attr (*convert)(const struct rewrite *rewrite, const struct event *event);
	bool keeps_old;
	uint64_t round_start;
} DESIGNATED;

/* Refuses an output that is the input. Close the zeroed `rewrite` afterwards, even on failure. */
MUST_USE struct error *rewrite_open(struct rewrite *rewrite, const struct input_settings *settings,
				    const char *output, struct warnings *warnings,
				    const struct progress_ops *progress);
void rewrite_close(struct rewrite *rewrite);

/* For records that are added in time order: ends a round, if it is long enough or `now` is set. */
MUST_USE struct error *rewrite_end_round(struct rewrite *rewrite, bool now);

/* Completes the output, and only then gives it its name. */
MUST_USE struct error *rewrite_finish(struct rewrite *rewrite);
