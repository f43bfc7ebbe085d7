/* The listings of `probe`: source lines, and variables. Both are in perf's layout. */
#pragma once

#include "binary/probe/probe_sites.h"

/* For a function, the numbers count from its first line. */
struct line_range {
	const char *function; /* or NULL */
	uint64_t first;
	uint64_t last; /* UINT64_MAX for the rest of the function or the file */
	const char *prefix; /* a folder that holds the source, or NULL */
};

MUST_USE struct error *probe_lines_format(const struct probe_target *target,
					  const struct probe_lines *lines,
					  const struct line_range *range, struct buffer *out);
/* Sorts the target's variables, and adds those that pass the filter. */
void probe_variables_format(struct probe_target *target, const char *filter, bool with_ranges,
			    struct buffer *out);
