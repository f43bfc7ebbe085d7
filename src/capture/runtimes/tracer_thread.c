/*
 * The thread that traces. perch may be killed at any moment, so it changes nothing in a thread that
 * it would have to change back, and only peeks at stops: the kernel then still delivers their
 * signals.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "base/arch.h"
#include "base/clock.h"
#include "base/os/file.h"
#include "base/os/lock.h"
#include "capture/dummy.h"
#include "capture/runtimes/tracer_private.h"
#include "capture/target/launch.h"

/* A raised rate is for short tasks, so a thread's period doubles after this many of the new one. */
#define RAMP_PERIODS 4
/* Timers of equal periods would stay in step, and the kernel's samples might all fall in stops. */
#define DETUNING 128
/* Threads wait for each other's stops, so periods double or halve to keep this thread's load
 * between. */
#define LOAD_MOST 0.5
#define LOAD_LEAST 0.2
#define LOAD_WINDOW (50 * NS_PER_MS)
#define DOUBLING_LIMIT 8
#define SAMPLES_SIZE_LIMIT (16 * MIB)
#define PEEK (WEXITED | WSTOPPED | WNOWAIT | __WALL | __WNOTHREAD)

struct tracee {
	uint32_t pid, tid;
	struct timer {
		int fd;
		uint64_t interval; /* in nanoseconds; only a clock keeps to it exactly */
		uint64_t count; /* at its latest stop */
	} timers[TIMER_LIMIT];
	int signal;
	bool is_gone;
	uint64_t sampled, hint;
};

struct tracing {
	struct tracer *tracer;
	const struct arch *arch;
	struct map tracees; /* by tid */
	struct stopped stopped;
	uint32_t seized_pid;
	uint64_t window_start, window_cpu_time;
	unsigned doublings; /* of all periods */
};

/* While this thread is in PTRACE_SEIZE. */
static _Thread_local struct tracing *volatile seizing;

static const struct event *timer_event(const struct tracing *tracing, size_t index)
{
	return tracing->tracer->capture->header.events.items[index];
}

static uint64_t interval_choose(const struct tracing *tracing, const struct tracee *tracee,
				const struct event_attr *attr)
{
	uint64_t level = tracing->tracer->period, usual = tracing->tracer->usual_period;
	uint64_t interval = attr->freq ? NS_PER_SECOND / attr->sample_freq : attr->sample_period;

	if (!attr->freq || !(attr->sample_type & PERF_SAMPLE_PERIOD))
		return interval;
	if (!level && attr->exclude_kernel)
		return interval << tracing->doublings;
	for (interval = level ?: interval;
	     interval < usual && tracee->sampled >= 2 * interval * RAMP_PERIODS;)
		interval = MIN_OF(2 * interval, usual);
	return (interval + interval / DETUNING) << tracing->doublings;
}

static void load_follow(struct tracing *tracing)
{
	uint64_t now = clock_now(CLOCK_MONOTONIC), length = now - tracing->window_start;

	if (length < LOAD_WINDOW)
		return;
	uint64_t cpu_time = clock_now(CLOCK_THREAD_CPUTIME_ID);
	double load = share_of(cpu_time - tracing->window_cpu_time, length);

	if (load > LOAD_MOST && tracing->doublings < DOUBLING_LIMIT)
		tracing->doublings++;
	else if (load < LOAD_LEAST && tracing->doublings)
		tracing->doublings--;
	if (tracing->doublings && !tracing->tracer->period)
		warnings_add(
			tracing->tracer->capture->options.warnings,
			"perch cannot stop the threads of interpreters as often as -F asks, so "
			"they have fewer samples, with longer periods; run as root, so that BPF "
			"can read them");
	tracing->window_start = now;
	tracing->window_cpu_time = cpu_time;
}

/* For `sample_period` or `sample_freq`. */
static uint64_t timer_setting(const struct event_attr *attr, uint64_t interval)
{
	return attr->freq && !attr_is_clock(attr) ? NS_PER_SECOND / interval : interval;
}

