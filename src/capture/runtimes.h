/*
 * Reads, at each sample, what a language's runtime keeps outside the thread's stack. A BPF program
 * on the sampling events sends readings (format/reading.h), and the drain stows each in its sample.
 *
 * The kernel gives an event with such a program no sample while a CPU runs a BPF program of a
 * kprobe or a tracepoint, or reads or changes a BPF map for a system call. So the program is
 * attached only once a binary that needs it is seen, and not to whole CPUs, unless the user
 * insists. A thread has it only if perch opened that thread's events, or if it starts afterwards.
 */
#pragma once

#include <stdatomic.h>

#include "base/containers/hash.h"
#include "capture/bpf/bpf.h"
#include "format/sample.h"

struct capture;

enum runtimes_mode {
	RUNTIMES_WHERE_SEEN,
	RUNTIMES_ALWAYS,
	RUNTIMES_NEVER,
};

/* Zeroed, it reads nothing. */
struct runtimes {
	/* For any thread, also once it is closed: why a sample may have no reading, and the remedy.
	 */
	const char *_Atomic advice;

	bool is_attached;
	bool is_watching; /* for a binary that needs the program */
	struct map files; /* those that it has looked at */
	struct bpf_set bpf;
	VECTOR(struct pending_reading) pending;
	struct buffer taken;
};

/* Call it once the events are open, and before a command is released. */
void runtimes_open(struct capture *capture);
/* Takes note of a mapping of user space. `time` is 0 for one that was there before. */
void runtimes_take_mapping(struct capture *capture, const struct mapping_record *mapping,
			   uint64_t time);
/* A reading is sent before its sample, so call this after each ring_refresh(). */
void runtimes_receive(struct runtimes *runtimes);
/* The sample's reading, which lasts until the next call, or no words. */
struct words runtimes_take_sample(struct runtimes *runtimes, const struct event *event,
				  const struct sample *sample);
/* Forgets the readings whose samples were lost. */
void runtimes_end_drain(struct runtimes *runtimes);
void runtimes_close(struct runtimes *runtimes);
