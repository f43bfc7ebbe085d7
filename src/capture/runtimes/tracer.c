/* Chooses the threads to trace, and the kernel's samples that theirs replace. */
#include <errno.h>
#include <semaphore.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/arch.h"
#include "base/clock.h"
#include "base/os/file.h"
#include "base/os/lock.h"
#include "base/os/pool.h"
#include "capture/runtimes/tracer_private.h"

/* The fields that a stopped thread can give. */
#define STOP_FIELDS                                                                                \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |            \
	 PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD |           \
	 PERF_SAMPLE_CALLCHAIN | STACK_FIELDS)
/* So many samples without a reading show that a thread lacks the BPF program. */
#define MISSES_OF_PROOF 4
/* In periods of a timer. The kernel's samples come by chance too, so one or two prove nothing. */
#define OVERDUE_LONG 3
#define OVERDUE_HOPELESS 10
/* A thread has blocked the signals for more than a moment, if it has had so many samples. */
#define MISSES_OF_BLOCKING 16
/* A traced exec() gains no rights, so a child is left alone until it has run too long for that. */
#define FORK_GRACE (5 * NS_PER_MS)

struct interpreter {
	enum process_origin origin;
	uint64_t since;
	bool is_wanted; /* all of its threads */
};

/* Why a stop cannot stand in for one of its samples, or NULL. */
static const char *obstacle_find(const struct capture *capture, size_t index)
{
	const struct event_spec *spec = &capture->list->events.items[index];
	const struct event_attr *attr = &spec->attr;
	bool is_grouped = spec->leader != index, is_second_clock = false;

	vector_each(other, &capture->list->events) {
		is_grouped |= other != spec && other->leader == index;
		is_second_clock |= other < spec && attr_is_clock(attr) &&
				   attr_is_clock(&other->attr) &&
				   attr_is_for_unwinding(&other->attr);
	}
	if (attr_is_raised_by_kernel(attr) || attr->exclude_user)
		return "events that happen in the kernel";
	if (is_second_clock)
		return "a second clock, whose ticks would fall in the stops of the first";
	if (is_grouped || attr->pinned || attr->exclusive)
		return "events that are pinned or in groups";
	if (attr->precise_ip || attr->sample_type & ~(uint64_t)STOP_FIELDS)
		return "samples that are precise, or hold addresses, branches, counts or cgroups";
	if (capture->target->has_cpu_list || capture->target->cgroups.count)
		return "-C and -G";
	if (!attr->use_clockid)
		return "the kernel's own clock";
	return index >= TIMER_LIMIT ? "events after the eighth" : NULL;
}

static sem_t resumed;

/* SIGTSTP is blocked again when this returns. */
static void suspension_take(int signal)
{
	int code = errno;

	(void)signal;
	signal_mask(SIG_UNBLOCK, SIGTSTP);
	sem_post(&resumed);
	errno = code;
}

/* While perch is stopped, a thread that it traces would stand still from its next tick on. */
static void suspensions_open(struct tracer *tracer)
{
	sigset_t set;

	if (signal_mask(SIG_BLOCK, SIGTSTP))
		return;
	sigemptyset(&set);
	sigaddset(&set, SIGTSTP);
	tracer->suspensions = signalfd(-1, &set, SFD_CLOEXEC);
	tracer->opener = pthread_self();
	vector_push(&tracer->capture->polled, ((struct pollfd){ tracer->suspensions, POLLIN }));
	sem_init(&resumed, 0, 0);
	sigaction(SIGNAL_SUSPEND,
		  &(struct sigaction){ .sa_handler = suspension_take, .sa_flags = SA_RESTART },
		  NULL);
	signal_mask(SIG_UNBLOCK, SIGNAL_SUSPEND);
}

struct tracer *tracer_new(struct capture *capture)
{
	struct tracer *tracer = NEW(struct tracer);

	tracer->capture = capture;
	tracer->usual_period = capture->rate.levels[capture->rate.usual].period;
	pthread_mutex_init(&tracer->lock, NULL);
	for (size_t i = 0; i < capture->list->events.count; i++)
		if (attr_is_for_unwinding(&capture->list->events.items[i].attr) &&
		    capture->list->events.items[i].attr.sample_period && !obstacle_find(capture, i))
			tracer->suited |= 1u << i;
	tracer->suspensions = -1;
	if (tracer->suited)
		suspensions_open(tracer);
	return tracer;
}

