/* What the thread that drains shares with the thread that traces. */
#pragma once

#include <signal.h>
#include <stdatomic.h>

#include "base/arch.h"
#include "base/clock.h"
#include "capture/capture.h"
#include "capture/runtimes/tracer.h"

/* Events past this many keep their native stacks. */
#define TIMER_LIMIT 8
/* Ends the wait of the thread that traces. */
#define SIGNAL_KICK SIGRTMIN
/* Has the thread that opened the capture take a SIGTSTP, since it may have a screen to put away. */
#define SIGNAL_SUSPEND (SIGRTMIN + 1)

struct span {
	uint64_t start, end; /* UINT64_MAX while it lasts */
};

struct seize_request {
	uint32_t pid, tid; /* 0 for all */
	bool with_new_threads;
};

/* For which times the samples of a thread are the tracer's. */
struct coverage {
	VECTOR(struct span) spans;
	uint64_t interval, due; /* its next stop comes no sooner */
	uint64_t overdue; /* the time that the kernel's samples since then stand for */
	uint64_t checked; /* the drain that last looked whether it blocks the signal */
	int signal; /* 0 while it has no timers */
	bool is_traced, has_frames;
};

struct tracer {
	/* These stay as they are while the thread runs. */
	struct capture *capture;
	uint32_t events; /* a bit for the index of each that gets timers */
	uint64_t usual_period; /* of the adaptive rate */

	_Atomic uint64_t period; /* of its level, or 0 if there is none */
	atomic_bool wants_end, has_work;

	pthread_mutex_t lock;
	VECTOR(struct seize_request) requests;
	struct map coverages; /* by tid */
	struct buffer samples;
	uint64_t dropped;

	/* The rest belongs to the thread that drains. */
	pthread_t thread, opener;
	_Atomic pid_t thread_id;
	bool is_running, has_told_of_kernel;
	uint32_t suited; /* like `events`: all that can have timers */
	uint32_t enabled; /* those of them that are not paused */
	struct map processes; /* by pid, those with an interpreter */
	struct map suspects; /* by tid, how many samples have lacked a reading */
	struct buffer taken;
	uint64_t drain, drain_time, next_sweep;
	int suspensions; /* a signalfd for SIGTSTP, or -1 */
};

static inline uint64_t tracer_now(const struct tracer *tracer)
{
	return clock_now_unshifted(tracer->capture->header.events.items[0]->attr.clockid);
}

static inline bool coverage_is_open(const struct coverage *coverage)
{
	return coverage->spans.count && vector_last(&coverage->spans)->end == UINT64_MAX;
}

static inline void coverage_close(struct coverage *coverage, uint64_t time)
{
	if (coverage_is_open(coverage))
		vector_last(&coverage->spans)->end = time;
}

/* tracer_thread.c. When it returns, the kernel lets go of all that it has traced. */
void *tracer_run(void *context);

/* tracer_signal.c */

/*
 * glibc keeps this signal for setuid() in a program with threads. It lets no program block it, wait
 * for it or handle it, and its own handler does nothing for any other sender.
 */
#define SIGNAL_OF_LIBC 33

struct signal_state {
	uint32_t pid; /* 0 if the thread is gone */
	uint64_t pending, blocked, ignored, caught;
	uint64_t queue_room;
};

static inline bool signal_is_in(uint64_t set, int signal)
{
	return signal && set >> (signal - 1) & 1;
}

/* pthread_sigmask() for one signal. True if it was blocked before. */
bool signal_mask(int how, int signal);
struct signal_state signal_state_read(uint32_t tid);
/* 0 if the thread blocks all that would do. */
int signal_choose(const struct signal_state *state);
bool signal_is_ignored(const struct signal_state *state, int signal);
/* They can from Linux 5.13 on. */
bool timers_end_at_exec(void);

/* tracer_sample.c */
#define STOPPED_REGISTER_LIMIT 64

/* A thread that stands still. */
struct stopped {
	uint32_t pid, tid;
	uint64_t registers[STOPPED_REGISTER_LIMIT]; /* by their bits in sample_regs_user */
	uint64_t thread_pointer;
	bool is_in_call; /* it is on its way back from a system call */
	struct buffer stack, reading, chain;
	struct heap_walk walk;
};

bool stopped_read_registers(struct stopped *stopped, const struct arch *arch);
/* Its stack, its chain of frame pointers, and the frames of `instance`, which may be NULL. False if
 * that is not allowed. */
bool stopped_read_memory(struct stopped *stopped, const struct arch *arch,
			 struct runtime_instance *instance);
/* `sample` has the time, the period and the CPU. */
void stopped_encode(const struct stopped *stopped, const struct arch *arch,
		    const struct event *event, struct sample sample, struct buffer *out);
/*
 * If the signal of this stop has made a system call fail with EINTR, has the call start again.
 * Unless it `has_just_begun`, one that has a timeout is left alone, since that would start again
 * too.
 */
void call_restart(uint32_t tid, bool has_just_begun);
