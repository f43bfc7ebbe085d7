/* A histogram as the text of report --stdio. */
#pragma once

#include "analysis/quality.h"
#include "view/report/call_graph.h"
#include "view/report/sort_keys.h"

/* Of each level of a hierarchy. */
#define LEVEL_INDENT 3

struct report_options {
	struct sort_keys keys;
	struct sort_keys fields; /* the columns that come before the other keys */
	struct sort_keys order; /* the whole of --sort; see report_order_measure() */
	bool has_only_fields; /* otherwise the usual numbers come first */
	struct call_graph_options graph;
	struct label_style style;
	bool credits_inlined; /* see struct location_detail */
	bool shows_samples, shows_period, is_quiet;
	bool shows_modes; /* the kernel's and the user's part of the overhead */
	bool shows_latency, is_by_latency; /* beside the overhead; before it */
	bool is_hierarchy;
	unsigned ranking_member; /* of a group */
	uint64_t least_samples;
	const char *function_part; /* see struct histogram */
	size_t widths[SORT_KEY_LIMIT]; /* of the columns; 0 for what they need */
	bool is_relative; /* percentages are of what passed the filter, not of all that it covers */
	double least_percent;
	const char *separator; /* of columns; NULL for spaces */
	const char *time_ranges, *socket; /* for the heading; NULL for none */
	const char *sort_order; /* for the heading of a profile of latencies */
	bool shows_counter_numbers; /* in a table of blocks */
	unsigned workers;
} DESIGNATED;

/* What a profile must tell apart for these options. */
struct location_detail report_detail(const struct report_options *options, bool inlines);
/* A histogram of the profile for these options, not yet counted. */
struct histogram report_histogram(const struct report_options *options,
				  const struct profile *profile, bool children, bool callers_first);
/* Takes the value of --percent-limit. */
MUST_USE struct error *report_limit_parse(struct report_options *options, const char *value);
/* And that of --percentage. */
MUST_USE struct error *report_percentage_parse(struct report_options *options, const char *value);
/* And that of --column-widths. */
MUST_USE struct error *report_widths_parse(struct report_options *options, const char *value);
MUST_USE struct error *report_separator_check(const struct report_options *options);

/* The table of one event, or of a group. */
struct report_table {
	const struct report_options *options;
	const struct histogram *histogram;
	struct call_graph graph;
	struct call_tree *trees; /* one for each worker */
	struct sort_keys columns;
	VECTOR(struct member {
		uint32_t number;
		uint64_t whole, other_whole;
	}) members; /* that have samples */
	size_t widths[SORT_KEY_LIMIT];
};

/* Takes a zeroed table, or an earlier one. The columns are as wide as their headings. */
void report_table_start(struct report_table *table, const struct report_options *options,
			const struct histogram *histogram, uint32_t event);
/* Whether `event` has samples, and is a column of the table of `first`. */
bool report_is_member(const struct profile *profile, uint32_t first, uint32_t event);
/* What an event's shares are of. */
struct weight report_event_whole(const struct report_options *options,
				 const struct profile *profile, uint32_t event);
/* The sum of the periods that those shares are of, even if the weights are latencies. */
uint64_t report_event_period(const struct report_options *options, const struct profile *profile,
			     uint32_t event);

struct figure {
	uint64_t part, whole; /* the latter matters only for a share or a mean */
};

static inline double figure_ratio(struct figure figure)
{
	return share_of(figure.part, figure.whole);
}

/* `row` is that of the member. */
struct figure report_figure(const struct histogram *histogram, const struct row *row,
			    struct member member, enum measure measure);
/* A row is ranked, and its graph is drawn, by the first member. */
const struct row *report_row_first(const struct report_table *table, const struct row *row);
bool report_row_is_shown(const struct report_table *table, const struct row *row);
bool report_row_has_graph(const struct report_table *table, const struct row *row);
const char *report_heading(const struct report_table *table, size_t column);
void report_cell_add(const struct report_table *table, const struct row *row, size_t column,
		     struct buffer *out);

/* In a hierarchy: the level of a column that is a key, and of a row. The first is 0. */
unsigned report_column_level(const struct report_table *table, size_t column);
static inline unsigned report_row_level(const struct report_options *options, const struct row *row)
{
	return options->keys.levels[options->keys.count - 1] - row->height;
}
/* Adds such a row's own keys, or without a row the headings of all: "Command / Symbol". */
void report_level_add(const struct report_table *table, const struct row *row, struct buffer *out);

/*
 * After ranking: puts the rows in the order that the options ask for. A hierarchy gets a row for
 * each value of each level, before those that it sums up.
 */
void report_arrange(const struct report_options *options, struct histogram *histogram);

/* The column that orders the rows, or MEASURE_NONE. As in perf, --sort must name a share. */
static inline enum measure report_order_measure(const struct report_options *options)
{
	return options->order.measures & (MEASURE_BIT(MEASURE_SAMPLES) - 1) ?
		       sort_keys_first_measure(&options->order) :
		       MEASURE_NONE;
}

static inline bool report_needs_arranging(const struct report_options *options)
{
	return options->is_hierarchy || report_order_measure(options) || options->ranking_member;
}

/* "event 'cycles'", or "events 'anon group { a, b }'": what the table of `event` shows. */
void report_events_format(const struct profile *profile, const struct header *header,
			  uint32_t event, struct buffer *out);

/* The lines above that table's headings. */
void report_title_format(const struct report_options *options, const struct profile *profile,
			 const struct header *header, uint32_t event, struct buffer *out);
/* Keeps the cell that was added from `start` on from looking like two. */
void report_separator_hide(const struct report_options *options, size_t start, struct buffer *out);

/* Sorts the rows, and prints a table for each event or group that has samples. */
MUST_USE struct error *report_print(const struct report_options *options,
				    struct histogram *histogram, const struct header *header);
/* The same rows, without call graphs, as JSON or else CSV. */
MUST_USE struct error *report_print_data(const struct report_options *options,
					 const struct histogram *histogram, bool is_json,
					 const struct quality *quality);
