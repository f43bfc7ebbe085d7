/* The benchmarks of futexes. */
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "analysis/stat/running_stats.h"
#include "base/clock.h"
#include "capture/target/proc.h"
#include "cmd/system/bench.h"

#define THREAD_LIMIT 32768
#define FUTEX_LIMIT (16 * MIB)
#define STACK_SIZE (256 * KIB)
/* prctl(PR_FUTEX_HASH, PR_FUTEX_HASH_SET_SLOTS), of Linux 6.17. */
#define HASH_CONTROL 78
#define HASH_SET_SLOTS 1

struct trial {
	const struct bench_settings *settings;
	uint64_t count; /* of its threads */
	uint32_t word, other; /* threads sleep only while the first is 0 */
	uint32_t gate; /* 1 once they may start */
	atomic_bool is_over;
	atomic_int code; /* an errno of any thread's */
	uint64_t each; /* how many one call wakes or moves */
};

struct task {
	struct trial *trial;
	pthread_t thread;
	_Atomic pid_t tid; /* once it is about to sleep */
	uint32_t *words;
	uint64_t operations, ns;
};

struct crew {
	struct task *tasks;
	size_t count;
};

static long futex_call(struct trial *trial, uint32_t *word, int operation, uint64_t value,
		       long second)
{
	long result = syscall(SYS_futex, word,
			      operation | (trial->settings->is_shared ? 0 : FUTEX_PRIVATE_FLAG),
			      value, second, &trial->other, 0);

	if (result < 0 && errno != EAGAIN && errno != EINTR)
		trial->code = errno;
	return result;
}

static const char *kind_of(const struct bench_settings *settings)
{
	return settings->is_shared ? "shared" : "private";
}

static struct error *trial_prepare(struct trial *trial, const struct bench_settings *settings)
{
	uint64_t buckets = 0;

	*trial = (struct trial){ settings,
				 settings->threads ?: (uint64_t)sysconf(_SC_NPROCESSORS_ONLN) };
	if (settings->buckets && (!text_number(text_of(settings->buckets), 10, &buckets) ||
				  prctl(HASH_CONTROL, HASH_SET_SLOTS, buckets, 0, 0)))
		return error_new(
			"cannot have %s buckets; -b needs 0 or a power of two, and Linux 6.17",
			settings->buckets);
	if (settings->locks_memory && mlockall(MCL_CURRENT | MCL_FUTURE))
		return error_advise(error_system(errno, "cannot lock the memory"),
				    "raise 'ulimit -l', or leave -m out");
	return NULL;
}

static void word_release(struct trial *trial, uint32_t *word)
{
	__atomic_store_n(word, 1, __ATOMIC_SEQ_CST);
	futex_call(trial, word, FUTEX_WAKE, INT_MAX, 0);
}

static void gate_await(struct task *task)
{
	task->tid = gettid();
	while (!__atomic_load_n(&task->trial->gate, __ATOMIC_SEQ_CST))
		futex_call(task->trial, &task->trial->gate, FUTEX_WAIT, 0, 0);
}

/* Returns once all sleep, or `code` is set. Each gets `word_count` futexes of its own. */
static struct crew crew_start(struct trial *trial, uint64_t count, void *(*run)(void *),
			      size_t word_count)
{
	struct crew crew = { memory_new(count, sizeof(*crew.tasks)) };
	pthread_attr_t small;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, STACK_SIZE);
	while (crew.count < count && !trial->code) {
		struct task *task = &crew.tasks[crew.count];

		task->trial = trial;
		task->words = memory_new(word_count + 1, sizeof(*task->words));
		int code = pthread_create(&task->thread, &small, run, task);

		if (code) {
			free(task->words);
			trial->code = code;
		}
		crew.count += !code;
	}
	pthread_attr_destroy(&small);
	for (size_t i = 0; i < crew.count && !trial->code; i++) {
		while (!trial->code && !crew.tasks[i].tid)
			usleep(100);
		for (struct proc_stat stat;
		     !trial->code &&
		     (stat = proc_stat((uint32_t)crew.tasks[i].tid, true)).is_known &&
		     stat.state != 'S';)
			usleep(100);
	}
	return crew;
}

