/* Merges the runs of a source into one sequence, by time. */
#pragma once

#include "format/run.h"

/* Start with only `source` set. */
struct order {
	struct run_source source;
	struct run_delivery delivery;
	VECTOR(struct run) heap;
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
	return order->delivery.horizon == HORIZON_END && !order->heap.count;
}
