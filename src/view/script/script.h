/* Samples as text, in the layout of perf script. */
#pragma once

#include "analysis/profile/filter.h"
#include "view/script/script_fields.h"

struct script_options {
	struct field_choice fields;
	bool hides_stacks, nanoseconds, inlines, full_paths;
	size_t max_stack;
	uint64_t shown_records[2]; /* a bit for each type that is shown beside the samples */
	const struct filter *filter;
	struct warnings *warnings;
} DESIGNATED;

/* Whether any event has any of the fields. */
bool script_shows(const struct script_options *options, const struct header *header,
		  uint64_t fields);

/* The options and the header are borrowed. */
struct script *script_new(const struct script_options *options, const struct header *header);
/* Call before `replay`, which ran the sink, is freed. */
void script_free(struct script *script, const struct replay *replay);

/* Writes to standard output. */
struct sink script_sink(struct script *script);
