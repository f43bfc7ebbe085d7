/* Samples as text, in the layout of perf script. */
#pragma once

#include "analysis/profile/filter.h"
#include "view/script/script_fields.h"

struct script_options {
	struct field_choice fields;
	bool hides_stacks, nanoseconds, inlines, full_paths, shows_kernel_path;
	bool is_narrow; /* the layout of -L */
	enum time_origin {
		FROM_CLOCK,
		FROM_FIRST_LINE,
		FROM_LAST_LINE
	} time_origin;
	size_t max_stack;
	uint64_t max_blocks; /* of brstackinsn, or 0 for all */
	struct strings last_functions; /* a stack ends at the first of these */
	struct strings graph_functions; /* if there are any, only what runs in them is shown */
	const char *dump_prefix; /* if set, each event's samples go to PREFIX.EVENT.dump */
	uint64_t shown_records[2]; /* a bit for each type that is shown beside the samples */
	const struct filter *filter; /* those records are shown for its CPUs */
	bool is_pipe; /* events may be announced late */
	struct warnings *warnings;
} DESIGNATED;

/* The options and the header are borrowed. */
struct script *script_new(const struct script_options *options, const struct header *header);
/* Before the replay: finds the time of day, if that is shown, and makes the files of `dump_prefix`.
 */
MUST_USE struct error *script_begin(struct script *script, const struct header *header);
/* After it: gives those files their names. */
MUST_USE struct error *script_finish(struct script *script);
void script_free(struct script *script);

/* Writes to standard output. */
struct sink script_sink(struct script *script);
