#include "format/io/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/os/file.h"
#include "base/os/process.h"
#include "format/attachment.h"
#include "format/io/damage.h"
#include "format/io/features.h"
#include "format/io/swap.h"

/*
 * Records can come later than their round allows, so short rounds are joined. A pipe may be live,
 * and there a span of time is enough too.
 */
#define ROUND_SIZE (2 * MIB)
#define PIPE_ROUND_TIME (250 * NS_PER_MS)

/* After this many damaged places sizes are believed, since each check may search 64 KiB. */
#define SIZE_CHECK_LIMIT 1000

/* Each header gives the place of the next, so the processor cannot fetch ahead by itself. */
#define PREFETCH_DISTANCE 4096
#define SURVEY_STEP MIB

struct error *stream_start(struct stream *stream, size_t *resident)
{
	stream->stored.resident = stream->inflated.resident = resident;
	stream->stored.position = stream->offset;
	if (stream->is_pipe || stream->is_swapped || !process_is_ours)
		return NULL;
	return feed_map(&stream->stored, stream->fd, stream->name, stream->offset, stream->size);
}

void stream_free(struct stream *stream)
{
	feed_free(&stream->stored);
	feed_free(&stream->inflated);
	ZSTD_freeDCtx(stream->inflater);
	buffer_free(&stream->attachment);
	file_close(&stream->fd);
	free(stream->name);
}

struct error *stream_verify(const struct stream *stream)
{
	struct stat status;

	if (stream->is_pipe || fstat(stream->fd, &status) ||
	    (uint64_t)status.st_size >= stream->offset + stream->size)
		return NULL;
	return error_new("%s shrank while it was being read; read it again once nothing writes it",
			 stream->name);
}

static struct error *stored_refill(struct stream *stream)
{
	struct feed *feed = &stream->stored;
	uint64_t next = feed->position + feed->left;
	size_t size;
	uint8_t *room = feed_room(feed, &size);

	if (stream->is_pipe) {
		TRY(file_read_some(stream->fd, stream->name, room, &size));
	} else {
		size = MIN_OF(size, stream->offset + stream->size - next);
		TRY(file_read_at(stream->fd, stream->name, next, room, size));
	}
	feed->left += size;
	feed->ended = !size;
	return NULL;
}

static void loss_note(struct stream *stream)
{
	if (!stream->losses.places++)
		stream->losses.first_position = stream->stored.position;
}

/* Compressed data builds on what came before, so after damage it is lost up to a new frame. */
static void inflater_abandon(struct stream *stream)
{
	stream->losses.bytes += stream->compressed.left + stream->inflated.left;
	stream->compressed.left = stream->inflated.left = 0;
	stream->inflater_is_full = false;
	stream->inflater_is_lost = true;
}

static void inflater_offer(struct stream *stream, const struct record *record)
{
	struct cursor data = record_body(record);

	stream->compressed_count++;
	if (record->type == RECORD_COMPRESSED2)
		data = cursor_part(&data, cursor_u64(&data));
	if (!stream->inflater)
		stream->inflater = memory_check(ZSTD_createDCtx());
	if (stream->inflater_is_lost && data.left >= 4 && load_u32(data.at) == ZSTD_MAGICNUMBER) {
		ZSTD_DCtx_reset(stream->inflater, ZSTD_reset_session_only);
		stream->inflater_is_lost = false;
	}
	stream->compressed = data;
	if (data.overrun)
		loss_note(stream);
	if (data.overrun || stream->inflater_is_lost)
		inflater_abandon(stream);
}

static struct error *inflater_run(struct stream *stream)
{
	ZSTD_inBuffer in = { stream->compressed.at, stream->compressed.left, 0 };
	ZSTD_outBuffer out = { 0 };
	struct feed *feed = &stream->inflated;

	out.dst = feed_room(feed, &out.size);
	size_t result = ZSTD_decompressStream(stream->inflater, &out, &in);

	if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
		process_out_of_memory();
	if (ZSTD_isError(result)) {
		loss_note(stream);
		inflater_abandon(stream);
		return stream_verify(stream);
	}
	cursor_bytes(&stream->compressed, in.pos);
	feed->left += out.pos;
	stream->inflater_is_full = out.pos == out.size;
	if (feed->position + feed->left >
	    EXPANSION_FREE + EXPANSION_LIMIT * stream->stored.position)
		return error_new("%s: its compressed data expands more than the limit of %d-fold",
				 stream->name, EXPANSION_LIMIT);
	return NULL;
}

