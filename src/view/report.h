/* A histogram as the text of report --stdio. */
#pragma once

#include "view/call_graph.h"
#include "view/sort_keys.h"

struct report_options {
	struct sort_keys keys;
	struct sort_keys fields; /* the columns that come before the other keys */
	bool has_only_fields; /* otherwise the usual numbers come first */
	struct call_graph_options graph;
	struct label_style style;
	bool shows_samples, shows_period, is_quiet;
	bool is_relative; /* percentages are of what passed the filter, not of all that it covers */
	double least_percent;
	const char *separator; /* of columns; NULL for spaces */
	const char *time_ranges; /* for the heading; NULL for none */
	const char *sort_order; /* for the heading of a profile of latencies */
	bool shows_counter_numbers; /* in a table of blocks */
	unsigned workers;
};

/* "event 'cycles'", or "events 'anon group { a, b }'": what the table of `event` shows. */
void report_events_format(const struct profile *profile, const struct header *header,
			  uint32_t event, struct buffer *out);

/* The lines above that table's headings. */
void report_title_format(const struct report_options *options, const struct profile *profile,
			 const struct header *header, uint32_t event, struct buffer *out);
/* Keeps the cell that was added from `start` on from looking like two. */
void report_separator_hide(const struct report_options *options, size_t start, struct buffer *out);

/* Writes a table for each event or group that has samples to standard output. */
MUST_USE struct error *report_print(const struct report_options *options,
				    const struct histogram *histogram, const struct header *header);
