/* The times of calls, in the layouts of perf ftrace latency and perf ftrace profile. */
#pragma once

#include "analysis/events/call_times.h"
#include "base/error.h"

struct histogram_style {
	bool in_nanoseconds, hides_empty;
	/* In that unit, or else in microseconds. Without a range, each bucket is twice the last. */
	uint64_t range, least, greatest;
} DESIGNATED;

/* Makes the buckets. */
MUST_USE struct error *call_histogram_plan(struct call_times *times,
					   const struct histogram_style *style);
void call_histogram_format(const struct call_times *times, const struct histogram_style *style,
			   struct buffer *out);

MUST_USE struct error *call_sort_check(const char *key);
/* Sorts the functions. */
void call_table_format(struct call_times *times, const char *key, struct buffer *out);
