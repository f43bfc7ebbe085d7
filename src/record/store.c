#include "record/store.h"

#include "base/clock.h"

#define FLUSH_INTERVAL (150 * NS_PER_MS)

/* The kernel does not count what throttling costs, but an event's rate and the pause tell. */
static void throttle_count(struct store *store, const struct event *event,
			   const struct record *record)
{
	struct cursor in = record_body(record);
	uint64_t time = cursor_u64(&in);
	struct timespec tick = { 0 };

	cursor_u64(&in); /* the id */
	uint64_t stream = cursor_u64(&in);
	const struct map_entry *since = map_find(&store->throttled_since, stream);

	if (record->type == PERF_RECORD_THROTTLE) {
		store->throttles++;
		map_insert(&store->throttled_since, stream)->number = time;
		return;
	}
	if (!since || !event)
		return;
	/* The next tick ends a pause, so a longer one is time that the task spent off its CPU. */
	clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
	uint64_t pause = MIN_OF(time - since->number, (uint64_t)tick.tv_nsec);
	const struct event_attr *attr = &event->attr;

	if (attr->freq)
		store->throttled_samples += pause * attr->sample_freq / NS_PER_SECOND;
	else if (attr_is_clock(attr))
		store->throttled_samples += pause / MAX_OF(attr->sample_period, 1);
	map_remove(&store->throttled_since, stream);
}

static void record_count(struct store *store, const struct record *record)
{
	if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES)
		store->lost += record_lost_count(record);
	if (record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE)
		throttle_count(store, header_event_of(store->header, record), record);
	if (record->type == RECORD_AUXTRACE)
		store->trace_size += record->size;
	if (record->type != PERF_RECORD_SAMPLE)
		return;
	const struct event *event = header_event_of(store->header, record);
	uint64_t time = event ? event_record_time(event, record) : store->last_time;

	store->first_time = store->samples++ ? MIN_OF(store->first_time, time) : time;
	store->last_time = MAX_OF(store->last_time, time);
}

static struct error *records_write(struct store *store, struct cursor in)
{
	struct record record;

	while (in.left && !store->is_full) {
		/* Compression may leave room for more than this, so look again afterwards. */
		uint64_t room = store->size_limit ?
					store->size_limit - MIN_OF(store->size, store->size_limit) :
					UINT64_MAX;
		const uint8_t *start = in.at;

		do {
			if (!record_next(&in, &record))
				break;
			record_count(store, &record);
		} while ((uint64_t)(in.at - start) < room);
		TRY(writer_add(store->writer, start, (size_t)(in.at - start)));
		if (store->namer)
			namer_add(store->namer, cursor_of(start, (size_t)(in.at - start)));
		store->has_open_round = true;
		store->has_samples = store->samples || store->trace_size;
		store->size = writer_size(store->writer);
		store->is_full = store->size_limit && store->size >= store->size_limit;
	}
	return NULL;
}

/* The others describe tasks, and may be needed however old they are. */
static bool record_expires(uint32_t type)
{
	return type == PERF_RECORD_SAMPLE || type == PERF_RECORD_LOST ||
	       type == PERF_RECORD_LOST_SAMPLES || type == PERF_RECORD_THROTTLE ||
	       type == PERF_RECORD_UNTHROTTLE || type == PERF_RECORD_SWITCH ||
	       type == PERF_RECORD_SWITCH_CPU_WIDE;
}

struct error *store_add(struct store *store, struct text records)
{
	struct cursor in = cursor_of(records.data, records.length);

	if (!store->window)
		return records_write(store, in);
	for (struct record record; record_next(&in, &record);) {
		if (!record_expires(record.type)) {
			TRY(records_write(store, cursor_of(record.bytes, record.size)));
			continue;
		}
		if (store->newer.length >= store->window) {
			struct buffer expired = store->older;

			store->older = store->newer;
			store->newer = expired;
			store->newer.length = 0;
		}
		buffer_add(&store->newer, record.bytes, record.size);
	}
	return NULL;
}

struct error *store_end_round(struct store *store)
{
	uint64_t now = clock_now(CLOCK_MONOTONIC);

	/* The window comes late, which a round would promise that nothing does. */
	if (store->has_open_round && !store->window)
		TRY(writer_end_round(store->writer));
	store->has_open_round = false;
	if (store->namer)
		TRY(namer_end_round(store->namer));
	if (now < store->next_flush && !store->is_unbuffered)
		return NULL;
	store->next_flush = now + FLUSH_INTERVAL;
	return writer_flush(store->writer);
}

struct error *store_finish(struct store *store)
{
	struct cursor older = cursor_of(store->older.data, store->older.length);
	struct record expired;

	while (older.left + store->newer.length > store->window && record_next(&older, &expired))
		continue;
	TRY(records_write(store, older));
	TRY(records_write(store, cursor_of(store->newer.data, store->newer.length)));
	return writer_flush(store->writer);
}

void store_free(struct store *store)
{
	map_free(&store->throttled_since);
	buffer_free(&store->older);
	buffer_free(&store->newer);
}
