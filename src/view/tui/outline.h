/* What the browser's table shows of a profile: rows, and under the open ones their call trees. */
#pragma once

#include "analysis/profile/profile_derive.h"
#include "analysis/report/call_tree.h"
#include "view/report/report.h"

struct outline_line {
	const struct row *row;
	const struct location *location; /* the row's, or a frame's */
	uint64_t key; /* the same for the same line of a later profile */
	size_t label; /* of a frame: where its text starts in `labels` */
	char fold; /* '+', '-', or ' ' if nothing lies under it */
	bool is_frame, is_deep; /* all under it is open, unless it has been closed */
};

/* Set the fields above `source`, and zero the rest. */
struct outline {
	struct report_options report;
	const struct header *header;
	bool children, callers_first, inlines;
	size_t row_limit; /* for each event; 0 for none */

	const struct profile *source; /* borrowed; made with outline_widen()'s options */
	struct zoom zoom;
	struct buffer search;
	uint32_t event; /* the first of its table */
	bool has_chosen_event;
	bool opens_all, shows_modules;

	struct profile *profile;
	struct histogram histogram;
	struct report_table table;
	size_t widths[SORT_KEY_LIMIT]; /* the table's, cut to fit */
	VECTOR(struct outline_line) rows, lines;
	struct buffer labels;
	struct map folds; /* by key, of the lines that were opened or closed */
	struct call_tree tree;
};

/* Turns the options of a report's profile into those of one that can be browsed. */
void outline_widen(struct profile_options *options, const struct header *header);

/* Makes only the histogram. */
void outline_count(struct outline *outline);
/*
 * After that: makes the lines of the event, or else of the next that has samples. At first it is
 * the event with the most samples.
 */
void outline_choose(struct outline *outline);
void outline_free(struct outline *outline);

/* Whether an event has a table, with samples. */
bool outline_has_event(const struct outline *outline, uint32_t event);
void outline_toggle(struct outline *outline, const struct outline_line *line, bool is_deep);

/* Cuts the columns so that they fit a screen, as far as that can be done. */
void outline_fit(struct outline *outline, size_t width);
/* With inks. Without a line, the headings. */
void outline_format(const struct outline *outline, const struct outline_line *line,
		    struct buffer *out);
