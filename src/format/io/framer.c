#include "format/io/framer.h"

static void block_release(struct storage *storage)
{
	struct block *block = (struct block *)storage;

	if (block->total)
		*block->total -= block->capacity;
	free(block);
}

struct block *block_new(size_t capacity, size_t *total)
{
	struct block *block = memory_resize(NULL, 1, sizeof(*block) + capacity);

	*block = (struct block){ { .references = 1, .release = block_release }, total, capacity };
	if (total)
		*total += capacity;
	return block;
}

void framer_add_all(struct framer *framer, struct cursor records, struct storage *storage,
		    uint64_t position, struct run_delivery *delivery)
{
	for (struct record record; record_next(&records, &record); position += record.size)
		framer_add(framer, &record, storage, position, delivery);
}

void framer_end_round(struct framer *framer)
{
	/*
	 * All that is older than the last round's latest record has been seen by now. That record
	 * may claim a time in the far future, as off-CPU samples do, so this round must agree.
	 */
	uint64_t complete = framer->last_round.latest;

	if (framer->round.latest)
		complete = MIN_OF(complete, framer->round.earliest);
	framer->horizon = MAX_OF(framer->horizon, MIN_OF(complete, HORIZON_END - 1));
	if (framer->round.latest)
		framer->last_round = framer->round;
	framer->round = (struct round){ 0 };
}