static void crew_join(const struct crew *crew)
{
	for (size_t i = 0; i < crew->count; i++)
		pthread_join(crew->tasks[i].thread, NULL);
}

static void crew_free(struct crew *crew)
{
	for (size_t i = 0; i < crew->count; i++)
		free(crew->tasks[i].words);
	free(crew->tasks);
}

#define AUTO_CREW CLEANUP(crew_free)

static struct error *trial_check(const struct trial *trial)
{
	return trial->code ?
		       error_advise(error_system(trial->code, "cannot run %lu threads on futexes",
						 trial->count),
				    "ask for fewer with -t") :
		       NULL;
}

/* Threads that work for some seconds. */

static uint64_t futex_count(const struct bench_settings *settings)
{
	return settings->futexes ?: KIB;
}

/* The word never has the value, so the kernel only looks the futex up. */
static void *hasher_run(void *opaque)
{
	struct task *task = opaque;
	uint64_t count = futex_count(task->trial->settings), done = 0;

	gate_await(task);
	for (uint64_t i = 0; !task->trial->is_over; i = i + 1 < count ? i + 1 : 0, done++)
		futex_call(task->trial, &task->words[i], FUTEX_WAIT, 1, 0);
	task->operations = done;
	return NULL;
}

static uint32_t *lock_of(const struct task *task)
{
	return task->trial->settings->has_own_locks ? task->words : &task->trial->word;
}

/* It sleeps for a moment with the lock, so that the others have to queue. */
static void *locker_run(void *opaque)
{
	struct task *task = opaque;

	gate_await(task);
	while (!task->trial->is_over) {
		if (futex_call(task->trial, lock_of(task), FUTEX_LOCK_PI, 0, 0))
			continue;
		usleep(1);
		futex_call(task->trial, lock_of(task), FUTEX_UNLOCK_PI, 0, 0);
		task->operations++;
	}
	return NULL;
}

static struct error *rates_run(const struct bench_settings *settings, bool locks)
{
	AUTO_BUFFER struct buffer out = { 0 };
	uint64_t seconds = settings->seconds ?: 10, words = locks ? 1 : futex_count(settings);
	struct running_stats rates = { 0 };
	struct trial trial;

	TRY(trial_prepare(&trial, settings));
	if (trial.count * words > FUTEX_LIMIT)
		return error_new("that is more than %zu futexes; ask for fewer", FUTEX_LIMIT);
	buffer_format(&out, "Run summary [PID %d]: %lu threads", getpid(), trial.count);
	if (locks)
		buffer_add_string(&out, " doing pi lock/unlock pairing");
	else
		buffer_format(&out, ", each operating on %lu [%s] futexes", words,
			      kind_of(settings));
	buffer_format(&out, " for %lu secs.\n\n", seconds);
	TRY(command_print(&out));
	AUTO_CREW struct crew crew =
		crew_start(&trial, trial.count, locks ? locker_run : hasher_run, words);
	uint64_t start = clock_now(CLOCK_MONOTONIC);

	word_release(&trial, &trial.gate);
	sleep(trial.code ? 0 : (unsigned)seconds);
	trial.is_over = true;
	double elapsed = (double)(clock_now(CLOCK_MONOTONIC) - start) / NS_PER_SECOND;

