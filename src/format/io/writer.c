#include "format/io/writer.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include "base/os/file.h"
#include "format/attachment.h"
#include "format/io/features.h"
#include "format/io/file_header.h"

#define PENDING_LIMIT (256 * KIB)
/*
 * What one COMPRESSED record holds. perf fails on a record that completes no zstd block, so each is
 * a block of its own, from so little input that it fits even if nothing can be saved.
 */
#define PIECE_SIZE (63 * KIB)
/* Of output. Damage costs the rest of a zstd frame, and a new frame costs some compression. */
#define FRAME_SIZE (32 * KIB)
/* perf gives each record this much room to expand in. */
#define EXPANSION_ROOM (128 * KIB)
#define COMPRESSION_ZSTD 1
/* The number of the empty feature that ends those of a pipe, in perf 6.1 to 6.12. */
#define FEATURE_END_MARKER 32

struct writer {
	struct writer_options options;
	struct header *header;
	struct file_header start;
	size_t described; /* the events and ids in `start.attrs` */
	uint64_t written; /* always at the end of a record */
	bool has_failed;
	struct buffer pending; /* whole records */
	/* If they are held: the mark of the first that is not written, and its place among them. */
	uint64_t released;
	size_t held_start;
	VECTOR(struct file_section) trace_index; /* of the AUXTRACE records */

	ZSTD_CCtx *compressor;
	struct buffer piece; /* waits to be compressed */
	uint64_t plain_total, compressed_total;
	uint64_t frame_start; /* in `compressed_total` */
	bool piece_ends_record;
};

static struct error *failure_explain(struct error *error)
{
	int code = error ? error->code : 0;

	if (code == EPIPE)
		return error_advise(error, "the program that was reading it has ended");
	if (code == ENOSPC || code == EDQUOT || code == EFBIG)
		return error_advise(error, "make room, or choose another place with -o");
	return error;
}

static struct error *file_cut(struct writer *writer)
{
	off_t end = (off_t)writer->written;

	if (ftruncate(writer->options.fd, end) || lseek(writer->options.fd, end, SEEK_SET) < 0)
		return error_system(errno, "cannot shorten %s", writer->options.name);
	return NULL;
}

/* A redirection or cp empties a file in place, and writing on would only hide that. */
static struct error *length_check(struct writer *writer)
{
	struct stat status;

	if (writer->options.as_pipe || fstat(writer->options.fd, &status) ||
	    !S_ISREG(status.st_mode) || (uint64_t)status.st_size == writer->written)
		return NULL;
	writer->has_failed = true;
	return error_coded(error_new("another program has overwritten %s, so the recording is "
				     "lost; choose a path of its own with -o",
				     writer->options.name),
			   ESTALE);
}

/* Writes whole records. After a failure, a file ends with the last that fitted. */
static struct error *records_write(struct writer *writer, const void *records, size_t size)
{
	TRY(length_check(writer));
	struct error *error = file_write(writer->options.fd, writer->options.name, records, size);

	if (!error) {
		writer->written += size;
		return NULL;
	}
	writer->has_failed = true;
	if (!writer->options.as_pipe) {
		off_t reached = lseek(writer->options.fd, 0, SEEK_CUR) - (off_t)writer->written;
		struct cursor in =
			cursor_of(records, reached > 0 ? MIN_OF((size_t)reached, size) : 0);

		for (struct record record; record_next(&in, &record);)
			writer->written += record.size;
		error_free(file_cut(writer));
	}
	return failure_explain(error);
}

static struct error *pending_write(struct writer *writer)
{
	struct text rest = text_after(buffer_text(&writer->pending), writer->held_start);

	if (writer->options.holds)
		return NULL;
	writer->pending.length = writer->held_start = 0;
	return records_write(writer, rest.data, rest.length);
}

uint64_t writer_mark(const struct writer *writer)
{
	return writer->released + writer->pending.length - writer->held_start;
}

struct error *writer_release(struct writer *writer, uint64_t mark)
{
	struct buffer *pending = &writer->pending;

