/* An annotation as text, line by line, for a pipe and for the terminal alike. All is printable. */
#pragma once

#include "analysis/report/annotation.h"

/* Zeroed, it shows each event's share of the function's period, with arrows in ASCII. */
struct annotation_style {
	enum annotation_figure {
		FIGURE_PERCENT,
		FIGURE_SAMPLES,
		FIGURE_PERIOD,
	} figure;
	bool is_global; /* shares are of the whole profile */
	bool by_samples; /* shares are of the number of samples */
	bool shows_zeros; /* instead of blanks */
	bool shows_bytes, is_unicode, is_coloured /* by escape codes */, full_paths;
	bool is_as_perf; /* see annotation_format_as_perf() */
	bool shows_lines; /* there: the hottest source lines */
	/* The events that have a column. With a count of 0, all do. */
	const uint32_t *events;
	size_t event_count;
	const struct groups *groups; /* of the profile, for the events' names; may be NULL */
};

/* From 0 to 100. */
double annotation_percent(const struct annotation *annotation, const struct annotation_style *style,
			  size_t line, size_t event);

/* A row is its figures and then its code. Neither ends in a new line. */

/* The names of the figures' columns. As wide as the figures of any line. */
void annotation_format_heading(const struct annotation *annotation,
			       const struct annotation_style *style, struct buffer *out);
void annotation_format_figures(const struct annotation *annotation,
			       const struct annotation_style *style, size_t line,
			       struct buffer *out);
/* Only the events' figures, without those of branch stacks; and how wide they are. */
void annotation_format_counts(const struct annotation *annotation,
			      const struct annotation_style *style, size_t line,
			      struct buffer *out);
size_t annotation_counts_width(const struct annotation *annotation,
			       const struct annotation_style *style);
/* The address, the arrows of the jumps that pass the line, and its text. */
void annotation_format_code(const struct annotation *annotation,
			    const struct annotation_style *style, size_t number,
			    struct buffer *out);

/* A line that starts with "#" for each event: its column, and the function's part of it. */
void annotation_format_legend(const struct annotation *annotation,
			      const struct annotation_style *style, const struct header *header,
			      struct buffer *out);
/* All of it: a title with the function's `name`, the hottest lines, and each row. */
void annotation_format(const struct annotation *annotation, const struct annotation_style *style,
		       const struct header *header, const char *name, struct buffer *out);
/* The same in perf's layout. The style must list its events. */
void annotation_format_as_perf(const struct annotation *annotation,
			       const struct annotation_style *style, const struct header *header,
			       const char *name, struct buffer *out);
