/* Copies a recording to a new file or a pipe, in the plainest form: for inject, archive and repair.
 */
#pragma once

#include "base/file.h"
#include "cmd/input.h"
#include "format/writer.h"

struct rewrite {
	struct input input;
	struct writer *writer;
	struct draft draft;
	/* Optional. Runs once the input is open, before the header is written. */
	struct error *(*prepare)(struct rewrite *rewrite);
	bool keeps_old;
	uint64_t round_start;
	size_t names_size; /* how much of the input's names the output has */
	bool is_settled; /* the records that the writer's own header replaces are over */
} DESIGNATED;

/* Refuses an output that is the input. Close the zeroed `rewrite` afterwards, even on failure. */
MUST_USE struct error *rewrite_open(struct rewrite *rewrite, const struct input_settings *settings,
				    const char *output, struct warnings *warnings);
void rewrite_close(struct rewrite *rewrite);

/* Passes on a record of the input, unless the output's header stands for it. */
MUST_USE struct error *rewrite_add(struct rewrite *rewrite, const struct record *record);

/* For records that are added in time order: ends a round, if it is long enough or `now` is set. */
MUST_USE struct error *rewrite_end_round(struct rewrite *rewrite, bool now);

/* Reads and passes on, in their stored order, all the records that `keeps` accepts, if given. */
MUST_USE struct error *rewrite_copy(struct rewrite *rewrite,
				    bool (*keeps)(void *context, const struct record *record),
				    void *context);

/* Completes the output, and only then gives it its name. */
MUST_USE struct error *rewrite_finish(struct rewrite *rewrite);
