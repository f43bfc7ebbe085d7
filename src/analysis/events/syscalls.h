/*
 * Joins the entries and returns of system calls, from perch's BPF program or from tracepoints. It
 * needs all records in time order, so the replay must have one worker.
 */
#pragma once

#include "format/tracepoint/signatures.h"
#include "replay/replay.h"

/* A call, or any other event of a thread. */
struct call {
	const struct signature *signature;
	const char *comm; /* or NULL */
	uint32_t pid, tid, cpu;
	/* A call may have begun before the tracing, and may never return. */
	bool has_entry, has_return;
	uint64_t start, end; /* without a return, `end` is when the waiting for one ended */
	uint64_t arguments[CALL_ARGUMENT_LIMIT];
	int64_t result;
	struct buffer details; /* each is a struct call_detail and its bytes */
	VECTOR(struct stack_entry) stack;
};

/* The errno value with which it failed, or 0. */
static inline int call_error(const struct call *call)
{
	return call->has_return && call->result < 0 && call->result >= -4095 ? (int)-call->result :
									       0;
}

struct calls_options {
	struct signatures *signatures;
	const struct header *header;
	const struct tracing *tracing;
	size_t first_event; /* those before it are not about calls, whatever their names */
	/* Gets each chosen call once. */
	void (*take)(void *context, const struct call *call);
	void *context;
} DESIGNATED;

/* All that the options point to is borrowed. */
struct calls *calls_new(const struct calls_options *options);
void calls_free(struct calls *calls);

bool calls_use_event(const struct calls *calls, const struct event *event);
/* Only for an event that it uses. */
void calls_add_sample(struct calls *calls, struct worker *worker,
		      const struct sample_context *context, const struct sample *sample);
void calls_add_record(struct calls *calls, const struct sample_context *context, uint64_t time);
/* Passes on the calls that have not returned. */
void calls_abandon(struct calls *calls, uint64_t time);

/* Fills in the thread, the times and the stack, as those of a sample. */
void call_place(struct call *call, struct worker *worker, const struct sample_context *context,
		const struct sample *sample);
/* False if nothing was fetched for the argument. */
bool call_detail(const struct call *call, size_t argument, struct text *bytes, bool *is_cut);
