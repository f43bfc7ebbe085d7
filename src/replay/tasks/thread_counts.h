/* What each thread's counters read when it ended, from the READ records of `record -s`. */
#pragma once

#include "format/sample.h"

/* Zeroed, it is empty. */
struct thread_counts {
	/* In the order in which the recording first mentions them. */
	VECTOR(struct thread_count {
		uint32_t pid, tid;
		const struct event *event;
		uint64_t value;
	}) all;
	struct map numbers; /* by event and thread, plus 1 */
};

/* `event` wrote the record. False if that is malformed. */
bool thread_counts_add(struct thread_counts *counts, const struct header *header,
		       const struct event *event, const struct record *record);
void thread_counts_free(struct thread_counts *counts);