	crew_join(&crew);
	TRY(trial_check(&trial));
	for (size_t i = 0; i < crew.count; i++) {
		const struct task *task = &crew.tasks[i];
		double rate = (double)task->operations / elapsed;

		running_stats_add(&rates, rate);
		if (settings->is_silent)
			continue;
		if (words == 1)
			buffer_format(&out, "[thread %*zu] futex: %p", 2 + locks, i,
				      (void *)(locks ? lock_of(task) : task->words));
		else
			buffer_format(&out, "[thread %2zu] futexes: %p ... %p", i,
				      (void *)task->words, (void *)&task->words[words - 1]);
		buffer_format(&out, " [ %.0f ops/sec ]\n", rate);
	}
	buffer_format(&out, "%sAveraged %.0f operations/sec (+- %.2f%%), total secs = %lu\n",
		      settings->is_silent ? "" : "\n", rates.mean, running_stats_percent(&rates),
		      seconds);
	return command_print(&out);
}

static struct error *hash_run(void *settings, struct invocation *invocation)
{
	(void)invocation;
	return rates_run(settings, false);
}

static struct error *lock_run(void *settings, struct invocation *invocation)
{
	(void)invocation;
	return rates_run(settings, true);
}

/* Threads that sleep, and are woken or moved. */

static void *sleeper_run(void *opaque)
{
	struct task *task = opaque;
	struct trial *trial = task->trial;
	bool inherits = trial->settings->inherits_priority;

	task->tid = gettid();
	if (TEMP_FAILURE_RETRY(futex_call(trial, &trial->word,
					  inherits ? FUTEX_WAIT_REQUEUE_PI : FUTEX_WAIT, 0, 0)) ||
	    !inherits)
		return NULL;
	/* It has the lock now. While it keeps that, all the others are moved and not woken. */
	gate_await(task);
	futex_call(trial, &trial->other, FUTEX_UNLOCK_PI, 0, 0);
	return NULL;
}

/* Repeats a call until it has reached `count` threads, and returns the time in nanoseconds. */
static uint64_t calls_time(struct trial *trial, uint64_t count, int operation, uint64_t wakes,
			   uint64_t moves)
{
	uint64_t start = clock_now(CLOCK_MONOTONIC);

	for (uint64_t reached = 0; reached < count && !trial->code;) {
		long more = futex_call(trial, &trial->word, operation,
				       moves ? wakes : MIN_OF(wakes, count - reached), (long)moves);

		reached += more > 0 ? (uint64_t)more : 0;
	}
	return clock_now(CLOCK_MONOTONIC) - start;
}

static void *waker_run(void *opaque)
{
	struct task *task = opaque;

	gate_await(task);
	task->ns = calls_time(task->trial, task->trial->each, FUTEX_WAKE, task->trial->each, 0);
	return NULL;
}

enum waking {
	WAKING_IN_TURN,
	WAKING_IN_PARALLEL,
	WAKING_BY_REQUEUE
};

/* Adds the time, or that of each waking thread, in milliseconds. */
static struct error *round_time(struct trial *trial, enum waking way, struct running_stats *ms)
{
	bool inherits = trial->settings->inherits_priority;

	trial->word = trial->other = trial->gate = 0;
	AUTO_CREW struct crew sleepers = crew_start(trial, trial->count, sleeper_run, 0);
	AUTO_CREW struct crew wakers = crew_start(
		trial, way == WAKING_IN_PARALLEL ? trial->count / trial->each : 0, waker_run, 0);
	uint64_t ns = way == WAKING_IN_TURN ?
			      calls_time(trial, trial->count, FUTEX_WAKE, trial->each, 0) :
		      way == WAKING_BY_REQUEUE ?
			      calls_time(trial, trial->count,
					 inherits ? FUTEX_CMP_REQUEUE_PI : FUTEX_CMP_REQUEUE,
					 inherits, trial->each) :
			      0;

	word_release(trial, &trial->gate);
	crew_join(&wakers);
	for (size_t i = 0; i < MAX_OF(wakers.count, 1); i++)
		running_stats_add(ms, (double)(wakers.count ? wakers.tasks[i].ns : ns) / NS_PER_MS);
	/* After a failure, some still sleep. */
	__atomic_store_n(&trial->word, 1, __ATOMIC_SEQ_CST);
	if (inherits) {
		syscall(SYS_futex, &trial->word,
			FUTEX_CMP_REQUEUE_PI |
				(trial->settings->is_shared ? 0 : FUTEX_PRIVATE_FLAG),
			1, (long)INT_MAX, &trial->other, 1);
	} else {
		word_release(trial, &trial->word);
		word_release(trial, &trial->other);
	}
	crew_join(&sleepers);
	return trial_check(trial);
}

