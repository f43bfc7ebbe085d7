#include "capture/target/process_tree.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/os/file.h"
#include "capture/dummy.h"

#define RING_SIZE_MOST (512 * KIB)
#define RING_SIZE_LEAST (16 * KIB)
#define RINGS_SIZE_TOTAL (16 * MIB)
/* A ring with less room than this may have dropped a record. */
#define RING_MARGIN 128
/* A marker's records end in a pid, a tid and the marker's id. */
#define MARK_SIZE 16
#define MARKER_PERIOD (NS_PER_MS / 2)

#define PAUSE_MICROSECONDS 200
#define FORK_TIME_LIMIT (500 * NS_PER_MS)
#define ATTACH_TIME_LIMIT (5 * NS_PER_SECOND)
#define PATIENCE_STEP (2 * NS_PER_MS)

/* One opening of the events on one thread, with its markers. */
struct attempt {
	pid_t tid;
	VECTOR(int) markers;
	uint64_t time;
	bool is_closed;
	bool is_settled; /* no fork that began before it is still under way */
};

struct task {
	number_list marks; /* twice the index of an attempt, plus 1 for its second marker */
	bool is_bare; /* it is known to have inherited nothing */
	bool is_handled; /* the events are open on it, or cannot be */
};

struct tree {
	struct target *target;
	const struct tree_events *events;
	struct warnings *warnings;
	struct cpu_set cpus;
	VECTOR(int) owners; /* of the rings */
	ring_list rings; /* one for each of `cpus` */
	struct buffer scratch;
	bool has_overflowed, adds_lifelines;
	int lifeline_cpu;

	VECTOR(struct attempt) attempts;
	struct map marks; /* by a marker's id */
	struct map tasks; /* by tid */
	uint64_t deadline;
	size_t retries, missed;
};

static void tree_rings_close(struct tree *tree)
{
	rings_close(&tree->rings);
	vector_each(fd, &tree->owners)
		file_close(fd);
	vector_free(&tree->owners);
}

static bool tree_rings_open(struct tree *tree, size_t size)
{
	cpu_set_each(cpu, &tree->cpus) {
		struct ring ring;

		vector_push(&tree->owners, dummy_open(dummy_attr, 0, cpu));
		if (warnings_absorb(NULL, ring_map(&ring, *vector_last(&tree->owners), size))) {
			tree_rings_close(tree);
			return false;
		}
		vector_push(&tree->rings, ring);
	}
	return true;
}

static struct task *task_get(struct tree *tree, uint32_t tid)
{
	struct map_entry *entry = map_insert(&tree->tasks, tid);

	return entry->pointer = entry->pointer ?: NEW(struct task);
}

static void mark_note(struct tree *tree, const struct record *record)
{
	const uint8_t *end = record->bytes + record->size - MARK_SIZE;
	const struct map_entry *mark = map_find(&tree->marks, load_u64(end + 8));
	uint32_t tid = load_u32(end + 4);

	if (!mark)
		return;
	struct attempt *attempt = &tree->attempts.items[mark->number / 2];
	struct task *task = task_get(tree, tid);

	/* A sample is of user code, and the record of a fork is written as that ends. */
	attempt->is_settled |= attempt->tid == (pid_t)tid && (record->type == PERF_RECORD_SAMPLE ||
							      record->type == PERF_RECORD_FORK);
	vector_each(known, &task->marks)
		if (*known == mark->number)
			return;
	/* No scan would find a process whose parent has ended by then. */
	if (!task->marks.count && tid == load_u32(end) && !task->is_bare)
		vector_push(&tree->target->pids, tid);
	vector_push(&task->marks, (uint32_t)mark->number);
}

static void marks_read(struct tree *tree)
{
	vector_each(ring, &tree->rings) {
		uint64_t tail = ring->tail;

		ring_refresh(ring);
		for (struct record record; ring_next(ring, &tree->scratch, &record);)
			if (record.size >= RECORD_HEADER_SIZE + MARK_SIZE)
				mark_note(tree, &record);
		ring_refresh(ring);
		tree->has_overflowed |= ring->head - tail > ring->size - RING_MARGIN;
	}
}

static void tree_pause(struct tree *tree)
{
	usleep(PAUSE_MICROSECONDS);
	marks_read(tree);
}

/* Opens a marker of the latest attempt on each CPU. */
static struct error *marker_open(struct tree *tree, bool is_second)
{
	struct attempt *attempt = vector_last(&tree->attempts);
	const int *owner = tree->owners.items;
	struct event_attr attr = dummy_attr;

