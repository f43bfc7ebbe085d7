/*
 * Keeps records out of memory until their time comes. A recording without rounds, or with very
 * large ones, must be read far ahead before its oldest record is known. What is read ahead is
 * remembered only by its place on disk and its earliest time, and read again later.
 */
#pragma once

#include "format/io/stream.h"

/* How much to park at a time. Streams that overlap in time each keep this much in memory. */
#define PARKING_SIZE (24 * KIB)

struct parking {
	VECTOR(struct ticket) heap;
	/* For records that are not on disk as they are: from a pipe, compressed or swapped. */
	int scratch;
	bool has_scratch;
	uint64_t scratch_size;
};

/* Takes all the runs of `delivery`, which came from `stream`. */
MUST_USE struct error *parking_add(struct parking *parking, const struct stream *stream,
				   struct run_delivery *delivery);
/* The earliest time among the parked records, or HORIZON_END. */
uint64_t parking_horizon(const struct parking *parking);
/* Sets the delivery's limit to the earliest parked runs. */
void parking_limit(const struct parking *parking, struct run_delivery *delivery);
/* Delivers the earliest parked runs. */
MUST_USE struct error *parking_take(struct parking *parking, size_t *resident,
				    struct run_delivery *delivery);
void parking_free(struct parking *parking);
