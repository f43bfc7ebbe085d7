/* Waits for locks as a table, in the layouts of perf lock. */
#pragma once

#include "analysis/events/locks.h"

struct locks_style {
	const char *sort, *fields; /* the latter has commas */
	const char *separator; /* NULL for aligned columns */
	uint64_t entries; /* 0 for all */
	bool shows_stacks, is_quiet;
	bool is_report; /* the layout is that of `lock report`, and not of `lock contention` */
};

MUST_USE struct error *locks_style_check(const struct locks_style *style);
/* Sorts the rows. */
void locks_format(struct locks *locks, const struct locks_style *style, struct buffer *out);
/* The two lists of `lock info`. */
void locks_format_threads(const struct locks *locks, struct buffer *out);
void locks_format_instances(const struct locks *locks, struct buffer *out);
