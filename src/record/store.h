/* Puts a recorder's records in a writer: counts them, and keeps to its limits. For one thread. */
#pragma once

#include <stdatomic.h>

#include "record/names.h"

/* Start with only the first six fields set. */
struct store {
	struct writer *writer;
	const struct header *header;
	uint64_t size_limit; /* of the file; 0 for none */
	size_t window; /* if set, only this many bytes of the latest samples are written, at the end
			*/
	bool is_unbuffered;
	struct namer *namer; /* borrowed; or NULL */

	/* For other threads too. */
	_Atomic uint64_t size;
	atomic_bool is_full, has_samples;

	uint64_t samples, lost, throttles, throttled_samples, first_time, last_time;
	uint64_t trace_size;
	struct map throttled_since; /* by stream id */
	struct buffer older, newer; /* the window is the end of the two */
	uint64_t next_flush;
	bool has_open_round;
};

MUST_USE struct error *store_add(struct store *store, struct text records);
/* Ends a round, and a few times a second hands all to the kernel. */
MUST_USE struct error *store_end_round(struct store *store);
/* Writes the window, and flushes. */
MUST_USE struct error *store_finish(struct store *store);
void store_free(struct store *store);