static void round_end(struct stream *stream)
{
	const struct round *round = &stream->framer.round;

	/* Batched samples can be seconds behind their round, so a file of them is ordered whole. */
	if (stream->header->has_late_samples && !stream->is_pipe)
		return;
	if (round->size >= ROUND_SIZE ||
	    (stream->is_pipe &&
	     round->latest - stream->framer.last_round.latest >= PIPE_ROUND_TIME))
		framer_end_round(&stream->framer);
}

static struct error *unusual_record_note(struct stream *stream, const struct record *record)
{
	if (record_is_attachment(record) && !stream->has_attachments)
		stream->has_late_names |=
			attachment_apply(stream->header, &stream->attachment, record);
	if (record_is_attachment(record) || stream->is_survey)
		return NULL;
	if (!record_type_name(record->type) && !stream->losses.unknown_records++)
		stream->losses.first_unknown_type = record->type;
	if (record->type == RECORD_FINISHED_ROUND)
		round_end(stream);
	return error_prefix(features_apply_record(stream->header, record, stream->is_settled), "%s",
			    stream->name);
}

/* Damage to a size shows only at the next record, so this is where to look for its cause. */
static void shortness_note(struct stream *stream, const struct record *record, uint64_t position)
{
	static const uint8_t least_sizes[RECORD_CALLCHAIN_DEFERRED + 1] = {
		[PERF_RECORD_MMAP] = 40, [PERF_RECORD_MMAP2] = 72, [PERF_RECORD_COMM] = 16,
		[PERF_RECORD_FORK] = 32, [PERF_RECORD_EXIT] = 32,  [PERF_RECORD_KSYMBOL] = 24,
	};

	if (LIKELY(record->size >= least_sizes[record->type]) || stream->losses.short_type)
		return;
	stream->losses.short_type = record->type;
	stream->losses.short_size = record->size;
	stream->losses.short_position = position;
}

/* Passes on the record that starts `feed`. */
static inline struct error *record_take(struct stream *stream, struct feed *feed,
					const struct record *record, struct run_delivery *delivery)
{
	bool is_compressed =
		record->type == RECORD_COMPRESSED || record->type == RECORD_COMPRESSED2;

	if (UNLIKELY(stream->is_swapped)) {
		swap_record_header(feed->at);
		swap_record_body(stream->header, feed->at, load_u16(feed->at + 6));
	}
	if (UNLIKELY(is_compressed && feed == &stream->stored && !stream->is_survey))
		inflater_offer(stream, record);
	else
		framer_add(&stream->framer, record, feed->storage,
			   stream->stored.position + stream->inflated.position, delivery);
	feed_skip(feed, record->size);
	if (LIKELY(record->type == PERF_RECORD_SAMPLE) || record->type == RECORD_AUXTRACE ||
	    record->type == RECORD_STAT)
		stream->is_settled = true;
	else if (record->type > RECORD_CALLCHAIN_DEFERRED)
		return unusual_record_note(stream, record);
	else
		shortness_note(stream, record,
			       stream->stored.position + stream->inflated.position - record->size);
	return NULL;
}

static inline struct stored stored_of(const struct stream *stream, const struct feed *feed)
{
	return (struct stored){ feed->at, feed->left, feed->ended, stream->is_swapped };
}

/* A size is checked against its record's fields only if it is the largest yet, to save time. */
static inline enum verdict stored_judge(struct stream *stream, struct record *record)
{
	enum verdict verdict = record_judge(stored_of(stream, &stream->stored), record);

	if (verdict != VERDICT_RECORD ||
	    (record->type > RECORD_CALLCHAIN_DEFERRED && record->type != RECORD_FINISHED_ROUND) ||
	    LIKELY(record->size <= stream->largest[record->type]) || stream->is_swapped)
		return verdict;
	if (stream->losses.places < SIZE_CHECK_LIMIT &&
	    record_swallows_others(stream->header, record))
		return VERDICT_DAMAGE;
	stream->largest[record->type] = (uint16_t)record->size;
	return VERDICT_RECORD;
}

