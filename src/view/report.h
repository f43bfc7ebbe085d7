/* A histogram as the text of report --stdio. */
#pragma once

#include "view/call_graph.h"
#include "view/sort_keys.h"

struct report_options {
	struct sort_keys keys;
	struct call_graph_options graph;
	struct label_style style;
	bool shows_samples, shows_period, is_quiet;
	bool is_relative; /* percentages are of what passed the filter, not of all that it covers */
	double least_percent;
	const char *separator; /* of columns; NULL for spaces */
	const char *time_ranges; /* for the heading; NULL for none */
	unsigned workers;
};

/* Writes a table for each event that has samples to standard output. */
MUST_USE struct error *report_print(const struct report_options *options,
				    const struct histogram *histogram, const struct header *header);