static bool timer_open(const struct tracing *tracing, struct tracee *tracee, size_t index)
{
	const struct event_attr *model = &timer_event(tracing, index)->attr;
	struct timer *timer = &tracee->timers[index];

	timer->interval = interval_choose(tracing, tracee, model);
	struct event_attr attr = { .type = model->type,
				   .config = model->config,
				   .config1 = model->config1,
				   .config2 = model->config2,
				   .config3 = model->config3,
				   .config4 = model->config4,
				   .sample_period = timer_setting(model, timer->interval),
				   .freq = model->freq && !attr_is_clock(model),
				   .disabled = true,
				   .exclude_kernel = true,
				   .exclude_hv = model->exclude_hv,
				   .exclude_guest = model->exclude_guest,
				   .remove_on_exec = timers_end_at_exec() };

	attr.size = event_attr_least_size(&attr);
	timer->fd = dummy_open(attr, (pid_t)tracee->tid, -1);
	return timer->fd >= 0 &&
	       !fcntl(timer->fd, F_SETOWN_EX,
		      &(struct f_owner_ex){ F_OWNER_TID, (pid_t)tracee->tid }) &&
	       !fcntl(timer->fd, F_SETFL, O_ASYNC);
}

/* Under the lock. */
static struct coverage *coverage_of(const struct tracing *tracing, const struct tracee *tracee)
{
	return map_get_or_new(&tracing->tracer->coverages, tracee->tid, sizeof(struct coverage));
}

static void tracee_set_signal(const struct tracing *tracing, struct tracee *tracee, int signal)
{
	tracee->signal = signal;
	for (size_t i = 0; i < TIMER_LIMIT; i++)
		if (tracee->timers[i].fd >= 0)
			fcntl(tracee->timers[i].fd, F_SETSIG, signal);
	AUTO_LOCK(&tracing->tracer->lock);
	coverage_of(tracing, tracee)->signal = signal;
}

static void tracee_disarm(const struct tracing *tracing, struct tracee *tracee)
{
	for (size_t i = 0; i < TIMER_LIMIT; i++)
		file_close(&tracee->timers[i].fd);
	tracee_set_signal(tracing, tracee, 0);
	AUTO_LOCK(&tracing->tracer->lock);
	coverage_close(coverage_of(tracing, tracee), tracer_now(tracing->tracer));
}

static void coverage_expect(struct coverage *coverage, uint64_t now, const struct event_attr *attr,
			    const struct timer *timer)
{
	/* Nothing tells how long a number of cycles takes. */
	coverage->interval = attr->freq || attr_is_clock(attr) ? timer->interval : NS_PER_MS;
	coverage->due = now + coverage->interval;
	coverage->overdue = 0;
}

static void tracee_arm(struct tracing *tracing, struct tracee *tracee, int signal)
{
	struct tracer *tracer = tracing->tracer;
	size_t first = (size_t)__builtin_ctz(tracer->events);

	for (uint32_t left = tracer->events; left; left &= left - 1) {
		if (timer_open(tracing, tracee, (size_t)__builtin_ctz(left)))
			continue;
		if (errno != ESRCH)
			warnings_absorb(tracer->capture->options.warnings,
					error_system(errno,
						     "some threads of an interpreter have only "
						     "native frames: cannot open their timers"));
		tracee_disarm(tracing, tracee);
		return;
	}
	tracee_set_signal(tracing, tracee, signal);
	for (size_t i = 0; i < TIMER_LIMIT; i++)
		if (tracee->timers[i].fd >= 0)
			ioctl(tracee->timers[i].fd, PERF_EVENT_IOC_ENABLE, 0);
	AUTO_LOCK(&tracer->lock);
	struct coverage *coverage = coverage_of(tracing, tracee);
	uint64_t now = tracer_now(tracer);

	vector_push(&coverage->spans, ((struct span){ now, UINT64_MAX }));
	coverage_expect(coverage, now, &timer_event(tracing, first)->attr, &tracee->timers[first]);
}

static struct tracee *tracee_add(struct tracing *tracing, uint32_t pid, uint32_t tid)
{
	struct tracee *tracee = map_get_or_new(&tracing->tracees, tid, sizeof(*tracee));

	*tracee = (struct tracee){ pid, tid };
	for (size_t i = 0; i < TIMER_LIMIT; i++)
		tracee->timers[i].fd = -1;
	AUTO_LOCK(&tracing->tracer->lock);
	coverage_of(tracing, tracee)->is_traced = true;
	return tracee;
}

