#include "view/events/trace_summary.h"

#include "view/events/syscall_arguments.h"

#define NAME_WIDTH 24
#define TIME_COLUMNS 7

static const char columns[TIME_COLUMNS][6] = { "total", "min", "avg", "p50", "p90", "p99", "max" };

/* `json` writes to `out`, or is NULL for text. */
static void times_add(const struct syscall_figures *figures, struct json_writer *json,
		      struct buffer *out)
{
	const uint64_t times[TIME_COLUMNS] = {
		figures->total,
		figures->least,
		figures->total / figures->timed,
		syscall_figures_percentile(figures, 50),
		syscall_figures_percentile(figures, 90),
		syscall_figures_percentile(figures, 99),
		figures->most,
	};

	for (size_t i = 0; i < TIME_COLUMNS; i++) {
		if (json) {
			json_add_key(json, text_of(columns[i]), "_ns");
			json_add_number(json, NULL, times[i]);
		} else {
			buffer_format(out, " %9.3f", (double)times[i] / NS_PER_MS);
		}
	}
}

static void row_add(const struct syscall_figures *figures, const struct signatures *signatures,
		    struct buffer *out)
{
	size_t start = out->length;

	buffer_add_string(out, "   ");
	buffer_add_printable(out, text_of(figures->name));
	buffer_pad(out, start, -NAME_WIDTH);
	buffer_format(out, " %9lu %7lu", figures->count, figures->errors);
	if (figures->timed)
		times_add(figures, NULL, out);
	vector_each(entry, &figures->error_counts.entries) {
		buffer_add_string(out, "\n      ");
		error_name_add(signatures, (int)entry->key, out);
		buffer_format(out, ": %lu", entry->number);
	}
	buffer_add_char(out, '\n');
}

static void row_add_json(const struct syscall_summary *summary, const struct thread_figures *thread,
			 const struct syscall_figures *figures, const struct signatures *signatures,
			 struct buffer *out)
{
	struct json_writer json = { .out = out };
	AUTO_BUFFER struct buffer name = { 0 };

	json_open(&json, NULL, '{');
	if (thread == &summary->all) {
		json_add_string(&json, "summary", "all");
	} else if (thread->cgroup) {
		json_add_string(&json, "summary", "cgroup");
		json_add_string(&json, "cgroup", thread->cgroup);
	} else {
		json_add_string(&json, "summary", "thread");
		json_add_signed(&json, "pid", (int)thread->pid);
		json_add_signed(&json, "tid", (int)thread->tid);
		json_add_string(&json, "comm", thread->comm ?: "?");
	}
	if (summary->options.has_run_times && !thread->cgroup)
		json_add_number(&json, "run_ns", thread->run_time);
	json_add_string(&json, "call", figures->name);
	json_add_number(&json, "calls", figures->count);
	json_add_number(&json, "errors", figures->errors);
	if (figures->timed)
		times_add(figures, &json, out);
	json_open(&json, "errnos", '{');
	vector_each(entry, &figures->error_counts.entries) {
		name.length = 0;
		error_name_add(signatures, (int)entry->key, &name);
		json_add_key(&json, buffer_text(&name), "");
		json_add_number(&json, NULL, entry->number);
	}
	json_close(&json, "}}\n");
}

/* The figures that get a table each, beside the sum of all. */
static const struct map *parts_of(const struct syscall_summary *summary)
{
	return summary->options.mode == SUMMARY_BY_THREAD ? &summary->threads : &summary->cgroups;
}

static void part_name_add(const struct thread_figures *thread, struct buffer *out)
{
	buffer_add_string(out, thread->cgroup ? "cgroup " : "");
	buffer_add_printable(out, text_of(thread->cgroup ?: thread->comm ?: "?"));
	if (!thread->cgroup)
		buffer_format(out, " (%d)", (int)thread->tid);
}

static void run_time_add(const struct syscall_summary *summary, const struct thread_figures *thread,
			 struct buffer *out)
{
	if (summary->options.has_run_times && !thread->cgroup)
		buffer_format(out, ", %.3f msec", (double)thread->run_time / NS_PER_MS);
}

static size_t rows_count(const struct syscall_summary *summary, const struct thread_figures *thread)
{
	return MIN_OF(thread->calls.entries.count, summary->options.row_limit ?: UINT64_MAX);
}