static inline void records_prefetch(const uint8_t *at, size_t left, size_t last_size)
{
	if (left < 4 * last_size + PREFETCH_DISTANCE)
		return;
	/* Large records are nearly all of one size. Of small ones, every line will be needed. */
	if (last_size > PREFETCH_DISTANCE) {
		for (size_t i = 1; i <= 3; i++)
			prefetch(at + i * last_size);
		return;
	}
	for (size_t i = 0; i < last_size; i += CACHE_LINE)
		prefetch(at + PREFETCH_DISTANCE + i);
}

/* After a sample: lengthens its run by those that follow in time order, as most records do. */
static void samples_take(struct stream *stream, uint64_t stop, struct run *run)
{
	struct framer *framer = &stream->framer;
	size_t offset = stream->header->time_offset, largest = stream->largest[PERF_RECORD_SAMPLE];
	size_t left = stream->stored.left, taken = 0;
	uint64_t time = framer->time, position = stream->stored.position;

	if (stream->is_swapped || stream->inflater || !offset || !time ||
	    run->storage != stream->stored.storage)
		return;
	if (stream->stored.map)
		stop = MIN_OF(stop, stream->stored.window_end);
	while (position + taken < stop && left - taken >= offset + 8) {
		const uint8_t *at = stream->stored.at + taken;
		size_t size = load_u16(at + 6);

		if (load_u32(at) != PERF_RECORD_SAMPLE || size % 8 || size < offset + 8 ||
		    size > MIN_OF(largest, left - taken) || load_u64(at + offset) < time)
			break;
		records_prefetch(at, left - taken, size);
		time = load_u64(at + offset);
		taken += size;
	}
	run->records.left += taken;
	framer->time = time;
	framer->round.size += taken;
	framer->round.latest = MAX_OF(framer->round.latest, time);
	feed_skip(&stream->stored, taken);
}

/* Takes a step through the decompressed data. Sets `*idle` if it has nothing to give. */
static struct error *inflated_step(struct stream *stream, struct run_delivery *delivery, bool *idle)
{
	struct record record;
	enum verdict verdict = record_judge(stored_of(stream, &stream->inflated), &record);

	*idle = false;
	if (verdict == VERDICT_RECORD)
		return record_take(stream, &stream->inflated, &record, delivery);
	if (verdict == VERDICT_DAMAGE) {
		loss_note(stream);
		inflater_abandon(stream);
	}
	if (stream->compressed.left || stream->inflater_is_full)
		return inflater_run(stream);
	*idle = true;
	return NULL;
}

/* Skips damaged bytes, as far as they have been read. */
static void damage_step(struct stream *stream)
{
	bool found;
	size_t skipped = damage_skip(stream->header, stored_of(stream, &stream->stored), &found);

	stream->losses.bytes += skipped;
	feed_skip(&stream->stored, skipped);
	stream->is_searching = !found && !stream->stored.ended;
}

static struct error *damage_begin(struct stream *stream)
{
	TRY(stream_verify(stream));
	loss_note(stream);
	if (stream->inflater)
		inflater_abandon(stream);
	stream->losses.bytes++;
	feed_skip(&stream->stored, 1);
	damage_step(stream);
	return NULL;
}

static struct error *stream_end(struct stream *stream)
{
	/* In a file of its full length, a record that runs past the end has a damaged size. */
	bool may_be_cut = stream->may_be_cut || stream->unfinished;

	if (stream->stored.left &&
	    !(may_be_cut && record_seems_cut(stored_of(stream, &stream->stored))))
		return damage_begin(stream);
	if (stream->inflater && !stream->inflated.ended) {
		stream->inflated.ended = true;
		return NULL;
	}
	stream->losses.cut_bytes = stream->stored.left + stream->inflated.left;
	stream->is_done = true;
	/* Of a folder's many streams, only one at a time keeps memory. */
	feed_close(&stream->stored);
	feed_close(&stream->inflated);
	ZSTD_freeDCtx(stream->inflater);
	stream->inflater = NULL;
	return stream_verify(stream);
}

static bool pipe_is_dry(const struct stream *stream)
{
	struct pollfd input = { .fd = stream->fd, .events = POLLIN };

	return stream->is_pipe && !poll(&input, 1, 0);
}

