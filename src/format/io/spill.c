#include "format/io/spill.h"

#include <fcntl.h>

#include "base/containers/heap.h"
#include "base/os/file.h"

#define SCRATCH_NAME "a temporary file"

struct parked {
	struct run key; /* its earliest time and its place in the stream; it has no records */
	const struct stream *stream;
	uint64_t offset, size, first_time;
	bool in_scratch, is_one_run;
};

/* There can be a million, so the heap has only what nearly always decides. */
struct ticket {
	uint64_t time;
	struct parked *parked;
};

static bool ticket_before(const struct ticket *a, const struct ticket *b)
{
	return UNLIKELY(a->time == b->time) ? run_before(&a->parked->key, &b->parked->key) :
					      a->time < b->time;
}

/* Whether the runs lie one after another in the stream's file. */
static bool runs_are_on_disk(const struct stream *stream, const struct run_delivery *delivery)
{
	uint64_t next = delivery->runs.items[0].position;

	if (stream->is_pipe || stream->is_swapped || stream->compressed_count)
		return false;
	vector_each(run, &delivery->runs) {
		if (run->position != next)
			return false;
		next += run->records.left;
	}
	return true;
}

static struct error *scratch_add(struct parking *parking, const struct run_delivery *delivery)
{
	AUTO_BUFFER struct buffer records = { 0 };

	if (!parking->has_scratch)
		TRY(file_open_scratch(&parking->scratch));
	parking->has_scratch = true;
	vector_each(run, &delivery->runs)
		buffer_add(&records, run->records.at, run->records.left);
	parking->scratch_size += records.length;
	return error_advise(
		file_write(parking->scratch, SCRATCH_NAME, records.data, records.length),
		"set TMPDIR to a folder with room for the whole recording");
}

struct error *parking_add(struct parking *parking, const struct stream *stream,
			  struct run_delivery *delivery)
{
	if (!delivery->runs.count)
		return NULL;
	const struct run *first = delivery->runs.items;
	struct parked parked = {
		.key = { .time = first->time,
			 .stream = first->stream,
			 .position = first->position },
		.stream = stream,
		.offset = parking->scratch_size,
		.first_time = first->time,
		.in_scratch = !runs_are_on_disk(stream, delivery),
		.is_one_run = delivery->runs.count == 1,
	};

	if (parked.in_scratch)
		TRY(scratch_add(parking, delivery));
	else
		parked.offset = first->position;
	vector_each(run, &delivery->runs) {
		parked.key.time = MIN_OF(parked.key.time, run->time);
		parked.size += run->records.left;
		storage_drop(run->storage);
	}
	delivery->runs.count = 0;
	parked.key.time = MIN_OF(parked.key.time, HORIZON_END - 1);
	struct parked *kept = NEW(struct parked);

	*kept = parked;
	heap_push(&parking->heap, ticket_before, (struct ticket){ parked.key.time, kept });
	return NULL;
}

uint64_t parking_horizon(const struct parking *parking)
{
	return parking->heap.count ? parking->heap.items[0].time : HORIZON_END;
}

void parking_limit(const struct parking *parking, struct run_delivery *delivery)
{
	delivery->is_limited = parking->heap.count;
	if (delivery->is_limited)
		delivery->limit = parking->heap.items[0].parked->key;
}

struct error *parking_take(struct parking *parking, size_t *resident, struct run_delivery *delivery)
{
	AUTO_FREE struct parked *kept = parking->heap.items[0].parked;
	struct parked parked = *kept;
	struct framer framer = { parked.stream->header, parked.key.stream, parked.first_time };
	struct block *block = block_new(parked.size, resident);
	struct cursor records = cursor_of(block->bytes, parked.size);
	struct error *error = file_read_at(parked.in_scratch ? parking->scratch : parked.stream->fd,
					   parked.in_scratch ? SCRATCH_NAME : parked.stream->name,
					   parked.offset, block->bytes, parked.size);

	heap_pop(&parking->heap, ticket_before);
	if (!error && parked.is_one_run)
		vector_push(&delivery->runs,
			    (struct run){ records, parked.first_time, parked.key.stream,
					  parked.key.position, storage_hold(&block->storage) });
	else if (!error)
		framer_add_all(&framer, records, &block->storage, parked.key.position, delivery);
	storage_drop(&block->storage);
	/* A pipe can run for days, so give the disk back. */
	if (parked.in_scratch)
		fallocate(parking->scratch, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  (off_t)parked.offset, (off_t)parked.size);
	return error;
}

void parking_free(struct parking *parking)
{
	vector_each(ticket, &parking->heap)
		free(ticket->parked);
	vector_free(&parking->heap);
	if (parking->has_scratch)
		file_close(&parking->scratch);
}