static void rounds_announce(const struct trial *trial, enum waking way, struct buffer *out)
{
	const struct bench_settings *settings = trial->settings;

	buffer_format(out, "Run summary [PID %d]: ", getpid());
	if (way == WAKING_BY_REQUEUE)
		buffer_format(out, "Requeuing %lu threads (from [%s] %p to %s%p), ", trial->count,
			      kind_of(settings), (void *)&trial->word,
			      settings->inherits_priority ? "PI " : "", (void *)&trial->other);
	else
		buffer_format(out, "blocking on %lu threads (at [%s] futex %p), ", trial->count,
			      kind_of(settings), (void *)&trial->word);
	if (way == WAKING_IN_PARALLEL)
		buffer_format(out, "%lu threads ", trial->count / trial->each);
	buffer_format(out, "%s%lu at a time.\n\n", way == WAKING_BY_REQUEUE ? "" : "waking up ",
		      trial->each);
}

static void times_format(const struct trial *trial, enum waking way, const struct running_stats *ms,
			 bool is_final, struct buffer *out)
{
	uint64_t count = trial->count;

	if (way == WAKING_IN_PARALLEL)
		buffer_format(out, "Avg per-thread latency (waking %lu/%lu threads)", trial->each,
			      count);
	else if (trial->settings->inherits_priority && !is_final)
		buffer_format(out, "Awoke and Requeued (1+%lu) of %lu threads", count - 1, count);
	else
		buffer_format(out, "%s %lu of %lu threads",
			      way == WAKING_IN_TURN ? "Wokeup" : "Requeued", count, count);
	buffer_format(out, " in %.4f ms", ms->mean);
	if (is_final || way == WAKING_IN_PARALLEL)
		buffer_format(out, " (+-%.2f%%)", running_stats_percent(ms));
	buffer_add_char(out, '\n');
}

static struct error *rounds_run(const struct bench_settings *settings, enum waking way)
{
	AUTO_BUFFER struct buffer out = { 0 };
	struct running_stats means = { 0 };
	struct trial trial;

	TRY(trial_prepare(&trial, settings));
	trial.each = settings->broadcasts ? trial.count : settings->wakes ?: 1;
	if (way == WAKING_IN_PARALLEL && settings->wakes && trial.count % settings->wakes)
		return error_new("%lu wakers cannot share %lu threads evenly; change -w or -t",
				 settings->wakes, trial.count);
	if (way == WAKING_IN_PARALLEL && settings->wakes)
		trial.each = trial.count / settings->wakes;
	rounds_announce(&trial, way, &out);
	for (uint64_t run = 1; run <= (settings->repeats ?: 10); run++) {
		struct running_stats ms = { 0 };

		TRY(command_print(&out));
		TRY(round_time(&trial, way, &ms));
		running_stats_add(&means, ms.mean);
		if (settings->is_silent)
			continue;
		buffer_format(&out, "[Run %lu]: ", run);
		times_format(&trial, way, &ms, false, &out);
	}
	times_format(&trial, way, &means, true, &out);
	return command_print(&out);
}

static struct error *wake_run(void *settings, struct invocation *invocation)
{
	(void)invocation;
	return rounds_run(settings, WAKING_IN_TURN);
}

static struct error *parallel_run(void *settings, struct invocation *invocation)
{
	(void)invocation;
	return rounds_run(settings, WAKING_IN_PARALLEL);
}

static struct error *requeue_run(void *settings, struct invocation *invocation)
{
	(void)invocation;
	return rounds_run(settings, WAKING_BY_REQUEUE);
}