	attr.inherit = attr.context_switch = attr.sample_id_all = true;
	attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_ID;
	if (is_second) {
		attr.config = PERF_COUNT_SW_CPU_CLOCK;
		attr.sample_period = MARKER_PERIOD;
		attr.task = true;
	}
	cpu_set_each(cpu, &tree->cpus) {
		int fd = dummy_open(attr, attempt->tid, cpu);
		uint64_t id;

		if (fd < 0 && errno == ESRCH)
			return NULL;
		if (fd >= 0)
			vector_push(&attempt->markers, fd);
		if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, *owner++) ||
		    ioctl(fd, PERF_EVENT_IOC_ID, &id))
			return error_advise(error_system(errno,
							 "cannot follow the children of task %d",
							 attempt->tid),
					    "raise 'ulimit -n', or name fewer processes with -p");
		map_insert(&tree->marks, id)->number = 2 * (tree->attempts.count - 1) + is_second;
	}
	return NULL;
}

/* An event hangs up only if it has a ring, so the lifelines share one that is empty. */
static void lifelines_open(struct tree *tree)
{
	cpu_set_each(cpu, &tree->cpus)
		tree->lifeline_cpu = cpu;
	int fd = dummy_open(dummy_attr, 0, tree->lifeline_cpu);
	struct ring ring;

	tree->adds_lifelines = !warnings_absorb(NULL, ring_map(&ring, fd, 0));
	if (tree->adds_lifelines)
		vector_push(&tree->target->lifelines, ring);
	else
		file_close(&fd);
}

static void lifeline_add(struct tree *tree, pid_t tid)
{
	struct event_attr attr = dummy_attr;

	attr.inherit = attr.disabled = true;
	int fd = dummy_open(attr, tid, tree->lifeline_cpu);

	if (warnings_absorb(NULL, ring_share(tree->target->lifelines.items, fd)))
		file_close(&fd);
}

/*
 * At a switch, the kernel may swap the events of a parent and a child that has copies of them all.
 * It then refuses a group's next member, and lets a fork slip past the enabling of the events. An
 * event that is not inherited keeps the two apart. Returns 0, or the kernel's errno.
 */
static int guard_open(struct target *target, pid_t tid)
{
	if (map_find(&target->guards, (uint64_t)tid))
		return 0;
	int fd = dummy_open(dummy_attr, tid, -1);

	if (fd < 0)
		return errno;
	map_insert(&target->guards, (uint64_t)tid)->number = (uint64_t)fd;
	return 0;
}

void target_guard_threads(struct target *target)
{
	target->keeps_guards = true;
	vector_each(thread, &target->threads.entries)
		guard_open(target, (pid_t)thread->key);
}

static struct error *thread_attach(struct tree *tree, pid_t tid, uint32_t pid)
{
	int code = guard_open(tree->target, tid);

	task_get(tree, (uint32_t)tid)->is_handled = true;
	if (code == ESRCH)
		return NULL;
	if ((code == EACCES || code == EPERM) && !target_names(tree->target, pid)) {
		vector_push(&tree->target->refused, pid);
		warnings_add(tree->warnings,
			     "--tree leaves out processes that belong to another user, or have "
			     "changed their user; run as root to measure them too");
		return NULL;
	}
	/* The events' own refusal says more. */
	if (code)
		return tree->events->open(tree->events->context, tid) ?:
			       error_system(code, "cannot attach to task %d", tid);
	vector_push(&tree->attempts, (struct attempt){ tid });
	TRY(marker_open(tree, false));
	TRY(tree->events->open(tree->events->context, tid));
	if (tree->adds_lifelines)
		lifeline_add(tree, tid);
	TRY(marker_open(tree, true));
	vector_last(&tree->attempts)->time = clock_now(CLOCK_MONOTONIC);
	marks_read(tree);
	return NULL;
}

static void markers_close(struct attempt *attempt)
{
	vector_each(fd, &attempt->markers)
		file_close(fd);
	vector_free(&attempt->markers);
}

static void attempt_close(struct tree *tree, struct attempt *attempt)
{
	if (attempt->is_closed)
		return;
	attempt->is_closed = true;
	tree->events->close(tree->events->context, attempt->tid);
	markers_close(attempt);
	task_get(tree, (uint32_t)attempt->tid)->is_handled = false;
}

/* A fork copies the events early, and its child shows in /proc late. */
static void attempts_settle(struct tree *tree)
{
	vector_each(attempt, &tree->attempts) {
		while (!attempt->is_closed && !attempt->is_settled) {
			char state = proc_task(attempt->tid).state;

			attempt->is_settled =
				(state != 'R' && state != 'D') ||
				clock_now(CLOCK_MONOTONIC) > attempt->time + FORK_TIME_LIMIT;
			if (!attempt->is_settled)
				tree_pause(tree);
		}
	}
}

/* An attempt that is still open, and whose first or second marker the task has shown; or NULL. */
static struct attempt *task_source(struct tree *tree, const struct task *task, bool is_second)
{
	vector_each(mark, &task->marks)
		if (*mark % 2 == is_second && !tree->attempts.items[*mark / 2].is_closed)
			return &tree->attempts.items[*mark / 2];
	return NULL;
}