	if (mark <= writer->released || writer->has_failed)
		return NULL;
	size_t size = mark - writer->released;

	TRY(records_write(writer, pending->data + writer->held_start, size));
	writer->released = mark;
	writer->held_start += size;
	if (writer->held_start < pending->length / 2)
		return NULL;
	pending->length -= writer->held_start;
	memmove(pending->data, pending->data + writer->held_start, pending->length);
	writer->held_start = 0;
	return NULL;
}

/* Ahead of `pending`, which starts with a whole record even if that is compressed. */
static struct error *attachment_write(struct writer *writer, enum feature feature,
				      struct text contents)
{
	AUTO_BUFFER struct buffer records = { 0 };

	if (writer->has_failed)
		return NULL;
	if (!writer->options.holds)
		TRY(writer_flush(writer));
	attachment_encode(feature, contents, &records);
	return records_write(writer, records.data, records.length);
}

struct error *writer_add_names(struct writer *writer, struct text names)
{
	return names.length ? attachment_write(writer, FEATURE_PERCH_NAMES, names) : NULL;
}

struct error *writer_defer_names(struct writer *writer)
{
	TRY(attachment_write(writer, FEATURE_PERCH_NAMES, text_of("")));
	writer->options.holds = false;
	return writer_flush(writer);
}

/* Those of perch's own features, from `first` on, that the header has. */
static struct error *attachments_write(struct writer *writer, enum feature first)
{
	for (enum feature feature = first; feature < FEATURE_LIMIT; feature++) {
		struct text contents = buffer_text(&writer->header->features[feature].contents);

		if (contents.length)
			TRY(attachment_write(writer, feature, contents));
	}
	return NULL;
}

static struct error *start_write(struct writer *writer)
{
	writer->start.data.size = writer->written - writer->start.data.offset;
	if (pwrite(writer->options.fd, &writer->start, sizeof(writer->start), 0) < 0)
		return error_system(errno, "cannot write %s", writer->options.name);
	return NULL;
}

/* Adds a feature as this output needs it, which for some is not as the header has it. */
static bool feature_encode(const struct writer *writer, unsigned feature, struct buffer *out)
{
	const struct feature_section *section = &writer->header->features[feature];

	if (feature == FEATURE_COMPRESSED) {
		uint64_t total = MAX_OF(writer->compressed_total, 1);
		uint32_t fields[] = { 0, COMPRESSION_ZSTD,
				      (uint32_t)writer->options.compression_level,
				      (uint32_t)((writer->plain_total + total / 2) / total),
				      EXPANSION_ROOM };

		buffer_add(out, fields, writer->compressor ? sizeof(fields) : 0);
		return writer->compressor;
	}
	if (feature == FEATURE_AUXTRACE) {
		size_t count = writer->trace_index.count;

		if (!count && !section->present)
			return false;
		buffer_add_u64(out, count);
		buffer_add(out, writer->trace_index.items, count * sizeof(struct file_section));
		return true;
	}
	if (!section->present || feature == FEATURE_DIR_FORMAT)
		return false;
	buffer_add_text(out, buffer_text(&section->contents));
	return true;
}

/* Whether a feature goes in a FEATURE record, in a pipe or in a file's preamble. */
static bool feature_is_announced(const struct writer *writer, unsigned feature)
{
	switch (feature) {
	case FEATURE_TRACING_DATA:
	case FEATURE_BUILD_ID:
	case FEATURE_AUXTRACE:
	case FEATURE_PERCH_NAMES:
		return false;
	case FEATURE_EVENT_DESC: /* EVENT_UPDATE names an event in less room, if it has an id */
		return writer->options.as_pipe || !writer->header->events_by_id.entries.count;
	case FEATURE_CPU_TOPOLOGY:
	case FEATURE_NUMA_TOPOLOGY:
	case FEATURE_MEM_TOPOLOGY:
	case FEATURE_CACHE:
	case FEATURE_BPF_PROG_INFO:
	case FEATURE_BPF_BTF:
		return writer->options.as_pipe;
	default: /* perf gives up on a pipe with a feature that it does not know */
		return feature < FEATURE_END_MARKER || !writer->options.as_pipe;
	}
}

