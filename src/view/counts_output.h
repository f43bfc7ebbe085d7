/* Prints the intervals and the totals of `stat`, to standard error or elsewhere. */
#pragma once

#include <locale.h>

#include "base/os/file.h"
#include "view/counts.h"

struct counts_output_options {
	struct counts_style style;
	const char *path; /* or NULL for `fd` */
	unsigned fd;
	bool appends, groups_digits;
	bool is_quiet; /* nothing is printed */
	bool clears_screen; /* before each interval */
	bool has_summary; /* the totals follow the intervals */
} DESIGNATED;

/* Start zeroed. */
struct counts_output {
	const struct counts_output_options *options; /* borrowed */
	struct atomic_file file; /* the caller publishes it */
	struct buffer out;
	locale_t locale; /* of the numbers in a table */
	unsigned intervals;
};

struct counts_totals {
	const char *subject;
	struct running_stats elapsed;
	const double *runs; /* the time of each, for --table; or NULL */
	bool has_command; /* so its user and system time are shown */
} DESIGNATED;

MUST_USE struct error *counts_output_open(struct counts_output *output,
					  const struct counts_output_options *options);
void counts_output_close(struct counts_output *output);

/* `time` is the interval's end, in nanoseconds from the start. */
MUST_USE struct error *counts_output_interval(struct counts_output *output,
					      const struct derived_metrics *derived, uint64_t time);
MUST_USE struct error *counts_output_totals(struct counts_output *output,
					    const struct derived_metrics *derived,
					    const struct counts_totals *totals);
/* Writes what is in `out`. */
MUST_USE struct error *counts_output_flush(struct counts_output *output);
