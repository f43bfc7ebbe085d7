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

/* For which times the samples of a thread are the tracer's. */
struct coverage {
	VECTOR(struct span {
		uint64_t start, end;
	}) spans; /* the last ends at UINT64_MAX, or not */
	uint64_t due; /* its next stop comes no sooner */
	uint64_t checked; /* the drain that last looked whether it blocks the signal */
	int signal;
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
	VECTOR(struct seize_request {
		uint32_t pid, tid; /* 0 for all, and those to come */
	}) requests;
	struct map coverages; /* by tid */
	struct buffer samples;
	uint64_t dropped;

	/* The rest belongs to the thread that drains. */
	pthread_t thread;
	_Atomic pid_t thread_id;
	bool is_running;
	uint32_t suited,
		enabled; /* like `events`: all that can have timers, and those not paused */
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
/* Its stack, its chain of frame pointers, and the frames of `instance`, which may be NULL. */
void stopped_read_memory(struct stopped *stopped, const struct arch *arch,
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