static void feature_records_encode(const struct writer *writer, struct buffer *out)
{
	for (unsigned feature = 1; feature < FEATURE_LIMIT; feature++) {
		bool is_marker = writer->options.as_pipe && feature == FEATURE_END_MARKER;
		size_t start = record_begin(out, RECORD_FEATURE, 0);

		buffer_add_u64(out, feature);
		if (is_marker || (feature_is_announced(writer, feature) &&
				  feature_encode(writer, feature, out) &&
				  out->length - start <= RECORD_SIZE_LIMIT))
			record_end(out, start);
		else
			out->length = start;
	}
}

/* What a header says beyond its attributes, as records. */
static void announcements_encode(const struct writer *writer, struct buffer *out)
{
	struct cursor formats = header_feature(writer->header, FEATURE_TRACING_DATA);
	size_t start;

	feature_records_encode(writer, out);
	if (formats.left) {
		size_t padded = align_up(formats.left, 8);

		start = record_begin(out, RECORD_TRACING_DATA, 0);
		buffer_add_u32(out, (uint32_t)padded);
		record_end(out, start);
		buffer_add(out, formats.at, formats.left);
		buffer_fill(out, 0, padded - formats.left);
	}
	vector_each(event, &writer->header->events) {
		if (!(*event)->ids.count)
			continue;
		start = record_begin(out, RECORD_EVENT_UPDATE, 0);
		buffer_add_u64(out, EVENT_UPDATE_NAME);
		buffer_add_u64(out, (*event)->ids.items[0]);
		record_add_text(out, (struct text){ (*event)->name,
						    strnlen((*event)->name, EVENT_NAME_LIMIT) });
		record_end(out, start);
	}
	buffer_add_text(out, buffer_text(&writer->header->features[FEATURE_BUILD_ID].contents));
}

static struct error *pipe_start_encode(const struct writer *writer, struct buffer *out)
{
	uint32_t attr_size = header_attr_size(writer->header);

	buffer_add_string(out, FILE_MAGIC);
	buffer_add_u64(out, PIPE_HEADER_SIZE);
	vector_each(slot, &writer->header->events) {
		const struct event *event = *slot;
		size_t start = record_begin(out, RECORD_ATTR, 0);

		event_attr_encode(&event->attr, attr_size, out);
		buffer_add(out, event->ids.items, 8 * event->ids.count);
		if (out->length - start > RECORD_SIZE_LIMIT)
			return error_new("%s is open %zu times, more than the pipe format can "
					 "describe; write to a file",
					 event->name, event->ids.count);
		record_end(out, start);
	}
	announcements_encode(writer, out);
	return NULL;
}

static size_t described_count(const struct header *header)
{
	return header->events.count + header->events_by_id.entries.count;
}

/* Adds the ids and the attributes to `out`, which will be written at `writer->written`. */
static void attrs_encode(struct writer *writer, struct buffer *out)
{
	const struct header *header = writer->header;
	uint32_t attr_size = header_attr_size(header);
	uint64_t ids_offset = writer->written + out->length;

	vector_each(event, &header->events)
		buffer_add(out, (*event)->ids.items, 8 * (*event)->ids.count);
	writer->start.attr_size = attr_size + sizeof(struct file_section);
	writer->start.attrs =
		(struct file_section){ writer->written + out->length,
				       header->events.count * writer->start.attr_size };
	vector_each(event, &header->events) {
		event_attr_encode(&(*event)->attr, attr_size, out);
		buffer_add_u64(out, ids_offset);
		buffer_add_u64(out, 8 * (*event)->ids.count);
		ids_offset += 8 * (*event)->ids.count;
	}
	writer->described = described_count(header);
}

