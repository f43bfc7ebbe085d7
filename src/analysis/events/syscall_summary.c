#include "analysis/events/syscall_summary.h"

#include "pmu/cpu_set.h"

/* So that memory does not grow with the number of calls. */
#define DURATION_BITS 11

static void figures_add(struct thread_figures *thread, const char *name, const struct syscall *call)
{
	struct syscall_figures *figures =
		map_get_or_new(&thread->calls, (uintptr_t)name, sizeof(*figures));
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
	struct thread_figures *thread =
		map_get_or_new(&summary->threads, call->tid, sizeof(struct thread_figures));

	thread->comm = call->comm;
	thread->pid = call->pid;
	thread->tid = call->tid;
	figures_add(thread, name, call);
	figures_add(&summary->all, name, call);
	if (summary->options.mode != SUMMARY_BY_CGROUP)
		return;
	struct thread_figures *group =
		map_get_or_new(&summary->cgroups, call->cgroup, sizeof(struct thread_figures));

	group->cgroup = map_get(&summary->cgroup_paths, call->cgroup) ?: UNKNOWN_NAME;
	figures_add(group, name, call);
}

void syscall_summary_name_cgroup(struct syscall_summary *summary, const struct record *record)
{
	struct cursor in = record_body(record);
	struct map_entry *entry = map_insert(&summary->cgroup_paths, cursor_u64(&in));

	entry->pointer = (void *)strings_intern(&summary->paths, cursor_text(&in));
}

void syscall_summary_run(struct syscall_summary *summary, uint32_t cpu, uint32_t tid, uint64_t time)
{
	if (cpu >= CPU_LIMIT)
		return;
	vector_extend(&summary->turns, (size_t)cpu + 1);
	struct cpu_turn *turn = &summary->turns.items[cpu];

	/* A thread can move unseen, as inside the execve() that enables its events. */
	if (tid && tid != turn->tid)
		vector_each(other, &summary->turns)
			if (other->tid == tid)
				other->tid = 0;
	if (turn->tid && turn->start < time)
		map_insert(&summary->run_times, turn->tid)->number += time - turn->start;
	*turn = (struct cpu_turn){ tid, time };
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

static int path_compare(const void *a, const void *b)
{
	const struct thread_figures *x = ((const struct map_entry *)a)->pointer;
	const struct thread_figures *y = ((const struct map_entry *)b)->pointer;

	return strcmp(x->cgroup, y->cgroup);
}

void syscall_summary_finish(struct syscall_summary *summary, uint64_t time)
{
	for (uint32_t cpu = 0; cpu < summary->turns.count; cpu++)
		syscall_summary_run(summary, cpu, 0, time);
	vector_sort_by(&summary->threads.entries, key);
	vector_each(entry, &summary->threads.entries) {
		struct thread_figures *thread = entry->pointer;

		thread->run_time = map_insert(&summary->run_times, thread->tid)->number;
		summary->all.run_time += thread->run_time;
		thread_sort(thread);
	}
	vector_sort(&summary->cgroups.entries, path_compare);
	vector_each(entry, &summary->cgroups.entries)
		thread_sort(entry->pointer);
	thread_sort(&summary->all);
}

static void thread_clear(struct thread_figures *thread)
{
	vector_each(entry, &thread->calls.entries) {
		struct syscall_figures *figures = entry->pointer;

		map_free(&figures->durations);
		map_free(&figures->error_counts);
	}
	map_free_pointers(&thread->calls);
}

static void figures_free(struct map *all)
{
	vector_each(entry, &all->entries)
		thread_clear(entry->pointer);
	map_free_pointers(all);
}

void syscall_summary_free(struct syscall_summary *summary)
{
	figures_free(&summary->threads);
	figures_free(&summary->cgroups);
	map_free(&summary->cgroup_paths);
	strings_free(&summary->paths);
	map_free(&summary->run_times);
	vector_free(&summary->turns);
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
