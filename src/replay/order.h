/* Merges the runs of a source into one sequence, by time. */
#pragma once

#include "format/run.h"

/* Start with only `source` set. */
struct order {
	struct run_source source;
	struct run_delivery delivery;
	/*
	 * The runs play a tournament, in which node N holds the winner of 2N and 2N + 1. Unlike in
	 * a heap, the path of a change is known beforehand, so no step waits for the one before it.
	 */
	struct player {
		uint64_t time; /* of the run's next record */
		size_t seat; /* in `runs`, or NO_SEAT */
	} * nodes;
	struct run *runs; /* by seat; the first plays at node `seat_count` */
	size_t seat_count, run_count; /* the former is a power of 2 */
	VECTOR(size_t) free_seats;
	/* While the winner's time is below this, it stays the winner, and only node 1 is kept up.
	 */
	uint64_t lead_end;
	struct storage *spent; /* holds the last record, after its run has ended */
	uint64_t time; /* the latest so far */
	uint64_t late; /* records that came after a later one had been passed on */
};

struct ordered {
	struct record record;
	uint64_t time, position;
	struct storage *storage; /* borrowed until the next call */
};

/* False if no record is ready: call order_refill(), unless order_is_done(). */
bool order_next(struct order *order, struct ordered *next);
MUST_USE struct error *order_refill(struct order *order);
void order_free(struct order *order);

static inline bool order_is_done(const struct order *order)
{
	return order->delivery.horizon == HORIZON_END && !order->run_count;
}