static void file_start_encode(struct writer *writer, struct buffer *out)
{
	AUTO_BUFFER struct buffer preamble = { 0 };

	buffer_fill(out, 0, sizeof(writer->start));
	attrs_encode(writer, out);
	announcements_encode(writer, &preamble);
	buffer_fill(out, 0, align_up(preamble.length, 8) - preamble.length);
	buffer_add_text(out, buffer_text(&preamble));
	buffer_add_u64(out, preamble.length);
	buffer_add_string(out, PREAMBLE_MAGIC);
	memcpy(writer->start.magic, FILE_MAGIC, sizeof(writer->start.magic));
	writer->start.size = sizeof(writer->start);
	writer->start.data.offset = out->length;
	memcpy(out->data, &writer->start, sizeof(writer->start));
}

static struct error *writer_begin(struct writer *writer)
{
	const struct writer_options *options = &writer->options;
	AUTO_BUFFER struct buffer out = { 0 };

	if (options->compression_level) {
		writer->compressor = memory_check(ZSTD_createCCtx());
		ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_compressionLevel,
				       options->compression_level);
		ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_checksumFlag, 1);
	}
	features_encode(writer->header);
	if (options->as_pipe)
		TRY(pipe_start_encode(writer, &out));
	else
		file_start_encode(writer, &out);
	TRY(failure_explain(file_write(options->fd, options->name, out.data, out.length)));
	writer->written = out.length;
	return options->as_pipe ? attachments_write(writer, FEATURE_PERCH_NAMES) : NULL;
}

struct error *writer_new(const struct writer_options *options, struct header *header,
			 struct writer **writer)
{
	*writer = NEW(struct writer);
	(*writer)->options = *options;
	(*writer)->header = header;
	struct error *error = writer_begin(*writer);

	if (error) {
		writer_free(*writer);
		*writer = NULL;
	}
	return error;
}

void writer_free(struct writer *writer)
{
	if (!writer)
		return;
	ZSTD_freeCCtx(writer->compressor);
	buffer_free(&writer->piece);
	buffer_free(&writer->pending);
	vector_free(&writer->trace_index);
	free(writer);
}

static struct error *piece_compress(struct writer *writer)
{
	if (!writer->piece.length)
		return NULL;
	const size_t room = RECORD_SIZE_LIMIT - RECORD_HEADER_SIZE;
	size_t start = record_begin(&writer->pending, RECORD_COMPRESSED, 0);
	ZSTD_inBuffer in = { writer->piece.data, writer->piece.length, 0 };
	ZSTD_outBuffer out = { buffer_room(&writer->pending, room), room, 0 };
	bool ends_frame = writer->piece_ends_record &&
			  writer->compressed_total - writer->frame_start >= FRAME_SIZE;
	size_t left = ZSTD_compressStream2(writer->compressor, &out, &in,
					   ends_frame ? ZSTD_e_end : ZSTD_e_flush);

	writer->piece.length = 0;
	if (left) {
		writer->has_failed = true;
		return error_new("cannot compress %s: %s; record without -z", writer->options.name,
				 ZSTD_getErrorName(left));
	}
	writer->pending.length += out.pos;
	record_end(&writer->pending, start);
	writer->plain_total += in.size;
	writer->compressed_total += out.pos;
	if (ends_frame)
		writer->frame_start = writer->compressed_total;
	return NULL;
}

static struct error *record_compress(struct writer *writer, const struct record *record)
{
	/* Only a record larger than a piece is split, so that a cut file loses the least. */
	if (record->size <= PIECE_SIZE && writer->piece.length + record->size > PIECE_SIZE)
		TRY(piece_compress(writer));
	for (struct cursor in = cursor_of(record->bytes, record->size); in.left;) {
		size_t size = MIN_OF(in.left, PIECE_SIZE - writer->piece.length);

		buffer_add(&writer->piece, cursor_bytes(&in, size), size);
		writer->piece_ends_record = !in.left;
		if (writer->piece.length == PIECE_SIZE)
			TRY(piece_compress(writer));
	}
	return NULL;
}

