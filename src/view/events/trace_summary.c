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

/* `thread` is NULL for the sum of all. */
static void row_add_json(const struct syscall_figures *figures, const struct thread_figures *thread,
			 const struct signatures *signatures, struct buffer *out)
{
	struct json_writer json = { .out = out };
	AUTO_BUFFER struct buffer name = { 0 };

	json_open(&json, NULL, '{');
	json_add_string(&json, "summary", thread ? "thread" : "all");
	if (thread) {
		json_add_signed(&json, "pid", (int)thread->pid);
		json_add_signed(&json, "tid", (int)thread->tid);
		json_add_string(&json, "comm", thread->comm ?: "?");
	}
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

static void table_add(const struct syscall_summary *summary, const struct thread_figures *thread,
		      const struct signatures *signatures, bool as_json, struct buffer *out)
{
	struct text comm = text_of(thread->comm ? thread->comm : "?");
	bool is_all = thread == &summary->all;

	if (!as_json) {
		buffer_add_string(out, "\n ");
		buffer_add_printable(out, is_all ? text_of("all threads") : comm);
		buffer_format(out, " (%ld), %lu events, %.1f%%\n\n%-*s %9s %7s",
			      is_all ? (long)summary->threads.entries.count : (int)thread->tid,
			      thread->count,
			      100.0 * (double)thread->count / (double)summary->all.count,
			      NAME_WIDTH, "   syscall", "calls", "errors");
		for (size_t i = 0; i < TIME_COLUMNS; i++)
			buffer_format(out, " %9s", columns[i]);
		buffer_add_char(out, '\n');
	}
	vector_each(entry, &thread->calls.entries) {
		if (as_json)
			row_add_json(entry->pointer, is_all ? NULL : thread, signatures, out);
		else
			row_add(entry->pointer, signatures, out);
	}
}

void trace_summary_format(const struct syscall_summary *summary,
			  const struct signatures *signatures, bool as_json, struct buffer *out)
{
	if (!as_json)
		buffer_format(out, "\n Summary of events, with times in milliseconds:%s\n",
			      summary->all.count ? "" : " none");
	vector_each(entry, &summary->threads.entries)
		table_add(summary, entry->pointer, signatures, as_json, out);
	if (as_json || summary->threads.entries.count > 1)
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

static void table_add_as_perf(const struct thread_figures *thread, uint64_t whole,
			      const struct signatures *signatures, struct buffer *out)
{
	uint64_t count = events_count(thread);

	buffer_add_char(out, ' ');
	buffer_add_printable(out, text_of(thread->comm ?: "?"));
	buffer_format(out, " (%d), %lu events, %.1f%%", (int)thread->tid, count,
		      100.0 * (double)count / (double)whole);
	vector_each(entry, &thread->calls.entries) {
		const struct syscall_figures *figures = entry->pointer;

		if (text_has_word("majfault minfault", text_of(figures->name)))
			buffer_format(out, ", %lu %ss", figures->count, figures->name);
	}
	buffer_add_string(out, "\n\n"
			       "   syscall            calls  errors  total       min       avg     "
			       "  max       stddev\n"
			       "                                     (msec)    (msec)    (msec)    "
			       "(msec)        (%)\n"
			       "   --------------- --------  ------ -------- --------- --------- "
			       "---------     ------\n");
	vector_each(entry, &thread->calls.entries)
		if (((const struct syscall_figures *)entry->pointer)->is_call)
			row_add_as_perf(entry->pointer, signatures, out);
	buffer_add_string(out, "\n\n");
}

void trace_summary_format_as_perf(const struct syscall_summary *summary,
				  const struct signatures *signatures, struct buffer *out)
{
	buffer_add_string(out, "\n Summary of events:\n\n");
	vector_each(entry, &summary->threads.entries)
		table_add_as_perf(entry->pointer, events_count(&summary->all), signatures, out);
}