static void tracee_remove(struct tracing *tracing, uint32_t tid)
{
	AUTO_FREE struct tracee *tracee = map_get(&tracing->tracees, tid);

	if (!tracee)
		return;
	tracee_disarm(tracing, tracee);
	map_remove(&tracing->tracees, tid);
	AUTO_LOCK(&tracing->tracer->lock);
	coverage_of(tracing, tracee)->is_traced = false;
}

/*
 * For a stopped thread. After exec() libc's signal has no handler, so a tick that is still on its
 * way is waited for, and its stop leads here again.
 */
static void tracee_detach(struct tracing *tracing, uint32_t tid, int signal)
{
	siginfo_t info = { 0 };

	tracee_remove(tracing, tid);
	struct signal_state state = signal_state_read(tid);

	if (signal == SIGNAL_OF_LIBC && !ptrace(PTRACE_GETSIGINFO, tid, 0, &info) &&
	    info.si_code == POLL_IN)
		signal = 0;
	ptrace(signal_is_in(state.pending & ~state.blocked, SIGNAL_OF_LIBC) ? PTRACE_CONT :
									      PTRACE_DETACH,
	       tid, 0, (long)signal);
}

/* The counts of a counter, or else the nanoseconds, that a stop stands for. */
static uint64_t timer_take(struct timer *timer, const struct event_attr *attr)
{
	uint64_t before = timer->count;

	if (attr_is_clock(attr) || !attr->freq)
		return timer->interval;
	return read(timer->fd, &timer->count, sizeof(timer->count)) > 0 ? timer->count - before : 0;
}

/* The kernel then starts a whole period, so the moment after a tick is the one to do it in. */
static void timer_pace(const struct tracing *tracing, struct tracee *tracee, size_t index)
{
	const struct event_attr *attr = &timer_event(tracing, index)->attr;
	struct timer *timer = &tracee->timers[index];

	tracee->sampled += timer->interval;
	uint64_t interval = interval_choose(tracing, tracee, attr);
	uint64_t setting = timer_setting(attr, interval);

	if (interval != timer->interval && !ioctl(timer->fd, PERF_EVENT_IOC_PERIOD, &setting))
		timer->interval = interval;
}

/*
 * Ticks come in user mode, so one that arrives in a system call was blocked until then. It stands
 * for the period in which it was due, and the kernel's samples stand for the time since. False if
 * it has only waited in the queue behind another.
 */
static bool coverage_take_stop(struct coverage *coverage, uint64_t now, bool was_blocked)
{
	if (was_blocked && coverage_is_open(coverage) && now < coverage->due)
		return false;
	if (was_blocked)
		coverage_close(coverage, coverage->due);
	if (!coverage_is_open(coverage))
		vector_push(&coverage->spans, ((struct span){ now, UINT64_MAX }));
	return true;
}

/* False if there is nothing to read, or no right to. The kernel's samples then serve better. */
static bool tick_take(struct tracing *tracing, struct tracee *tracee, size_t index)
{
	struct tracer *tracer = tracing->tracer;
	struct stopped *stopped = &tracing->stopped;
	const struct event *event = timer_event(tracing, index);
	struct timer *timer = &tracee->timers[index];
	AUTO_RUNTIME struct runtime_instance *instance = runtime_take(
		tracer->capture->runtimes.set, tracee->pid, tracer_now(tracer), FRAMES_ON_HEAP);

	stopped->pid = tracee->pid;
	stopped->tid = tracee->tid;
	if (!stopped_read_registers(stopped, tracing->arch))
		return instance;
	/* A counter's interrupt can come late. */
	if (stopped->is_in_call)
		call_restart(tracee->tid, true);
	stopped->walk.hint = tracee->hint;
	bool is_of_use = stopped_read_memory(stopped, tracing->arch, instance) && instance;

	tracee->hint = stopped->walk.hint;
	struct sample sample = { .period = timer_take(timer, &event->attr) };

	if (event->attr.sample_type & PERF_SAMPLE_CPU)
		sample.cpu = proc_stat(tracee->tid, true).cpu;
	load_follow(tracing);
	double before = (double)timer->interval;

	timer_pace(tracing, tracee, index);
	/* A sample stands for the time around it, which matters if the thread ends before the next.
	 */
	sample.period =
		(uint64_t)((double)sample.period * ((double)timer->interval / before + 1) / 2);
	/* Stamped under the lock, it cannot be older than a drain that has missed it. */
	AUTO_LOCK(&tracer->lock);
	struct coverage *coverage = coverage_of(tracing, tracee);

	sample.time = tracer_now(tracer);
	if (!coverage_take_stop(coverage, sample.time, stopped->is_in_call))
		return is_of_use;
	coverage_expect(coverage, sample.time, &event->attr, timer);
	coverage->has_frames = stopped->reading.length;
	if (tracer->samples.length < SAMPLES_SIZE_LIMIT)
		stopped_encode(stopped, tracing->arch, event, sample, &tracer->samples);
	else
		tracer->dropped++;
	return is_of_use;
}