enum verdict {
	HAS_ALL,
	HAS_SOME, /* or may have */
	HAS_NONE,
	HAS_ENDED,
};

static enum verdict task_judge(struct tree *tree, pid_t tid, const struct task *task)
{
	/* Where each attempt spoils some child, it is enough that the child is short-lived. */
	uint64_t patience = clock_now(CLOCK_MONOTONIC) + tree->retries * PATIENCE_STEP;

	if (task->is_bare)
		return HAS_NONE;
	for (; !task_source(tree, task, true); tree_pause(tree)) {
		struct proc_task seen = proc_task(tid);
		struct proc_stat used = proc_stat((uint32_t)tid, true);
		bool has_run = seen.has_switched || used.user_time || used.system_time;
		uint64_t now = clock_now(CLOCK_MONOTONIC);

		/* After /proc, so that the marks of a task that has run are there. */
		marks_read(tree);
		if (task_source(tree, task, true))
			break;
		if (seen.has_ended)
			return HAS_ENDED;
		if (has_run && !task_source(tree, task, false) && !tree->has_overflowed)
			return HAS_NONE;
		if ((has_run && now >= patience) || now >= tree->deadline)
			return HAS_SOME;
	}
	return HAS_ALL;
}

/* Closes all attempts. Then no task has any event. */
static void tree_restart(struct tree *tree)
{
	vector_each(attempt, &tree->attempts)
		attempt_close(tree, attempt);
	marks_read(tree);
	tree->has_overflowed = false;
	target_scan(tree->target);
	vector_each(thread, &tree->target->threads.entries)
		task_get(tree, (uint32_t)thread->key)->is_bare = true;
}

/* Looks at each thread of the latest scan. Sets `is_whole` if they all had the events already. */
static struct error *tree_pass(struct tree *tree, bool is_last, bool *is_whole)
{
	size_t attempts = tree->attempts.count;

	*is_whole = true;
	vector_each(thread, &tree->target->threads.entries) {
		struct task *task = task_get(tree, (uint32_t)thread->key);
		enum verdict verdict =
			task->is_handled ? HAS_ALL : task_judge(tree, (pid_t)thread->key, task);

		if (verdict == HAS_NONE) {
			task->is_bare = true;
			TRY(thread_attach(tree, (pid_t)thread->key, (uint32_t)thread->number));
		} else if (verdict == HAS_ENDED) {
			/* It may have started another since the scan. */
			task->is_handled = true;
			*is_whole = false;
		} else if (verdict == HAS_SOME && is_last) {
			tree->missed++;
		} else if (verdict == HAS_SOME) {
			struct attempt *source = task_source(tree, task, false);

			*is_whole = false;
			tree->retries++;
			if (!source) {
				tree_restart(tree);
				return NULL;
			}
			attempt_close(tree, source);
		}
	}
	*is_whole &= tree->attempts.count == attempts;
	return NULL;
}

static struct error *tree_run(struct tree *tree)
{
	bool is_whole, is_last = false;

	tree_restart(tree);
	TRY(tree_pass(tree, false, &is_whole));
	tree->deadline = clock_now(CLOCK_MONOTONIC) + ATTACH_TIME_LIMIT;
	while (!is_whole && !is_last) {
		attempts_settle(tree);
		is_last = clock_now(CLOCK_MONOTONIC) >= tree->deadline;
		target_scan(tree->target);
		TRY(tree_pass(tree, is_last, &is_whole));
	}
	if (!is_whole || tree->missed)
		warnings_add(
			tree->warnings,
			"the tree kept forking for all the %lu s that perch tried to attach, so "
			"some of its newest tasks may be missed; start the program under perch "
			"to be sure of them all",
			ATTACH_TIME_LIMIT / NS_PER_SECOND);
	target_scan(tree->target);
	return NULL;
}

struct error *tree_attach(struct target *target, const struct tree_events *events,
			  struct warnings *warnings, bool *is_possible)
{
	struct tree tree = { target, events, warnings };
	size_t size = RING_SIZE_MOST;

	TRY(cpu_set_online(&tree.cpus));
	if (!target->lifelines.count)
		lifelines_open(&tree);
	while (size > RING_SIZE_LEAST && size * cpu_set_count(&tree.cpus) > RINGS_SIZE_TOTAL)
		size /= 2;
	while (size >= RING_SIZE_LEAST && !tree_rings_open(&tree, size))
		size /= 2;
	*is_possible = tree.rings.count;
	struct error *error = *is_possible ? tree_run(&tree) : NULL;

	vector_each(attempt, &tree.attempts)
		markers_close(attempt);
	vector_each(entry, &tree.tasks.entries) {
		vector_free(&((struct task *)entry->pointer)->marks);
		free(entry->pointer);
	}
	tree_rings_close(&tree);
	vector_free(&tree.attempts);
	map_free(&tree.tasks);
	map_free(&tree.marks);
	buffer_free(&tree.scratch);
	return error;
}
