/* Samples as text, in the layout of perf script. */
#pragma once

#include "analysis/profile/filter.h"
#include "view/script/script_fields.h"

struct script_options {
	struct field_choice fields;
	bool hides_stacks, nanoseconds, inlines, full_paths;
	size_t max_stack;
	uint64_t shown_records[2]; /* a bit for each type that is shown beside the samples */
	const struct filter *filter; /* those records are shown for its CPUs */
	bool is_pipe; /* events may be announced late */
	struct warnings *warnings;
} DESIGNATED;

/* The options and the header are borrowed. */
struct script *script_new(const struct script_options *options, const struct header *header);
void script_free(struct script *script);

/* Writes to standard output. */
struct sink script_sink(struct script *script);
