/*
 * Reads an interpreter's frames without BPF, by stopping each thread for its own samples.
 *
 * A traced thread has a *timer* for each sampled event: an event of its own, which counts only in
 * user mode and sends the thread a signal. A thread of perch's takes that signal with ptrace, and
 * makes a sample of what it finds. These samples replace those that the kernel takes of the thread
 * in user mode. docs/internals/stopping.md has the reasons.
 *
 * All of this is for the thread that drains. `tracer` may be NULL, and then does nothing.
 */
#pragma once

#include "format/sample.h"

/* In the header of such a sample, whose time lies within the stop. No clock's own are exact. */
#define MISC_OF_STOP (PERF_RECORD_MISC_USER | PERF_RECORD_MISC_EXACT_IP)

struct capture;
struct tracer;

enum process_origin {
	PROCESS_HAS_BPF, /* but some of its threads may lack the program */
	PROCESS_MAPPED,
	PROCESS_FORKED,
};

/* It starts no thread until there is something to trace. */
struct tracer *tracer_new(struct capture *capture);
/* Lets go of all threads. */
void tracer_free(struct tracer *tracer);

/* For each process that gains an interpreter. */
void tracer_add_process(struct tracer *tracer, uint32_t pid, enum process_origin origin);
/* Whether one of the kernel's samples must be left out, since the tracer's stand for its time. */
bool tracer_replaces(struct tracer *tracer, const struct event *event, const struct record *record);
/*
 * For each sample that is kept, to find the threads that need stopping. True if the sample should
 * have had frames, but was taken where its thread cannot be stopped.
 */
bool tracer_watch(struct tracer *tracer, const struct event *event, const struct sample *sample,
		  bool has_reading);
/*
 * Call it once in each drain, after the rings. Returns the samples that were made since the last
 * call, with their readings stowed. If Ctrl-Z was typed, this is where perch stops.
 */
struct text tracer_update(struct tracer *tracer);
