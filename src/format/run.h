/* How records travel from a file or from the kernel to the code that orders them. */
#pragma once

#include "format/header.h"

/* Memory that holds records. Only the thread that reads counts references. */
struct storage {
	size_t references;
	void (*release)(struct storage *storage);
};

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

/* Whole records that lie together, and whose times never fall. */
struct run {
	struct cursor records;
	uint64_t time; /* of the first; 0 stands for "as early as can be" */
	uint32_t stream;
	uint64_t position; /* in the stream, to break ties */
	struct storage *storage; /* one reference, which belongs to the run */
};

#define HORIZON_END UINT64_MAX

struct run_delivery {
	VECTOR(struct run) runs;
	/* No run that is yet to come is expected to be older. HORIZON_END when none will come. */
	uint64_t horizon;
	/* The next delivery may have to wait, so finish the work in hand first. */
	bool may_block;
};

struct run_source {
	/* Adds to `delivery->runs`, perhaps nothing, and sets the other fields. */
	struct error *(*deliver)(void *context, struct run_delivery *delivery);
	void *context;
	const struct header *header;
};