struct error *writer_add(struct writer *writer, const void *records, size_t size)
{
	struct cursor in = cursor_of(records, size);

	if (writer->has_failed)
		return error_new("cannot write %s after an earlier failure", writer->options.name);
	for (struct record record; record_next(&in, &record);) {
		if (writer->compressor && record.type < RECORD_FIRST_TOOL_TYPE) {
			TRY(record_compress(writer, &record));
		} else if (writer->compressor) {
			TRY(piece_compress(writer));
			buffer_add(&writer->pending, record.bytes, record.size);
		}
		if (record.type == RECORD_AUXTRACE) {
			size_t added = writer->compressor ? 0 : size - in.left;

			vector_push(
				&writer->trace_index,
				(struct file_section){ writer_size(writer) + added - record.size,
						       load_u16(record.bytes + 6) });
		}
	}
	/* So much is not worth a copy. */
	if (!writer->compressor && !writer->options.holds && size >= PENDING_LIMIT / 4) {
		TRY(pending_write(writer));
		return records_write(writer, records, size - in.left);
	}
	if (!writer->compressor)
		buffer_add(&writer->pending, records, size - in.left);
	return writer->pending.length >= PENDING_LIMIT ? pending_write(writer) : NULL;
}

struct error *writer_end_round(struct writer *writer)
{
	struct perf_event_header round = { .type = RECORD_FINISHED_ROUND, .size = sizeof(round) };

	return writer_add(writer, &round, sizeof(round));
}

struct error *writer_flush(struct writer *writer)
{
	if (writer->has_failed)
		return NULL;
	TRY(piece_compress(writer));
	TRY(pending_write(writer));
	return writer->options.as_pipe ? NULL : start_write(writer);
}

/* The table of features, their contents, and the attributes again if there are new ones. */
static void file_end_encode(struct writer *writer, struct buffer *out)
{
	AUTO_VECTOR VECTOR(struct file_section) table = { 0 };
	AUTO_BUFFER struct buffer contents = { 0 };

	while (writer->trace_index.count &&
	       vector_last(&writer->trace_index)->offset >= writer->written)
		writer->trace_index.count--;
	features_encode(writer->header);
	for (unsigned feature = 1; feature < FEATURE_LIMIT; feature++) {
		size_t start = contents.length;

		if (!feature_encode(writer, feature, &contents))
			continue;
		writer->start.features[feature / 64] |= UINT64_C(1) << feature % 64;
		vector_push(&table, (struct file_section){ start, contents.length - start });
	}
	vector_each(section, &table) {
		section->offset += writer->written + table.count * sizeof(*section);
		buffer_add(out, section, sizeof(*section));
	}
	buffer_add_text(out, buffer_text(&contents));
	if (writer->described != described_count(writer->header))
		attrs_encode(writer, out);
}

struct error *writer_finish(struct writer *writer)
{
	AUTO_BUFFER struct buffer out = { 0 };

	writer->options.holds = false;
	struct error *error = writer_flush(writer);
	struct file_header unfinished = writer->start;

	if (writer->options.as_pipe)
		return error ?: attachments_write(writer, FEATURE_PERCH_QUALITY);
	struct error *overwritten = length_check(writer);

	if (overwritten)
		return error_first(error, overwritten);
	file_end_encode(writer, &out);
	struct error *failure =
		file_write(writer->options.fd, writer->options.name, out.data, out.length);

	if (failure) { /* the preamble stands in for the features */
		writer->start = unfinished;
		error_free(file_cut(writer));
	}
	error = error_first(error, failure_explain(failure));
	return error_first(error, start_write(writer));
}

uint64_t writer_size(const struct writer *writer)
{
	return writer->written + writer->pending.length - writer->held_start;
}

void writer_compression(const struct writer *writer, uint64_t *plain, uint64_t *compressed)
{
	*plain = writer->plain_total;
	*compressed = writer->compressed_total;
}
