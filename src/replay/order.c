#include "replay/order.h"

#include "format/io/framer.h"

#define NO_SEAT SIZE_MAX
#define NOBODY ((struct player){ UINT64_MAX, NO_SEAT })

static inline struct player winner_of(const struct order *order, struct player a, struct player b)
{
	if (UNLIKELY(a.time == b.time))
		return b.seat == NO_SEAT ||
				       (a.seat != NO_SEAT &&
					run_before(&order->runs[a.seat], &order->runs[b.seat])) ?
			       a :
			       b;
	/* Without a branch: streams take their turns at random. */
	size_t if_a = -(size_t)(a.time < b.time);

	return (struct player){ MIN_OF(a.time, b.time), b.seat ^ ((a.seat ^ b.seat) & if_a) };
}

static inline void seat_set(struct order *order, size_t seat, struct player player)
{
	struct player *nodes = order->nodes;

	for (size_t node = order->seat_count + seat; node > 1; node /= 2) {
		nodes[node] = player;
		player = winner_of(order, player, nodes[node ^ 1]);
	}
	nodes[1] = player;
	order->lead_end = 0;
}

/* Gives the winner its new time. One that wins again is likely to go on doing so. */
static inline void winner_advance(struct order *order, struct player winner)
{
	if (winner.time < order->lead_end) {
		order->nodes[1].time = winner.time;
		return;
	}
	seat_set(order, winner.seat, winner);
	if (order->nodes[1].seat != winner.seat)
		return;
	uint64_t second = UINT64_MAX;

	for (size_t node = order->seat_count + winner.seat; node > 1; node /= 2)
		second = MIN_OF(second, order->nodes[node ^ 1].time);
	order->lead_end = second;
}

static void run_seat(struct order *order, struct run run)
{
	size_t seat = order->free_seats.items[--order->free_seats.count];

	order->runs[seat] = run;
	seat_set(order, seat, (struct player){ run.time, seat });
}

/* Makes a tournament for `wanted` runs, unless there is one that is not much too large. */
static void seats_fit(struct order *order, size_t wanted)
{
	if (wanted <= order->seat_count && order->seat_count <= 8 * wanted + 8)
		return;
	size_t old_count = order->seat_count;
	AUTO_FREE struct player *old_nodes = order->nodes;
	AUTO_FREE struct run *old_runs = order->runs;

	for (order->seat_count = 1; order->seat_count < wanted;)
		order->seat_count *= 2;
	order->nodes = memory_resize(NULL, 2 * order->seat_count, sizeof(*order->nodes));
	order->runs = memory_resize(NULL, order->seat_count, sizeof(*order->runs));
	order->free_seats.count = 0;
	for (size_t seat = order->seat_count; seat--;) {
		order->nodes[seat] = order->nodes[order->seat_count + seat] = NOBODY;
		vector_push(&order->free_seats, seat);
	}
	for (size_t seat = 0; seat < old_count; seat++)
		if (old_nodes[old_count + seat].seat != NO_SEAT)
			run_seat(order, old_runs[seat]);
}

static void spent_drop(struct order *order)
{
	storage_drop(order->spent);
	order->spent = NULL;
}

bool order_next_slowly(struct order *order, struct ordered *next)
{
	struct record following;

	spent_drop(order);
	if (!order_run_count(order) || order->nodes[1].time > order->delivery.horizon)
		return false;
	size_t seat = order->nodes[1].seat;
	struct run *run = &order->runs[seat];

	if (UNLIKELY(order->delivery.is_limited) && run_before(&order->delivery.limit, run))
		return false;
	next->time = run->time;
	next->position = run->position;
	next->storage = run->storage;
	/* This fails only if the file changed after it was framed. */
	bool found = record_next(&run->records, &next->record);
	struct cursor rest = run->records;

	/* The next header is about to be read, so fetch one that probably follows it. */
	size_t ahead = (next->record.size < SMALL_RECORD ? SMALL_LOOKAHEAD : 2) *
		       (size_t)next->record.size;

	if (found && rest.left > ahead + CACHE_LINE) {
		prefetch(rest.at + ahead);
		prefetch(rest.at + ahead + CACHE_LINE);
	}

	if (found && record_next(&rest, &following)) {
		prefetch(rest.at);
		prefetch(rest.at + CACHE_LINE);
		run->time = record_order_time(order->source.header, &following, run->time);
		run->position += next->record.size;
		winner_advance(order, (struct player){ run->time, seat });
	} else {
		order->spent = run->storage;
		vector_push(&order->free_seats, seat);
		seat_set(order, seat, NOBODY);
	}
	if (found && next->record.type <= RECORD_CALLCHAIN_DEFERRED)
		order_note_time(order, next->time);
	return found;
}

struct error *order_refill(struct order *order)
{
	struct error *error = order->source.deliver(order->source.context, &order->delivery);

	if (order->lead_end)
		seat_set(order, order->nodes[1].seat, order->nodes[1]);
	seats_fit(order, order_run_count(order) + order->delivery.runs.count);
	vector_each(run, &order->delivery.runs)
		run_seat(order, *run);
	order->delivery.runs.count = 0;
	return error;
}

void order_free(struct order *order)
{
	spent_drop(order);
	for (size_t seat = 0; seat < order->seat_count; seat++)
		if (order->nodes[order->seat_count + seat].seat != NO_SEAT)
			storage_drop(order->runs[seat].storage);
	free(order->nodes);
	free(order->runs);
	vector_free(&order->free_seats);
	vector_free(&order->delivery.runs);
}
