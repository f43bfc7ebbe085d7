/* The tables of `trace -s`: one for each thread, and one for all if there are several. */
#pragma once

#include "analysis/events/syscall_summary.h"

void trace_summary_format(const struct syscall_summary *summary,
			  const struct signatures *signatures, bool as_json, struct buffer *out);
/* In perf's layout, which has no table for all threads. With `signatures`, it names errors. */
void trace_summary_format_as_perf(const struct syscall_summary *summary,
				  const struct signatures *signatures, struct buffer *out);
