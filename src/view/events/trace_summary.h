/* The tables of `trace -s`: one for each thread or cgroup, and one for all if there are several. */
#pragma once

#include "analysis/events/syscall_summary.h"

void trace_summary_format(const struct syscall_summary *summary,
			  const struct signatures *signatures, bool as_json, struct buffer *out);
/* In perf's layout, where only SUMMARY_TOTAL has a table for all. `signatures` name errors. */
void trace_summary_format_as_perf(const struct syscall_summary *summary,
				  const struct signatures *signatures, struct buffer *out);