static void signal_take(struct tracing *tracing, struct tracee *tracee, int signal)
{
	uint32_t tid = tracee->tid;
	siginfo_t info = { 0 };

	ptrace(PTRACE_GETSIGINFO, tid, 0, &info);
	for (size_t i = 0; i < TIMER_LIMIT && info.si_code == POLL_IN; i++) {
		if (info.si_fd != tracee->timers[i].fd ||
		    (signal != SIGURG && signal != SIGWINCH && signal != SIGNAL_OF_LIBC))
			continue;
		if (tick_take(tracing, tracee, i))
			ptrace(PTRACE_CONT, tid, 0, 0);
		else
			tracee_detach(tracing, tid, 0);
		return;
	}
	/* A signal that a program ignores wakes it all the same while it is traced. */
	struct signal_state state = signal_state_read(tid);

	if (signal_is_ignored(&state, signal))
		call_restart(tid, false);
	ptrace(PTRACE_CONT, tid, 0, (long)signal);
}

/* For the first stop of a task that a traced thread has started. NULL if it is no thread. */
static struct tracee *newborn_adopt(struct tracing *tracing, uint32_t tid)
{
	struct signal_state state = signal_state_read(tid);

	if (!state.pid || state.pid == tid)
		return NULL;
	struct tracee *tracee = tracee_add(tracing, state.pid, tid);

	state.blocked = 0; /* pthread_create() blocks all signals for a moment */
	tracee_arm(tracing, tracee, signal_choose(&state));
	return tracee;
}

/* glibc installs its handler with the first pthread_create(). */
static void clone_take(struct tracing *tracing, struct tracee *tracee)
{
	if (!tracee->signal || tracee->signal == SIGNAL_OF_LIBC)
		return;
	struct signal_state state = signal_state_read(tracee->tid);

	state.blocked = 0;
	if (signal_choose(&state) == SIGNAL_OF_LIBC)
		tracee_set_signal(tracing, tracee, SIGNAL_OF_LIBC);
}

/* The kernel gives a traced program no rights that its tracer lacks. */
static void rights_check(const struct tracing *tracing, uint32_t pid)
{
	AUTO_FREE char *path = string_format("/proc/%u/exe", pid);
	AUTO_FREE char *name = file_read_value("/proc/%u/comm", pid);

	if ((program_changes_user(path) || getxattr(path, "security.capability", NULL, 0) > 0) &&
	    !proc_is_capable(CAP_SYS_PTRACE))
		warnings_add(
			tracing->tracer->capture->options.warnings,
			"%s runs without its set-user-ID, set-group-ID or file capabilities, since "
			"an interpreter that perch was tracing has become it with exec(); record "
			"with --no-runtimes, or as root",
			name ?: "a program");
}

/* Whichever thread has called it now has the id of the process. */
static void exec_take(struct tracing *tracing, uint32_t pid)
{
	unsigned long former = pid;

	/* If its id has changed, the kernel wants more than a peek before it obeys. */
	waitid(P_PID, pid, &(siginfo_t){ 0 }, (PEEK & ~(WNOWAIT | WEXITED)) | WNOHANG);
	ptrace(PTRACE_GETEVENTMSG, pid, 0, &former);
	tracee_remove(tracing, (uint32_t)former);
	rights_check(tracing, pid);
	tracee_detach(tracing, pid, 0);
}

