/*
 * Keeps records out of memory until their time comes. A recording without rounds, or with very
 * large ones, must be read far ahead before its oldest record is known. What is read ahead is
 * remembered only by its place on disk and its earliest time, and read again later.
 */
#pragma once

#include "format/io/stream.h"

/* How much to spill at a time. Streams that overlap in time each keep this much in memory. */
#define SPILL_SIZE (24 * KIB)

struct spill {
	VECTOR(struct ticket) heap;
	/* For records that are not on disk as they are: from a pipe, compressed or swapped. */
	int scratch;
	bool has_scratch;
	uint64_t scratch_size;
};

/* Takes all the runs of `delivery`, which came from `stream`. */
MUST_USE struct error *spill_add(struct spill *spill, const struct stream *stream,
				 struct run_delivery *delivery);
/* The earliest time among the spilled records, or HORIZON_END. */
uint64_t spill_horizon(const struct spill *spill);
/* Sets the delivery's limit to the earliest spilled runs. */
void spill_limit(const struct spill *spill, struct run_delivery *delivery);
/* Delivers the earliest spilled runs. */
MUST_USE struct error *spill_take(struct spill *spill, size_t *resident,
				  struct run_delivery *delivery);
void spill_free(struct spill *spill);