struct error *stream_read(struct stream *stream, size_t limit, struct run_delivery *delivery)
{
	uint64_t stop = stream->stored.position + stream->inflated.position + limit;
	uint64_t horizon = stream->framer.horizon;
	bool was_settled = stream->is_settled, may_wait = delivery->may_block;

	delivery->may_block = false;
	while (!stream->is_done && stream->stored.position + stream->inflated.position < stop &&
	       stream->framer.horizon == horizon && stream->is_settled == was_settled) {
		enum verdict verdict = VERDICT_SHORT;
		struct record record;
		bool idle = true;

		if (stream->inflater)
			TRY(inflated_step(stream, delivery, &idle));
		if (!idle)
			continue;
		if (LIKELY(!stream->is_searching))
			verdict = stored_judge(stream, &record);
		if (LIKELY(verdict == VERDICT_RECORD)) {
			records_prefetch(stream->stored.at, stream->stored.left, record.size);
			TRY(record_take(stream, &stream->stored, &record, delivery));
			if (record.type == PERF_RECORD_SAMPLE && was_settled)
				samples_take(stream, stop, vector_last(&delivery->runs));
		} else if (verdict == VERDICT_DAMAGE) {
			TRY(damage_begin(stream));
		} else if (stream->stored.ended) {
			TRY(stream_end(stream));
		} else if (!may_wait && pipe_is_dry(stream)) {
			delivery->may_block = true;
			break;
		} else {
			may_wait = false;
			TRY(stored_refill(stream));
			if (stream->is_searching)
				damage_step(stream);
		}
	}
	return NULL;
}

struct error *stream_survey(struct stream *stream, uint64_t offset, uint64_t size)
{
	CLEANUP(stream_free)
	struct stream survey = { fcntl(stream->fd, F_DUPFD_CLOEXEC, 0),
				 string_copy(stream->name),
				 stream->header,
				 .may_be_cut = true,
				 .offset = offset,
				 .size = size,
				 .framer = { stream->header },
				 .is_survey = true };
	struct run_delivery delivery = { 0 };

	if (survey.fd < 0)
		return error_system(errno, "cannot read %s", stream->name);
	struct error *error = stream_start(&survey, stream->stored.resident);

	stream->has_attachments = true;
	buffer_add_text(&survey.attachment, buffer_text(&stream->attachment));
	for (; !error && !survey.is_done; delivery.runs.count = 0) {
		error = stream_read(&survey, SURVEY_STEP, &delivery);
		vector_each(run, &delivery.runs)
			storage_drop(run->storage);
	}
	vector_free(&delivery.runs);
	return error;
}

void stream_warn(const struct stream *stream, struct warnings *warnings)
{
	const struct losses *losses = &stream->losses;
	AUTO_BUFFER struct buffer text = { 0 };

	if (losses->places)
		buffer_format(
			&text,
			" is damaged: skipped %lu bytes in %lu place%s, the first at offset %#lx",
			losses->bytes, losses->places, losses->places == 1 ? "" : "s",
			losses->first_position);
	if (stream->unfinished || losses->cut_bytes)
		buffer_format(&text, "%s %s", text.length ? "; it also" : "",
			      stream->unfinished ?: "is cut short");
	else if (losses->features)
		buffer_format(&text, "%s is cut short or damaged, so %u header feature%s missing",
			      text.length ? "; it also" : "", losses->features,
			      losses->features == 1 ? " is" : "s are");
	if (losses->cut_bytes)
		buffer_format(&text, "; its last %lu bytes are no whole record", losses->cut_bytes);
	if (text.length)
		warnings_add(warnings, "%s%s; %s", stream->name, buffer_string(&text),
			     losses->places ? "the rest was read" : "every whole record was read");
	if (losses->short_type)
		warnings_add(
			warnings,
			"%s: at offset %#lx: a record of type %s (%u) is too short, with %lu bytes",
			stream->name, losses->short_position, record_type_name(losses->short_type),
			losses->short_type, losses->short_size);
	if (losses->unknown_records)
		warnings_add(warnings,
			     "%s: skipped %lu record%s of unknown type, the first of type %u; a "
			     "newer perch may know them",
			     stream->name, losses->unknown_records,
			     losses->unknown_records == 1 ? "" : "s", losses->first_unknown_type);
}