static const struct option common_options[] = {
	{ 't', "threads", "N", "The threads. The default is one for each CPU.",
	  BENCH_NUMBER(threads, THREAD_LIMIT) },
	{ 'S', "shared", NULL, "Use shared futexes, not private ones.", BENCH_FIELD(is_shared) },
	{ 's', "silent", NULL, "Show only the mean.", BENCH_FIELD(is_silent) },
	{ 'm', "mlockall", NULL, "Lock all memory first.", BENCH_FIELD(locks_memory) },
	{ 'b', "buckets", "N",
	  "The size of the process's table of futexes; 0 for the kernel's own.",
	  BENCH_FIELD(buckets) },
	{ 0 },
};

/* clang-format off */
#define FUTEX_OPTIONS(...) \
	(const struct option_group[]){ { "Options", (const struct option[]){ __VA_ARGS__, { 0 } } }, \
				       { "Threads and futexes", common_options }, { 0 } }
#define RUNTIME_OPTION { 'r', "runtime", "SECONDS", "How long (10).", BENCH_NUMBER(seconds, INT32_MAX) }
/* clang-format on */

const struct command futex_hash_command = {
	.syntax = { .command = "bench futex hash",
		    .groups =
			    FUTEX_OPTIONS(RUNTIME_OPTION, { 'f', "futexes", "N",
							    "The futexes of each thread (1,024).",
							    BENCH_NUMBER(futexes, FUTEX_LIMIT) }) },
	.summary = "Count how often threads can look a futex up.",
	.examples = "perch bench futex hash -r 5 -t 4",
	.settings_size = sizeof(struct bench_settings),
	.run = hash_run,
};

const struct command futex_wake_command = {
	.syntax = { .command = "bench futex wake",
		    .groups = FUTEX_OPTIONS({ 'w', "nwakes", "N", "How many each call wakes (1).",
					      BENCH_NUMBER(wakes, THREAD_LIMIT) }) },
	.summary = "Time the waking of threads that sleep on a futex.",
	.examples = "perch bench -r 20 futex wake -t 64 -w 8",
	.settings_size = sizeof(struct bench_settings),
	.run = wake_run,
};

const struct command futex_parallel_command = {
	.syntax = { .command = "bench futex wake-parallel",
		    .groups = FUTEX_OPTIONS(
			    { 'w', "nwakers", "N",
			      "The threads that wake. The default is one for each sleeper.",
			      BENCH_NUMBER(wakes, THREAD_LIMIT) }) },
	.summary = "Time several threads that wake those of one futex at once.",
	.examples = "perch bench futex wake-parallel -t 16 -w 4",
	.settings_size = sizeof(struct bench_settings),
	.run = parallel_run,
};

const struct command futex_requeue_command = {
	.syntax = { .command = "bench futex requeue",
		    .groups = FUTEX_OPTIONS({ 'q', "nrequeue", "N", "How many each call moves (1).",
					      BENCH_NUMBER(wakes, THREAD_LIMIT) },
					    { 'B', "broadcast", NULL, "Move all with one call.",
					      BENCH_FIELD(broadcasts) },
					    { 'p', "pi", NULL,
					      "Move them to a lock with priority inheritance.",
					      BENCH_FIELD(inherits_priority) }) },
	.summary = "Time the moving of sleeping threads from one futex to another.",
	.examples = "perch bench futex requeue -t 16 -q 4",
	.settings_size = sizeof(struct bench_settings),
	.run = requeue_run,
};

const struct command futex_lock_command = {
	.syntax = { .command = "bench futex lock-pi",
		    .groups = FUTEX_OPTIONS(RUNTIME_OPTION, { 'M', "multi", NULL,
							      "Give each thread a lock of its own.",
							      BENCH_FIELD(has_own_locks) }) },
	.summary = "Count how often threads can take a lock with priority inheritance.",
	.examples = "perch bench futex lock-pi -r 5",
	.settings_size = sizeof(struct bench_settings),
	.run = lock_run,
};
