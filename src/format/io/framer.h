/* Groups a stream's records into runs, and works out from its rounds how far they are complete. */
#pragma once

#include "format/auxtrace.h"
#include "format/io/run.h"

/* Start with only the first two fields set. */
struct framer {
	const struct header *header;
	uint32_t stream;

	uint64_t time; /* of the last record */
	uint64_t horizon;
	struct round {
		uint64_t earliest, latest, size;
	} round, last_round;
};

/*
 * The time by which a record is ordered. One without a time of its own stays with the record before
 * it. Where only samples have times, nothing can be placed among them, so all stays as stored.
 */
static inline uint64_t record_order_time(const struct header *header, const struct record *record,
					 uint64_t previous)
{
	size_t offset = header->time_offset;

	if (LIKELY(record->type == PERF_RECORD_SAMPLE && offset && offset + 8 <= record->size))
		return load_u64(record->bytes + offset);
	if (UNLIKELY(record->type > RECORD_CALLCHAIN_DEFERRED))
		return record->type == RECORD_AUXTRACE_ERROR ?
			       trace_error_of(record).time ?: previous :
			       previous;
	const struct event *event = header_event_of(header, record);

	return LIKELY(event && event->trailer_time_offset) ? event_record_time(event, record) :
							     previous;
}

static inline void framer_add(struct framer *framer, const struct record *record,
			      struct storage *storage, uint64_t position,
			      struct run_delivery *delivery)
{
	uint64_t time = record_order_time(framer->header, record, framer->time);
	struct run *run = delivery->runs.count ? vector_last(&delivery->runs) : NULL;

	if (LIKELY(run && time >= framer->time && run->storage == storage &&
		   run->stream == framer->stream &&
		   run->records.at + run->records.left == record->bytes)) {
		run->records.left += record->size;
	} else {
		vector_push(&delivery->runs,
			    (struct run){ cursor_of(record->bytes, record->size), time,
					  framer->stream, position, storage_hold(storage) });
	}
	framer->time = time;
	framer->round.size += record->size;
	framer->round.latest = MAX_OF(framer->round.latest, time);
	/* Less 1, so that 0, which is no time, counts as the greatest. */
	if (time - 1 < framer->round.earliest - 1)
		framer->round.earliest = time;
}

/* Adds every whole record of `records`, which lie in `storage`, the first at `position`. */
void framer_add_all(struct framer *framer, struct cursor records, struct storage *storage,
		    uint64_t position, struct run_delivery *delivery);

/* Notes that every buffer of the kernel's has been emptied once more, and moves the horizon. */
void framer_end_round(struct framer *framer);
