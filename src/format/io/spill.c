#include "format/io/spill.h"

#include <fcntl.h>

#include "base/containers/heap.h"
#include "base/os/file.h"

#define SCRATCH_NAME "a temporary file"

struct spilled {
	struct run key; /* its earliest time and its place in the stream; it has no records */
	const struct stream *stream;
	uint64_t offset, size, first_time;
	bool in_scratch, is_one_run;
};

/* There can be a million, so the heap has only what nearly always decides. */
struct ticket {
	uint64_t time;
	struct spilled *spilled;
};

static bool ticket_before(const struct ticket *a, const struct ticket *b)
{
	return UNLIKELY(a->time == b->time) ? run_before(&a->spilled->key, &b->spilled->key) :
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

static struct error *scratch_add(struct spill *spill, const struct run_delivery *delivery)
{
	AUTO_BUFFER struct buffer records = { 0 };

	if (!spill->has_scratch)
		TRY(file_open_scratch(&spill->scratch));
	spill->has_scratch = true;
	vector_each(run, &delivery->runs)
		buffer_add(&records, run->records.at, run->records.left);
	spill->scratch_size += records.length;
	return error_advise(file_write(spill->scratch, SCRATCH_NAME, records.data, records.length),
			    "set TMPDIR to a folder with room for the whole recording");
}

struct error *spill_add(struct spill *spill, const struct stream *stream,
			struct run_delivery *delivery)
{
	if (!delivery->runs.count)
		return NULL;
	const struct run *first = delivery->runs.items;
	struct spilled spilled = {
		.key = { .time = first->time,
			 .stream = first->stream,
			 .position = first->position },
		.stream = stream,
		.offset = spill->scratch_size,
		.first_time = first->time,
		.in_scratch = !runs_are_on_disk(stream, delivery),
		.is_one_run = delivery->runs.count == 1,
	};

	if (spilled.in_scratch)
		TRY(scratch_add(spill, delivery));
	else
		spilled.offset = first->position;
	vector_each(run, &delivery->runs) {
		spilled.key.time = MIN_OF(spilled.key.time, run->time);
		spilled.size += run->records.left;
		storage_drop(run->storage);
	}
	delivery->runs.count = 0;
	spilled.key.time = MIN_OF(spilled.key.time, HORIZON_END - 1);
	struct spilled *kept = NEW(struct spilled);

	*kept = spilled;
	heap_push(&spill->heap, ticket_before, (struct ticket){ spilled.key.time, kept });
	return NULL;
}

uint64_t spill_horizon(const struct spill *spill)
{
	return spill->heap.count ? spill->heap.items[0].time : HORIZON_END;
}

void spill_limit(const struct spill *spill, struct run_delivery *delivery)
{
	delivery->is_limited = spill->heap.count;
	if (delivery->is_limited)
		delivery->limit = spill->heap.items[0].spilled->key;
}

struct error *spill_take(struct spill *spill, size_t *resident, struct run_delivery *delivery)
{
	AUTO_FREE struct spilled *kept = spill->heap.items[0].spilled;
	struct spilled spilled = *kept;
	struct framer framer = { spilled.stream->header, spilled.key.stream, spilled.first_time };
	struct block *block = block_new(spilled.size, resident);
	struct cursor records = cursor_of(block->bytes, spilled.size);
	struct error *error = file_read_at(spilled.in_scratch ? spill->scratch : spilled.stream->fd,
					   spilled.in_scratch ? SCRATCH_NAME : spilled.stream->name,
					   spilled.offset, block->bytes, spilled.size);

	heap_pop(&spill->heap, ticket_before);
	if (!error && spilled.is_one_run)
		vector_push(&delivery->runs,
			    (struct run){ records, spilled.first_time, spilled.key.stream,
					  spilled.key.position, storage_hold(&block->storage) });
	else if (!error)
		framer_add_all(&framer, records, &block->storage, spilled.key.position, delivery);
	storage_drop(&block->storage);
	/* A pipe can run for days, so give the disk back. */
	if (spilled.in_scratch)
		fallocate(spill->scratch, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  (off_t)spilled.offset, (off_t)spilled.size);
	return error;
}

void spill_free(struct spill *spill)
{
	vector_each(ticket, &spill->heap)
		free(ticket->spilled);
	vector_free(&spill->heap);
	if (spill->has_scratch)
		file_close(&spill->scratch);
}