static void request_add(struct tracer *tracer, uint32_t pid, uint32_t tid)
{
	const struct interpreter *process = map_get(&tracer->processes, pid);

	AUTO_LOCK(&tracer->lock);
	vector_push(&tracer->requests,
		    ((struct seize_request){ pid, tid, process && process->is_wanted }));
	tracer->has_work = true;
}

/* A kick is lost if it comes just before the thread waits, so it is repeated until it works. */
static void thread_end(struct tracer *tracer)
{
	if (!tracer->is_running)
		return;
	tracer->wants_end = true;
	for (int code = ETIMEDOUT; code == ETIMEDOUT;) {
		uint64_t deadline = clock_now(CLOCK_REALTIME) + NS_PER_MS;

		pthread_kill(tracer->thread, SIGNAL_KICK);
		code = pthread_timedjoin_np(tracer->thread, NULL,
					    &(struct timespec){ (time_t)(deadline / NS_PER_SECOND),
								(long)(deadline % NS_PER_SECOND) });
	}
	/* The kernel lets go of the threads only after it has ended the join. */
	while (!tgkill(getpid(), tracer->thread_id, 0))
		nanosleep(&(struct timespec){ .tv_nsec = NS_PER_MS / 20 }, NULL);
	tracer->is_running = false;
	tracer->wants_end = false;
}

void tracer_free(struct tracer *tracer)
{
	if (!tracer)
		return;
	thread_end(tracer);
	if (tracer->suspensions >= 0)
		signal_mask(SIG_UNBLOCK, SIGTSTP);
	file_close(&tracer->suspensions);
	vector_each(entry, &tracer->coverages.entries)
		vector_free(&((struct coverage *)entry->pointer)->spans);
	map_free_pointers(&tracer->coverages);
	map_free_pointers(&tracer->processes);
	map_free(&tracer->suspects);
	vector_free(&tracer->requests);
	buffer_free(&tracer->samples);
	buffer_free(&tracer->taken);
	free(tracer);
}

/* Whether the threads of a sampled process are all sampled, and few enough to trace them all. */
static bool threads_are_followed(const struct tracer *tracer)
{
	const struct capture *capture = tracer->capture;
	bool is_inherited = true;

	for (uint32_t left = tracer->suited; left; left &= left - 1)
		is_inherited &= capture->list->events.items[__builtin_ctz(left)].attr.inherit;
	return is_inherited && !capture->target->is_system_wide && !capture->target->tids.count;
}

static void interpreter_want(struct tracer *tracer, struct interpreter *process, uint32_t pid)
{
	process->is_wanted = true;
	request_add(tracer, pid, 0);
}

void tracer_add_process(struct tracer *tracer, uint32_t pid, enum process_origin origin)
{
	if (!tracer)
		return;
	struct interpreter *process = map_get_or_new(&tracer->processes, pid, sizeof(*process));

	*process = (struct interpreter){ origin };
	if (origin == PROCESS_HAS_BPF)
		process->since = clock_now_unshifted(CLOCK_MONOTONIC);
	map_remove(&tracer->suspects, pid);
	if (origin == PROCESS_MAPPED && tracer->suited && threads_are_followed(tracer))
		interpreter_want(tracer, process, pid);
}

static bool event_is_in(const struct event *event, uint32_t set)
{
	return event->index < TIMER_LIMIT && set >> event->index & 1;
}

static bool coverage_holds(const struct coverage *coverage, uint64_t time)
{
	vector_each(span, &coverage->spans)
		if (span->start <= time && time < span->end)
			return true;
	return false;
}

/*
 * A stop that is overdue may never come, and the kernel's samples must then stay. A thread that
 * blocks the signal for long loses its timers, since it may be waiting for any signal at all.
 */
static void blocking_check(struct tracer *tracer, struct coverage *coverage,
			   const struct sample *sample)
{
	uint64_t due = coverage->due;
	bool is_long = coverage->overdue >= OVERDUE_LONG * coverage->interval;
	int signal = coverage->signal;

	coverage->checked = tracer->drain;
	pthread_mutex_unlock(&tracer->lock);
	struct signal_state state = signal_state_read(sample->tid);
	bool is_blocked =
		signal_is_in(state.blocked & (is_long ? UINT64_MAX : state.pending), signal);

	if (is_blocked && is_long)
		request_add(tracer, sample->pid, sample->tid);
	pthread_mutex_lock(&tracer->lock);
	if (is_blocked && coverage->due == due)
		coverage_close(coverage, due);
}

