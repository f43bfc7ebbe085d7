/* How records travel from a file or from the kernel to the code that orders them. */
#pragma once

#include "format/header.h"

/* Memory that holds records. Only the thread that reads counts references. */
struct storage {
	size_t references;
	void (*release)(struct storage *storage);
} DESIGNATED;

static inline struct storage *storage_hold(struct storage *storage)
{
	storage->references++;
	return storage;
}

static inline void storage_drop(struct storage *storage)
{
	if (storage && !--storage->references)
		storage->release(storage);
}

/* Storage on the heap. */
struct block {
	struct storage storage;
	size_t *total, capacity;
	uint8_t bytes[];
};

/* Has one reference. While it lives, its capacity counts in `*total`, unless that is NULL. */
struct block *block_new(size_t capacity, size_t *total);

/* Whole records that lie together, and whose times never fall. */
struct run {
	struct cursor records;
	uint64_t time; /* of the first; 0 stands for "as early as can be" */
	uint32_t stream;
	uint64_t position; /* in the stream, to break ties */
	struct storage *storage; /* one reference, which belongs to the run */
};

/* The order of records: by time, then by where they are stored. */
static inline bool run_before(const struct run *a, const struct run *b)
{
	if (a->time != b->time)
		return a->time < b->time;
	return a->stream != b->stream ? a->stream < b->stream : a->position < b->position;
}

#define HORIZON_END UINT64_MAX

struct run_delivery {
	VECTOR(struct run) runs;
	/* No run that is yet to come is expected to be older. HORIZON_END when none will come. */
	uint64_t horizon;
	/* If `is_limited`, the time and place of a run to come. Later records wait for it. */
	struct run limit;
	bool is_limited;
	/* The next delivery may have to wait, so finish the work in hand first. Leave it set. */
	bool may_block;
};

struct run_source {
	/* Adds to the empty `delivery->runs`, perhaps nothing, and sets the other fields. */
	struct error *(*deliver)(void *context, struct run_delivery *delivery);
	/* Fails if the records delivered so far can no longer be trusted. Optional. */
	struct error *(*verify)(void *context);
	void *context;
	const struct header *header;
} DESIGNATED;
