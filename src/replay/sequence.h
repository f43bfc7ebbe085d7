/* The step of the pipeline that needs records in order: it gives each its context. */
#pragma once

#include "replay/batch.h"
#include "replay/order.h"

struct sequence {
	const struct header *header;
	struct tasks *tasks;
	bool passes_records; /* those that are no samples */
	bool is_verbatim; /* samples are neither split by counter nor held back */
	bool has_surroundings;

	struct replay_totals totals;
	uint64_t lost_in_rings, lost_by_counters, lost_by_hardware;
	uint64_t malformed, orphans;
	bool has_hit_kernel;

	struct strings counters; /* each distinct id and thread */
	VECTOR(uint64_t) counter_values;
	struct map waiting; /* by thread: samples whose user call chain is yet to come */
	size_t waiting_count;
	struct map missing_code; /* the modules that an error of the trace has named */
	struct surroundings_tracker surroundings;
	struct thread_counts thread_counts;
};

static inline void totals_count_sample(struct replay_totals *totals, uint64_t time)
{
	totals->first_time = totals->samples++ ? MIN_OF(totals->first_time, time) : time;
	totals->last_time = MAX_OF(totals->last_time, time);
}

void sequence_add(struct sequence *sequence, const struct ordered *next, struct batch *batch);
/* Adds the samples that are still held back. */
void sequence_finish(struct sequence *sequence, struct batch *batch);
void sequence_free(struct sequence *sequence);
