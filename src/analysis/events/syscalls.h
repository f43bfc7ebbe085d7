/*
 * Joins the entries and returns of system calls, from perch's BPF program or from tracepoints. It
 * needs all records in time order, so the replay must have one worker.
 */
#pragma once

#include "format/tracepoint/signatures.h"
#include "replay/replay.h"

/* A call, or any other event of a thread. */
struct syscall {
	const struct signature *signature;
	const char *comm; /* or NULL */
	uint64_t cgroup; /* its id, if the samples have one */
	uint32_t pid, tid, cpu;
	/* A call may have begun before the tracing, and may never return. */
	bool has_entry, has_return;
	uint64_t start, end; /* without a return, `end` is when the waiting for one ended */
	uint64_t arguments[SYSCALL_ARGUMENT_LIMIT];
	int64_t result;
	struct buffer details; /* each is a struct syscall_detail and its bytes */
	VECTOR(struct stack_entry) stack;
};

/* The errno value with which it failed, or 0. */
static inline int call_error(const struct syscall *call)
{
	return call->has_return && call->result < 0 && call->result >= -4095 ? (int)-call->result :
									       0;
}

struct syscalls_options {
	struct signatures *signatures;
	const struct header *header;
	const struct tracing *tracing;
	size_t first_event; /* those before it are not about calls, whatever their names */
	/* Gets each chosen call once. */
	void (*take)(void *context, const struct syscall *call);
	void *context;
} DESIGNATED;

/* All that the options point to is borrowed. */
struct syscalls *syscalls_new(const struct syscalls_options *options);
void syscalls_free(struct syscalls *syscalls);

bool syscalls_use_event(const struct syscalls *syscalls, const struct event *event);
/* Only for an event that it uses. */
void syscalls_add_sample(struct syscalls *syscalls, struct worker *worker,
			 const struct sample_context *context, const struct sample *sample);
void syscalls_add_record(struct syscalls *syscalls, const struct sample_context *context,
			 uint64_t time);
/* Passes on the calls that have not returned. */
void syscalls_abandon(struct syscalls *syscalls, uint64_t time);

/* Fills in the thread, the times and the stack, as those of a sample. */
void syscall_place(struct syscall *call, struct worker *worker,
		   const struct sample_context *context, const struct sample *sample);
/* False if nothing was fetched for the argument. */
bool syscall_detail(const struct syscall *call, size_t argument, struct text *bytes, bool *is_cut);
