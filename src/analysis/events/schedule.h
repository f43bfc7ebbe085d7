/* What the scheduler did to each thread, from its tracepoints. */
#pragma once

#include "analysis/profile/filter.h"
#include "analysis/stat/running_stats.h"
#include "format/tracepoint/payload.h"

#define THREAD_NAME_SIZE 32

/* The time from being ready to run until running. */
struct delays {
	uint64_t count, total, longest, longest_end;
};

static inline void delays_add(struct delays *sum, const struct delays *more)
{
	sum->count += more->count;
	sum->total += more->total;
	if (more->longest > sum->longest) {
		sum->longest = more->longest;
		sum->longest_end = more->longest_end;
	}
}

/* How delays are sorted into buckets. The first starts at 0, and the last has no end. */
enum delay_scale {
	SCALE_NONE,
	SCALE_LOG, /* the first ends at 1 µs, and each later one at twice the end of the last */
	SCALE_LINEAR, /* each is LINEAR_BUCKET_US wide */
};

#define DELAY_BUCKETS 22
#define LINEAR_BUCKET_US 100

/*
 * The idle task of each CPU is one too, with the tid 0. Tracepoints' fields have the ids of the
 * root pid namespace, and all else has those of the recorder's.
 */
struct thread {
	uint32_t tid, pid, parent; /* the recorder's; SAMPLE_UNKNOWN if not known */
	uint32_t root_tid;
	struct thread *child; /* that it has just forked, and whose `root_tid` is not yet known */
	char name[THREAD_NAME_SIZE];
	size_t name_length;
	char mark[2]; /* for a view */
	bool is_name_shown; /* by a view, since it last changed */

	/* As the kernel accounts for it. */
	uint64_t runtime;
	struct delays delays;
	enum {
		PHASE_UNSEEN,
		PHASE_ASLEEP,
		PHASE_READY,
		PHASE_RUNNING
	} phase;
	uint64_t phase_start;

	/* From switch to switch, of the turns that pass the filter. */
	struct running_stats turns;
	uint64_t run, shortest_run, longest_run, delay, migrations;
	uint64_t asleep, blocked, preempted;
	uint64_t left_at, ready_at, migrated_at;
	char left_as;
	bool is_of_other_priority; /* than those that count, when it last left a CPU */
};

struct schedule_step {
	enum step_kind {
		STEP_SWITCH,
		STEP_WAKING,
		STEP_MIGRATION,
	} kind;
	uint64_t time;
	uint32_t cpu, from_cpu, to_cpu;
	/* The one that was on the CPU; and the one that comes next, wakes or moves. */
	struct thread *thread, *other;
	/* Of the turn that a switch ends: the time off the CPU before it, the part of that in which
	 * the thread was ready, and its length. */
	uint64_t wait, delay, run;
	uint64_t before_migration; /* the part of the delay that was spent on another CPU's queue */
	int priority;
	char state;
	struct text stack;
};

/* The times for which a CPU was idle after threads left it at one stack. */
struct idle_cause {
	const char *stack;
	uint64_t time, count;
};

/* Start with only the first group of fields set. */
struct schedule {
	const struct filter *filter;
	size_t stack_depth;
	bool counts_turns; /* and makes steps */
	/* Only the turns of the idle tasks, which also count for the threads that ran before them.
	 */
	bool only_idle;
	const struct cpu_set *priorities; /* of the turns that count; NULL for all */
	enum delay_scale scale;
	/* Optional. Gets each step that passes the filter. */
	struct error *(*observe)(void *context, const struct schedule_step *step);
	void *context;

	VECTOR(struct thread *)
	threads; /* in the order of first mention; a reused tid has several */
	VECTOR(struct schedule_cpu {
		struct thread *idle, *running;
		uint64_t switched_at;
		/* For `only_idle`. */
		struct thread *before_idle;
		const char *stack_before_idle; /* or NULL */
		struct map idle_causes; /* from the pointer to a stack, to its struct idle_cause */
	}) cpus;
	uint64_t first_switch, last_switch;
	uint64_t switches, gaps; /* a switch from another thread than the CPU had is a gap */
	uint64_t idle_switches; /* for `only_idle`: those that begin and end the idle times */
	uint64_t delay_counts[DELAY_BUCKETS];
	bool is_bounded; /* the filter leaves some times or CPUs out */
	bool has_other_ids; /* in samples than in tracepoints, as in a pid namespace */
	bool has_compared_ids;
	/* Until then: the samples, which have only been of idle or ended threads. */
	VECTOR(struct early_sample {
		const struct payload *payload;
		struct sample sample;
	}) early;

	struct error *failure; /* of `observe` */
	struct buffer stack;
	struct strings stacks;
	struct payloads payloads;
	char state_letters[64];
	struct map threads_by_tid; /* by `root_tid` */
	struct map threads_by_own_tid; /* by `tid`, if that is another */
	struct thread *recent[256]; /* a cache of that, by the low bits of a tid */
	struct arena arena;
} DESIGNATED;

/* Free the schedule even if this fails. */
MUST_USE struct error *schedule_open(struct schedule *schedule, const struct header *header);
void schedule_free(struct schedule *schedule);
/* For a replay with one worker: each step depends on the last. */
struct sink schedule_sink(struct schedule *schedule, const struct header *header);
/* After that replay. It sorts the idle causes, longest first, which can then only be walked. */
MUST_USE struct error *schedule_finish(struct schedule *schedule);
