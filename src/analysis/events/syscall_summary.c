#include "analysis/events/syscall_summary.h"

/* So that memory does not grow with the number of calls. */
#define DURATION_BITS 11

static void figures_add(struct thread_figures *thread, const char *name, const struct syscall *call)
{
	struct map_entry *entry = map_insert(&thread->calls, (uintptr_t)name);
	struct syscall_figures *figures = entry->pointer =
		entry->pointer ?: NEW(struct syscall_figures);
	uint64_t duration = call->end - call->start;
	int dropped = MAX_OF(64 - __builtin_clzll(duration | 1) - DURATION_BITS, 0);

	thread->count++;
	figures->name = name;
	figures->is_call = call->signature;
	figures->count++;
	if (call_error(call)) {
		figures->errors++;
		map_insert(&figures->error_counts, (uint64_t)call_error(call))->number++;
	}
	if (!call->has_entry)
		return;
	figures->least = figures->timed++ ? MIN_OF(figures->least, duration) : duration;
	figures->most = MAX_OF(figures->most, duration);
	figures->total += duration;
	running_stats_add(&figures->spread, (double)duration);
	map_insert(&figures->durations, duration >> dropped << dropped)->number++;
}

void syscall_summary_add(struct syscall_summary *summary, const char *name,
			 const struct syscall *call)
{
	struct map_entry *entry = map_insert(&summary->threads, call->tid);
	struct thread_figures *thread = entry->pointer =
		entry->pointer ?: NEW(struct thread_figures);

	thread->comm = call->comm;
	thread->pid = call->pid;
	thread->tid = call->tid;
	figures_add(thread, name, call);
	figures_add(&summary->all, name, call);
}

static int cost_compare(const void *a, const void *b)
{
	const struct syscall_figures *x = ((const struct map_entry *)a)->pointer;
	const struct syscall_figures *y = ((const struct map_entry *)b)->pointer;

	return COMPARE(y->total, x->total) ?: strcmp(x->name, y->name);
}

static void thread_sort(struct thread_figures *thread)
{
	vector_sort(&thread->calls.entries, cost_compare);
	vector_each(entry, &thread->calls.entries) {
		struct syscall_figures *figures = entry->pointer;

		vector_sort_by(&figures->durations.entries, key);
		vector_sort_by(&figures->error_counts.entries, key);
	}
}

void syscall_summary_finish(struct syscall_summary *summary)
{
	vector_sort_by(&summary->threads.entries, key);
	vector_each(entry, &summary->threads.entries)
		thread_sort(entry->pointer);
	thread_sort(&summary->all);
}

static void thread_clear(struct thread_figures *thread)
{
	vector_each(entry, &thread->calls.entries) {
		struct syscall_figures *figures = entry->pointer;

		map_free(&figures->durations);
		map_free(&figures->error_counts);
		free(figures);
	}
	map_free(&thread->calls);
}

void syscall_summary_free(struct syscall_summary *summary)
{
	vector_each(entry, &summary->threads.entries) {
		thread_clear(entry->pointer);
		free(entry->pointer);
	}
	map_free(&summary->threads);
	thread_clear(&summary->all);
}

uint64_t syscall_figures_percentile(const struct syscall_figures *figures, unsigned percent)
{
	uint64_t seen = 0;

	vector_each(entry, &figures->durations.entries) {
		seen += entry->number;
		if (seen * 100 >= figures->timed * percent)
			return entry == vector_last(&figures->durations.entries) ?
				       figures->most :
				       MAX_OF(entry->key, figures->least);
	}
	return 0;
}