static void table_add(const struct syscall_summary *summary, const struct thread_figures *thread,
		      const struct signatures *signatures, bool as_json, struct buffer *out)
{
	if (!as_json) {
		buffer_add_string(out, "\n ");
		if (thread == &summary->all)
			buffer_format(out, "all threads (%zu)", summary->threads.entries.count);
		else
			part_name_add(thread, out);
		buffer_format(out, ", %lu events, %.1f%%", thread->count,
			      100.0 * (double)thread->count / (double)summary->all.count);
		run_time_add(summary, thread, out);
		buffer_format(out, "\n\n%-*s %9s %7s", NAME_WIDTH, "   syscall", "calls", "errors");
		for (size_t i = 0; i < TIME_COLUMNS; i++)
			buffer_format(out, " %9s", columns[i]);
		buffer_add_char(out, '\n');
	}
	for (size_t i = 0; i < rows_count(summary, thread); i++) {
		const struct syscall_figures *figures = thread->calls.entries.items[i].pointer;

		if (as_json)
			row_add_json(summary, thread, figures, signatures, out);
		else
			row_add(figures, signatures, out);
	}
}

void trace_summary_format(const struct syscall_summary *summary,
			  const struct signatures *signatures, bool as_json, struct buffer *out)
{
	if (!as_json)
		buffer_format(out, "\n Summary of events, with times in milliseconds:%s\n",
			      summary->all.count ? "" : " none");
	vector_each(entry, &parts_of(summary)->entries)
		table_add(summary, entry->pointer, signatures, as_json, out);
	if (summary->all.count && (as_json || parts_of(summary)->entries.count != 1))
		table_add(summary, &summary->all, signatures, as_json, out);
}

/* perf counts a call's entry and its return. */
static uint64_t events_count(const struct thread_figures *thread)
{
	uint64_t count = thread->count;

	vector_each(entry, &thread->calls.entries)
		count += ((const struct syscall_figures *)entry->pointer)->timed;
	return count;
}

static void row_add_as_perf(const struct syscall_figures *figures,
			    const struct signatures *signatures, struct buffer *out)
{
	buffer_format(out, "   %-15s %8lu %6lu %9.3f %9.3f %9.3f %9.3f %9.2f%%\n", figures->name,
		      figures->count, figures->errors, (double)figures->total / NS_PER_MS,
		      (double)figures->least / NS_PER_MS, figures->spread.mean / NS_PER_MS,
		      (double)figures->most / NS_PER_MS, running_stats_percent(&figures->spread));
	vector_each(entry, &figures->error_counts.entries) {
		if (!signatures)
			break;
		buffer_add_string(out, "\t\t\t\t");
		error_name_add(signatures, (int)entry->key, out);
		buffer_format(out, ": %lu\n", entry->number);
	}
}

static void table_add_as_perf(const struct syscall_summary *summary,
			      const struct thread_figures *thread,
			      const struct signatures *signatures, struct buffer *out)
{
	uint64_t count = events_count(thread);

	buffer_add_char(out, ' ');
	if (thread == &summary->all)
		buffer_add_string(out, "total");
	else
		part_name_add(thread, out);
	buffer_format(out, ", %lu events", count);
	if (thread != &summary->all)
		buffer_format(out, ", %.1f%%",
			      100.0 * (double)count / (double)events_count(&summary->all));
	vector_each(entry, &thread->calls.entries) {
		const struct syscall_figures *figures = entry->pointer;

		if (text_has_word("majfault minfault", text_of(figures->name)))
			buffer_format(out, ", %lu %ss", figures->count, figures->name);
	}
	run_time_add(summary, thread, out);
	buffer_add_string(out, "\n\n"
			       "   syscall            calls  errors  total       min       avg     "
			       "  max       stddev\n"
			       "                                     (msec)    (msec)    (msec)    "
			       "(msec)        (%)\n"
			       "   --------------- --------  ------ -------- --------- --------- "
			       "---------     ------\n");
	for (size_t i = 0; i < rows_count(summary, thread); i++) {
		const struct syscall_figures *figures = thread->calls.entries.items[i].pointer;

		if (figures->is_call)
			row_add_as_perf(figures, signatures, out);
	}
	buffer_add_string(out, "\n\n");
}

void trace_summary_format_as_perf(const struct syscall_summary *summary,
				  const struct signatures *signatures, struct buffer *out)
{
	buffer_add_string(out, "\n Summary of events:\n\n");
	vector_each(entry, &parts_of(summary)->entries)
		table_add_as_perf(summary, entry->pointer, signatures, out);
	if (summary->options.mode == SUMMARY_TOTAL)
		table_add_as_perf(summary, &summary->all, signatures, out);
}