/* Under the lock, for a sample that is later than the thread's next stop could have been. */
static void overdue_take(struct tracer *tracer, struct coverage *coverage,
			 const struct sample *sample)
{
	uint64_t before = coverage->overdue, limit = OVERDUE_LONG * coverage->interval;

	coverage->overdue += tracer->period ?: coverage->interval;
	if (coverage->checked != tracer->drain || (before < limit && coverage->overdue >= limit))
		blocking_check(tracer, coverage, sample);
	if (coverage->overdue >= OVERDUE_HOPELESS * coverage->interval)
		coverage_close(coverage, sample->time);
}

bool tracer_replaces(struct tracer *tracer, const struct event *event, const struct record *record)
{
	struct sample sample;

	if (LIKELY(!tracer || !tracer->processes.entries.count) || !event ||
	    !event_is_in(event, tracer->events) || record_mode(record) != PERF_RECORD_MISC_USER ||
	    !sample_decode(event, record, &sample))
		return false;
	AUTO_LOCK(&tracer->lock);
	struct coverage *coverage = map_get(&tracer->coverages, sample.tid);

	if (!coverage)
		return false;
	if (coverage->signal && sample.time > coverage->due)
		overdue_take(tracer, coverage, &sample);
	return coverage_holds(coverage, sample.time);
}

static bool fork_has_settled(uint32_t pid)
{
	clockid_t clock;

	return !clock_getcpuclockid((pid_t)pid, &clock) && clock_now(clock) >= FORK_GRACE;
}

static void blocking_explain(const struct tracer *tracer, uint32_t tid, const char *name)
{
	struct signal_state state = signal_state_read(tid);

	if (!signal_choose(&state))
		warnings_add(
			tracer->capture->options.warnings,
			"a thread of %s has only native frames while it blocks SIGURG and "
			"SIGWINCH, with which perch would stop it; run as root, so that BPF can "
			"read it",
			name);
}

static void suspect_take(struct tracer *tracer, const struct event *event,
			 const struct sample *sample, struct interpreter *process, uint64_t *misses)
{
	AUTO_RUNTIME struct runtime_instance *instance = runtime_take(
		tracer->capture->runtimes.set, sample->pid, sample->time, FRAMES_ON_HEAP);
	bool has_bpf = process->origin == PROCESS_HAS_BPF;

	if (!instance || sample->time < process->since)
		return;
	if (has_bpf && *misses < MISSES_OF_PROOF - 1) {
		++*misses;
		return;
	}
	if (!event_is_in(event, tracer->suited)) {
		warnings_add(tracer->capture->options.warnings,
			     "%s has only native frames in %s: only BPF could read its own, since "
			     "stopping a thread does not serve %s",
			     instance->process.ops->name, event->name,
			     obstacle_find(tracer->capture, event->index) ?: "that event");
		return;
	}
	if (process->origin != PROCESS_MAPPED && !fork_has_settled(sample->pid))
		return;
	if (++*misses == MISSES_OF_BLOCKING)
		blocking_explain(tracer, sample->tid, instance->process.ops->name);
	/* What stands in the way may pass, so it is tried again, but ever more seldom. */
	if (*misses & (*misses - 1))
		return;
	if (!has_bpf && !process->is_wanted && threads_are_followed(tracer))
		interpreter_want(tracer, process, sample->pid);
	else
		request_add(tracer, sample->pid, sample->tid);
}

bool tracer_watch(struct tracer *tracer, const struct event *event, const struct sample *sample,
		  bool has_reading)
{
	struct interpreter *process = tracer ? map_get(&tracer->processes, sample->pid) : NULL;

	/* Later events are those of waits, which say nothing about a thread's other samples. */
	if (LIKELY(!process) || !attr_is_for_unwinding(&event->attr) ||
	    event->index >= tracer->capture->list->events.count)
		return false;
	uint64_t *misses = &map_insert(&tracer->suspects, sample->tid)->number;

	if (has_reading) {
		*misses = 0;
		return false;
	}
	pthread_mutex_lock(&tracer->lock);
	const struct coverage *coverage = map_get(&tracer->coverages, sample->tid);
	bool is_served = coverage && coverage->signal && event_is_in(event, tracer->suited);
	bool has_frames = coverage && coverage->has_frames && event_is_in(event, tracer->suited) &&
			  coverage_holds(coverage, sample->time);

	pthread_mutex_unlock(&tracer->lock);
	if (!is_served && !has_frames)
		suspect_take(tracer, event, sample, process, misses);
	if (has_frames && !tracer->has_told_of_kernel) {
		tracer->has_told_of_kernel = true;
		warnings_add(
			tracer->capture->options.warnings,
			"samples in the kernel lack the frames of an interpreter whose threads "
			"have no BPF program, and count as truncated; as root on x86-64, add "
			"--runtimes");
	}
	return has_frames;
}

