/*
 * Waits for locks: the kernel's, from its contention tracepoints, or a program's futexes. Workers
 * name the stacks, and the calling thread pairs each start with its end.
 */
#pragma once

#include "format/tracepoint/payload.h"
#include "replay/replay.h"

/* What makes a row. */
enum locks_key {
	LOCKS_BY_CALLER,
	LOCKS_BY_THREAD,
	LOCKS_BY_ADDRESS,
	LOCKS_BY_STACK, /* and by process and address */
};

/* Its texts are printable, and last as long as `struct locks`. */
struct locks_row {
	uint64_t count, total, longest, shortest;
	/* These are of its first wait. */
	uint64_t address;
	uint32_t pid, tid;
	const char *type, *comm, *symbol, *caller;
	const char *stack; /* a line for each frame */
};

/* Start with the first six fields set. */
struct locks {
	bool of_futexes;
	enum locks_key key;
	size_t stack_depth;
	/* Filters, which may be NULL: types and locks between commas, and a part of a function's
	 * name. */
	const char *types, *locks, *function;

	VECTOR(struct locks_row) rows;
	uint64_t unfinished; /* waits whose end was not recorded */

	struct payloads payloads;
	struct map waits; /* by thread and lock */
	struct strings texts, keys;
};

/* Free it even if this fails. */
MUST_USE struct error *locks_open(struct locks *locks, const struct header *header);
void locks_free(struct locks *locks);
struct sink locks_sink(struct locks *locks);
/* Fails for a list of types that holds an unknown one. */
MUST_USE struct error *locks_check_types(const char *types);
