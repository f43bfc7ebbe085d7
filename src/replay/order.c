#include "replay/order.h"

#include "base/heap.h"
#include "format/framer.h"

#define SMALL_RECORD 256

static void spent_drop(struct order *order)
{
	storage_drop(order->spent);
	order->spent = NULL;
}

bool order_next(struct order *order, struct ordered *next)
{
	struct run *run = order->heap.items;
	struct record following;

	spent_drop(order);
	if (!order->heap.count || run->time > order->delivery.horizon)
		return false;
	next->time = run->time;
	next->position = run->position;
	next->storage = run->storage;
	/* This fails only if the file changed after it was framed. */
	bool found = record_next(&run->records, &next->record);
	struct cursor rest = run->records;

	/* The next header is about to be read, so fetch one that probably follows it. */
	size_t ahead = (next->record.size < SMALL_RECORD ? 16 : 2) * (size_t)next->record.size;

	if (found && rest.left > ahead + CACHE_LINE) {
		__builtin_prefetch(rest.at + ahead);
		__builtin_prefetch(rest.at + ahead + CACHE_LINE);
	}

	if (found && record_next(&rest, &following)) {
		__builtin_prefetch(rest.at);
		__builtin_prefetch(rest.at + CACHE_LINE);
		run->time = record_order_time(order->source.header, &following, run->time);
		run->position += next->record.size;
		if ((order->heap.count > 1 && run_before(&run[1], run)) ||
		    (order->heap.count > 2 && run_before(&run[2], run)))
			heap_settle(&order->heap, run_before);
	} else {
		order->spent = run->storage;
		heap_pop(&order->heap, run_before);
	}
	if (found && next->time && next->record.type <= RECORD_CALLCHAIN_DEFERRED) {
		order->late += next->time < order->time;
		order->time = MAX_OF(order->time, next->time);
	}
	return found;
}

struct error *order_refill(struct order *order)
{
	struct error *error = order->source.deliver(order->source.context, &order->delivery);

	vector_each(run, &order->delivery.runs)
		heap_push(&order->heap, run_before, *run);
	order->delivery.runs.count = 0;
	return error;
}

void order_free(struct order *order)
{
	spent_drop(order);
	vector_each(run, &order->heap)
		storage_drop(run->storage);
	vector_free(&order->heap);
	vector_free(&order->delivery.runs);
}