static void processes_sweep(struct tracer *tracer)
{
	map_free(&tracer->suspects);
	for (size_t i = tracer->processes.entries.count; i--;) {
		struct map_entry entry = tracer->processes.entries.items[i];
		AUTO_RUNTIME struct runtime_instance *instance =
			runtime_take(tracer->capture->runtimes.set, (uint32_t)entry.key,
				     UINT64_MAX - 1, FRAMES_ON_HEAP);

		if (instance)
			continue;
		map_remove(&tracer->processes, entry.key);
		free(entry.pointer);
	}
}

/* Under the lock. The rings hold nothing that is older than `time`. */
static void coverages_prune(struct tracer *tracer, uint64_t time)
{
	for (size_t i = tracer->coverages.entries.count; i--;) {
		struct map_entry entry = tracer->coverages.entries.items[i];
		struct coverage *coverage = entry.pointer;

		vector_keep(span, &coverage->spans, span->end >= time);
		if (coverage->is_traced || coverage->spans.count)
			continue;
		map_remove(&tracer->coverages, entry.key);
		vector_free(&coverage->spans);
		free(coverage);
	}
}

static bool suspension_is_pending(const struct tracer *tracer)
{
	sigset_t pending;

	return tracer->suspensions >= 0 && !sigpending(&pending) && sigismember(&pending, SIGTSTP);
}

/* Lets go of all threads if the events have changed, or if perch is to stop. */
static void thread_update(struct tracer *tracer)
{
	const struct capture *capture = tracer->capture;
	bool suspends = suspension_is_pending(tracer);
	uint32_t events = tracer->suited;

	for (size_t i = 0; i < MIN_OF(capture->counters.events.count, TIMER_LIMIT); i++)
		events &= ~((uint32_t)capture->counters.events.items[i].is_paused << i);
	if (suspends || events != tracer->enabled) {
		thread_end(tracer);
		tracer->requests.count = 0;
		map_free(&tracer->suspects);
		vector_each(entry, &tracer->processes.entries)
			if (((const struct interpreter *)entry->pointer)->is_wanted)
				request_add(tracer, (uint32_t)entry->key, 0);
		tracer->enabled = events;
		tracer->events = events ?: tracer->events;
	}
	if (suspends && !pthread_kill(tracer->opener, SIGNAL_SUSPEND))
		TEMP_FAILURE_RETRY(sem_wait(&resumed));
	tracer->period = rate_period(&capture->rate);
	if (!events || !tracer->has_work)
		return;
	if (tracer->is_running) {
		pthread_kill(tracer->thread, SIGNAL_KICK);
		return;
	}
	int code = thread_start(&tracer->thread, tracer_run, tracer);

	tracer->is_running = !code;
	if (code)
		warnings_absorb(capture->options.warnings,
				error_system(code, "interpreters have only native frames: cannot "
						   "start the thread that reads their own"));
}

struct text tracer_update(struct tracer *tracer)
{
	if (!tracer)
		return text_of("");
	thread_update(tracer);
	if (clock_now(CLOCK_MONOTONIC) >= tracer->next_sweep) {
		processes_sweep(tracer);
		tracer->next_sweep = clock_now(CLOCK_MONOTONIC) + NS_PER_SECOND;
	}
	AUTO_LOCK(&tracer->lock);
	struct buffer emptied = tracer->taken;

	emptied.length = 0;
	tracer->taken = tracer->samples;
	tracer->samples = emptied;
	tracer->capture->dropped += tracer->dropped;
	tracer->dropped = 0;
	coverages_prune(tracer, tracer->drain_time);
	tracer->drain_time = tracer_now(tracer);
	tracer->drain++;
	return buffer_text(&tracer->taken);
}
