/* Merges the runs of a source into one sequence, by time. */
#pragma once

#include "format/io/run.h"

#define SMALL_RECORD 256
#define SMALL_LOOKAHEAD 16 /* records */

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
	size_t seat_count; /* a power of 2 */
	VECTOR(size_t) free_seats;
	/* The winner stays so while its time is below this, and only node 1 is kept up. */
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

static inline size_t order_run_count(const struct order *order)
{
	return order->seat_count - order->free_seats.count;
}

bool order_next_slowly(struct order *order, struct ordered *next);

/* Notes the time of a record that the kernel wrote, and that is being passed on. */
static inline void order_note_time(struct order *order, uint64_t time)
{
	order->late += time && time < order->time;
	order->time = MAX_OF(order->time, time);
}

/* False if no record is ready: call order_refill(), unless order_is_done(). */
static ALWAYS_INLINE bool order_next(struct order *order, struct ordered *next)
{
	/* Mostly, a small sample is followed by another that also precedes all other runs. */
	if (!order->lead_end || order->nodes[1].time >= order->delivery.horizon)
		return order_next_slowly(order, next);
	struct run *run = &order->runs[order->nodes[1].seat];
	const uint8_t *at = run->records.at;
	size_t size = load_u16(at + 6), offset = order->source.header->time_offset;

	if (load_u32(at) != PERF_RECORD_SAMPLE || size < RECORD_HEADER_SIZE ||
	    size > SMALL_RECORD || !offset || run->records.left < size + offset + 8 ||
	    load_u32(at + size) != PERF_RECORD_SAMPLE || load_u16(at + size + 6) < offset + 8 ||
	    load_u64(at + size + offset) >= order->lead_end)
		return order_next_slowly(order, next);
	*next = (struct ordered){ { at, size, PERF_RECORD_SAMPLE, load_u16(at + 4) },
				  run->time,
				  run->position,
				  run->storage };
	order_note_time(order, run->time);
	prefetch(at + SMALL_LOOKAHEAD * size);
	prefetch(at + SMALL_LOOKAHEAD * size + CACHE_LINE);
	order->nodes[1].time = run->time = load_u64(at + size + offset);
	run->records.at += size;
	run->records.left -= size;
	run->position += size;
	return true;
}

MUST_USE struct error *order_refill(struct order *order);
void order_free(struct order *order);

static inline bool order_is_done(const struct order *order)
{
	return order->delivery.horizon == HORIZON_END && !order_run_count(order);
}