static void stop_take(struct tracing *tracing, uint32_t tid, int event, int signal)
{
	if (event == PTRACE_EVENT_EXEC) {
		exec_take(tracing, tid);
		return;
	}
	struct tracee *tracee = map_get(&tracing->tracees, tid) ?: newborn_adopt(tracing, tid);

	if (!tracee) {
		tracee_detach(tracing, tid, event ? 0 : signal);
	} else if (!event) {
		signal_take(tracing, tracee, signal);
	} else if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
		ptrace(PTRACE_LISTEN, tid, 0, 0); /* job control has stopped its process */
	} else {
		if (event == PTRACE_EVENT_CLONE)
			clone_take(tracing, tracee);
		ptrace(PTRACE_CONT, tid, 0, 0);
	}
}

/* False for the end of perch's own child, whose status is for another thread to take. */
static bool change_take(struct tracing *tracing, const siginfo_t *change)
{
	uint32_t tid = (uint32_t)change->si_pid;
	const struct tracee *tracee = map_get(&tracing->tracees, tid);

	if (change->si_code == CLD_TRAPPED || change->si_code == CLD_STOPPED) {
		stop_take(tracing, tid, change->si_status >> 8, change->si_status & 0xff);
		return true;
	}
	bool is_thread = tracee && tracee->pid != tid;

	tracee_remove(tracing, tid);
	if (!is_thread && proc_stat(tid, false).parent == (uint32_t)getpid() &&
	    proc_task((pid_t)tid).pid == (pid_t)tid)
		return false;
	waitid(P_PID, tid, &(siginfo_t){ 0 }, (PEEK & ~WNOWAIT) | WNOHANG);
	return true;
}

/* Asks for each thread by name, since that child would be the answer to any other question. */
static void tracees_poll(struct tracing *tracing)
{
	for (size_t i = tracing->tracees.entries.count; i--;) {
		siginfo_t change = { 0 };

		if (i < tracing->tracees.entries.count &&
		    !waitid(P_PID, (id_t)tracing->tracees.entries.items[i].key, &change,
			    PEEK | WNOHANG) &&
		    change.si_pid)
			change_take(tracing, &change);
	}
}

/*
 * PTRACE_SEIZE waits while its process is in exec(), which in turn waits until the process's other
 * threads are reaped. No signal makes that call fail, so they are reaped from here. Since only that
 * call was interrupted, any function is safe.
 */
static void kick_take(int signal)
{
	const struct tracing *tracing = seizing;
	AUTO_VECTOR number_list tids = { 0 };
	int code = errno;

	(void)signal;
	if (tracing)
		folder_numbers(&tids, "", "/proc/%u/task", tracing->seized_pid);
	vector_each(tid, &tids) {
		struct tracee *tracee = map_get(&tracing->tracees, *tid);
		siginfo_t change = { 0 };

		if (*tid != tracing->seized_pid && !waitid(P_PID, *tid, &change, PEEK | WNOHANG) &&
		    change.si_pid && change.si_code != CLD_TRAPPED &&
		    !waitid(P_PID, *tid, &change, PEEK & ~WNOWAIT) && tracee)
			tracee->is_gone = true;
	}
	errno = code;
}

static void refusal_explain(const struct tracing *tracing, uint32_t tid, int code, const char *name)
{
	AUTO_FREE char *status = file_read_value("/proc/%u/status", tid);
	struct warnings *warnings = tracing->tracer->capture->options.warnings;
	uint64_t other = proc_number(status, "TracerPid");

	if (other == (uint64_t)tracing->tracer->thread_id || proc_task((pid_t)tid).has_ended)
		return;
	if (other)
		warnings_add(warnings,
			     "a process of %s has only native frames, since a debugger or another "
			     "tracer is attached to it; detach that, or run as root",
			     name);
	else
		warnings_add(warnings,
			     "a process of %s has only native frames, since perch may not stop it "
			     "with ptrace (%s); start the program under perch, or run as root (see "
			     "kernel.yama.ptrace_scope, and a container's seccomp rules)",
			     name, strerror(code));
}

/* Gives a thread timers, or takes them away if it blocks their signal. True if it is newly traced.
 */
