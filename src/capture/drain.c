/* Takes the records out of a capture's rings, and accounts for those that are lost. */
#include <unistd.h>

#include "capture/capture.h"
#include "format/sample.h"

/* Past the limit, other records still have this much room: samples mean little without them. */
#define TRACKING_RESERVE (8 * MIB)

static void lost_encode(const struct capture *capture, uint64_t count, struct buffer *out)
{
	const struct event *first = capture->header.events.items[0];
	struct sample trailer = { .id = first->ids.count ? first->ids.items[0] : 0,
				  .time = capture->latest_time };

	if (!count)
		return;
	size_t start = record_begin(out, PERF_RECORD_LOST, 0);

	buffer_add_u64(out, trailer.id);
	buffer_add_u64(out, count);
	sample_encode_trailer(first, &trailer, out);
	record_end(out, start);
}

/* The kernel keeps room for the largest stack in every sample, and fills what there is. */
void sample_copy_trimmed(const struct event *event, const struct record *record, struct buffer *out)
{
	struct sample sample;
	size_t start = out->length;

	if (!sample_decode(event, record, &sample) || !sample.stack_room) {
		buffer_add(out, record->bytes, record->size);
		return;
	}
	const uint8_t *rest = sample.stack + sample.stack_room + (sample.stack_size ? 0 : 8);
	uint64_t room = align_up(sample.stack_size, 8);

	buffer_add(out, record->bytes, (size_t)(sample.stack - 8 - record->bytes));
	buffer_add_u64(out, room);
	buffer_add(out, sample.stack, room);
	buffer_add(out, rest, (size_t)(record->bytes + record->size - rest));
	record_end(out, start);
}

/* A later file of the same capture has to describe the processes again. */
static void process_follow(struct capture *capture, const struct record *record)
{
	struct task_record task;

	if (capture->target->is_system_wide || !task_record_decode(record, &task))
		return;
	/* An end may be drained before its start, from another ring, so the count may wrap. */
	struct map_entry *threads = map_insert(&capture->processes, task.pid);

	threads->number += record->type == PERF_RECORD_FORK ? 1 : UINT64_MAX;
	if (!threads->number)
		map_remove(&capture->processes, task.pid);
}

static void ring_drain(struct capture *capture, struct ring *ring, struct buffer *out, size_t limit)
{
	bool is_tracking = ring < capture->rings.items + capture->tracking_count;
	struct record record;

	ring_refresh(ring);
	while (ring_next(ring, &capture->scratch, &record)) {
		const struct event *event = header_event_of(&capture->header, &record);
		bool is_sample = record.type == PERF_RECORD_SAMPLE;
		size_t excess = out->length > limit ? out->length - limit : 0;

		if (event)
			capture->latest_time =
				MAX_OF(capture->latest_time, event_record_time(event, &record));
		if (record.type == PERF_RECORD_FORK || record.type == PERF_RECORD_EXIT)
			process_follow(capture, &record);
		if (record.type == PERF_RECORD_AUX && trace_is_truncated(&record))
			warnings_add(capture->options.warnings,
				     "the trace has gaps, since its ring was full; record with a "
				     "larger -m ,AUX_PAGES, or trace less with --filter");
		if (record.type == PERF_RECORD_LOST && !is_tracking)
			capture->lost += record_lost_count(&record);
		if (record.type == PERF_RECORD_LOST && is_tracking)
			capture->lost_tracking += record_lost_count(&record);
		else if (is_sample && out->length >= limit)
			capture->dropped++;
		else if (excess > TRACKING_RESERVE && record.type != PERF_RECORD_LOST)
			capture->lost_tracking++;
		else if (is_sample && event && capture->unwinds)
			sample_copy_trimmed(event, &record, out);
		else
			buffer_add(out, record.bytes, record.size);
	}
}

void capture_drain(struct capture *capture, struct buffer *out, size_t limit)
{
	uint64_t dropped = capture->dropped;

	for (size_t i = 0; i < capture->rings.count; i++) {
		ring_drain(capture, &capture->rings.items[i], out, limit);
		ring_prepare_poll(&capture->rings.items[i], &capture->polled.items[i]);
	}
	lost_encode(capture, capture->dropped - dropped, out);
	if (out->length < limit)
		aux_drain(capture, out);
}

/* A ring tells of a loss only with the next record that fits, so the last may go untold. */
static uint64_t losses_read(const struct counters *counters)
{
	uint64_t total = 0;

	vector_each(event, &counters->events) {
		if (event->spec->attr.read_format != (PERF_FORMAT_ID | READ_FORMAT_LOST))
			continue;
		vector_each(counter, &event->counters) {
			struct {
				uint64_t value, id, lost;
			} reading;

			if (read(counter->fd, &reading, sizeof(reading)) == sizeof(reading))
				total += reading.lost;
		}
	}
	return total;
}

void capture_stop(struct capture *capture, struct buffer *out, size_t limit)
{
	counters_enable(&capture->counters, false);
	capture->aux.wants_snapshot |= capture->options.aux.snapshot_at_end;
	capture_drain(capture, out, limit);
	aux_drain(capture, out);
	uint64_t lost = losses_read(&capture->counters);

	lost_encode(capture, lost > capture->lost ? lost - capture->lost : 0, out);
	if (capture->lost_tracking)
		warnings_add(capture->options.warnings,
			     "%lu records of tasks and mappings were lost, so some samples may "
			     "lack names and callers; give perch more CPU time, or a faster disk",
			     capture->lost_tracking);
}
