/*
 * Waits for locks: the kernel's, from its contention tracepoints, or a program's futexes. Workers
 * name the stacks, and the calling thread pairs each start with its end.
 */
#pragma once

#include "analysis/events/time_sum.h"
#include "format/tracepoint/payload.h"
#include "replay/replay.h"

/* What makes a row. */
enum locks_key {
	LOCKS_BY_CALLER,
	LOCKS_BY_THREAD,
	LOCKS_BY_CGROUP,
	LOCKS_BY_ADDRESS,
	LOCKS_BY_NAME, /* or by address, for a lock without one */
	LOCKS_BY_STACK, /* and by process and address */
};

/* Its texts are printable, and last as long as `struct locks`. */
struct locks_row {
	struct time_sum waits;
	uint64_t acquired;
	/* These are of its first wait. */
	uint64_t address;
	uint32_t pid, tid;
	const char *type, *comm, *symbol, *caller, *cgroup;
	const char *stack; /* a line for each frame */
};

/* Start with the fields of the first group set. */
struct locks {
	bool of_futexes;
	enum locks_key key;
	bool prefers_lockdep; /* whose tracepoints tell of every acquisition, and name each lock */
	size_t stack_depth;
	uint64_t stack_skip; /* frames that are never the caller */
	/* Filters, which may be NULL: three lists with commas, and a part of a function's name. */
	const char *types, *locks, *cgroups, *function;

	VECTOR(struct locks_row) rows;
	uint64_t unfinished; /* waits whose end was not recorded */
	/* Of all the threads and locks that were seen, by tid and by address. */
	struct map comms, symbols;

	struct payloads payloads;
	bool is_lockdep;
	struct map cgroup_paths; /* by id */
	struct map waits; /* by thread and lock */
	struct strings texts, keys;
};

/* Free it even if this fails. */
MUST_USE struct error *locks_open(struct locks *locks, const struct header *header);
void locks_free(struct locks *locks);
struct sink locks_sink(struct locks *locks);
/* Fails for a list of types that holds an unknown one. */
MUST_USE struct error *locks_check_types(const char *types);