static bool thread_seize(struct tracing *tracing, const struct runtime_instance *instance,
			 uint32_t tid, bool with_new_threads)
{
	struct tracee *tracee = map_get(&tracing->tracees, tid);
	struct signal_state state = signal_state_read(tid);
	int signal = signal_choose(&state);
	bool is_new = !tracee;

	if (tracee && signal_is_in(state.blocked, tracee->signal))
		tracee_disarm(tracing, tracee);
	if (state.pid != instance->pid || !signal || (tracee && tracee->signal))
		return false;
	if (is_new) {
		long options = PTRACE_O_TRACEEXEC | (with_new_threads ? PTRACE_O_TRACECLONE : 0);

		tracing->seized_pid = state.pid;
		seizing = tracing;
		int code = ptrace(PTRACE_SEIZE, tid, 0, options) ? errno : 0;

		seizing = NULL;
		if (code) {
			refusal_explain(tracing, tid, code, instance->process.ops->name);
			return false;
		}
		tracee = tracee_add(tracing, state.pid, tid);
	}
	tracee_arm(tracing, tracee, signal);
	return is_new;
}

static void request_serve(struct tracing *tracing, struct seize_request request)
{
	AUTO_RUNTIME struct runtime_instance *instance =
		runtime_take(tracing->tracer->capture->runtimes.set, request.pid,
			     tracer_now(tracing->tracer), FRAMES_ON_HEAP);

	if (instance && request.tid)
		thread_seize(tracing, instance, request.tid, request.with_new_threads);
	/* A thread that is not yet traced may start another meanwhile. */
	for (bool has_more = instance && !request.tid; has_more;) {
		AUTO_VECTOR number_list tids = { 0 };

		has_more = false;
		folder_numbers(&tids, "", "/proc/%u/task", request.pid);
		vector_each(tid, &tids)
			has_more |= !map_find(&tracing->tracees, *tid) &&
				    thread_seize(tracing, instance, *tid, true);
	}
}

static void requests_serve(struct tracing *tracing)
{
	struct tracer *tracer = tracing->tracer;

	while (tracer->has_work) {
		struct seize_request request = { 0 };

		pthread_mutex_lock(&tracer->lock);
		if (tracer->requests.count)
			request = tracer->requests.items[--tracer->requests.count];
		tracer->has_work = request.pid;
		pthread_mutex_unlock(&tracer->lock);
		if (request.pid)
			request_serve(tracing, request);
		for (size_t i = tracing->tracees.entries.count; i--;) {
			const struct tracee *tracee = tracing->tracees.entries.items[i].pointer;

			if (tracee->is_gone)
				tracee_remove(tracing, tracee->tid);
		}
	}
}

void *tracer_run(void *context)
{
	AUTO_FREE struct tracing *tracing = NEW(struct tracing);
	struct tracer *tracer = tracing->tracer = context;

	tracing->arch = arch_host();
	tracer->thread_id = gettid();
	thread_hasten();
	sigaction(SIGNAL_KICK, &(struct sigaction){ .sa_handler = kick_take }, NULL);
	signal_mask(SIG_UNBLOCK, SIGNAL_KICK);
	while (!tracer->wants_end) {
		siginfo_t change;

		requests_serve(tracing);
		if (waitid(P_ALL, 0, &change, PEEK)) {
			if (errno == ECHILD && !tracer->has_work && !tracer->wants_end)
				pause();
		} else if (!change_take(tracing, &change)) {
			tracees_poll(tracing);
			nanosleep(&(struct timespec){ .tv_nsec = NS_PER_MS / 10 }, NULL);
		}
	}
	/* Detaching needs a stop, and a stop fails epoll_wait(). Ending the thread needs none. */
	vector_each(entry, &tracing->tracees.entries)
		for (size_t i = 0; i < TIMER_LIMIT; i++)
			ioctl(((struct tracee *)entry->pointer)->timers[i].fd,
			      PERF_EVENT_IOC_DISABLE, 0);
	tracees_poll(tracing);
	while (tracing->tracees.entries.count)
		tracee_remove(tracing, (uint32_t)vector_last(&tracing->tracees.entries)->key);
	map_free(&tracing->tracees);
	buffer_free(&tracing->stopped.stack);
	buffer_free(&tracing->stopped.reading);
	buffer_free(&tracing->stopped.chain);
	return NULL;
}
