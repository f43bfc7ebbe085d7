/* What each CPU and each thread did when: from the scheduler, power states or system calls. */
#pragma once

#include "analysis/events/schedule.h"

enum span_kind {
	/* Of a thread. It runs on the CPU `value`. */
	SPAN_RUNNING,
	SPAN_WAITING, /* for a CPU */
	SPAN_BLOCKED,
	/* Of a CPU. `value` is the idle state, or the frequency in kHz. */
	SPAN_IDLE,
	SPAN_FREQUENCY,
	/* A thread's system calls. `value` is the descriptor, or -1. */
	SPAN_READ,
	SPAN_WRITE,
	SPAN_RECEIVE,
	SPAN_SEND,
	SPAN_SYNC,
	SPAN_POLL,
	SPAN_KIND_COUNT
};

struct span {
	enum span_kind kind;
	uint32_t value;
	uint64_t start, end;
	const char *name; /* of a thread */
	const char *stack; /* where it left its CPU; may be empty */
	uint64_t bytes;
	uint32_t error, calls; /* of system calls, which may be several that were merged */
};

/* A thread or a CPU. */
struct lane {
	uint32_t id, pid; /* `id` is the tid, or the CPU's number */
	const char *name; /* a thread's latest */
	VECTOR(struct span) spans;
	uint64_t work; /* its time on a CPU, or with system calls its bytes */
	struct span open[2]; /* with a `start`: a call; or a CPU's idle state and its frequency */
	double top; /* for a view: where it is drawn, or 0 if it is not */
};

/* Start with the first two fields set. */
struct timechart {
	bool skips_eagain;
	uint64_t merge_distance; /* like calls that are no further apart become one span */

	bool has_calls, has_switches; /* with calls, nothing else is followed */
	uint64_t first_time, last_time;
	VECTOR(struct lane *) threads, cpus; /* the latter by number */
	VECTOR(struct waking {
		uint64_t time;
		uint32_t cpu;
		const struct lane *waker, *woken; /* the first is NULL for an idle CPU */
	}) wakings;

	struct schedule schedule;
	struct sink schedule_sink;
	struct filter everything;
	struct payloads power;
	VECTOR(struct call_event {
		enum span_kind kind; /* SPAN_RUNNING for another event */
		bool is_exit;
		const struct tracing_field *field; /* the descriptor or the result; may be NULL */
	}) call_events;
	struct map lanes; /* by struct thread, or for calls by tid */
	struct strings texts;
} DESIGNATED;

/* Free it even if this fails. It must not move. */
MUST_USE struct error *timechart_open(struct timechart *chart, const struct header *header);
void timechart_free(struct timechart *chart);
struct sink timechart_sink(struct timechart *chart);
/* After the replay: ends what still goes on. */
MUST_USE struct error *timechart_finish(struct timechart *chart);

/* The system calls of each kind of span, between spaces. NULL for the other kinds. */
extern const char *const span_calls[SPAN_KIND_COUNT];
