#include "format/io/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/os/process.h"
#include "format/io/features.h"
#include "format/io/layout.h"
#include "format/io/spill.h"

#define STREAM_LIMIT 8192
/* Small enough that the records are still in the processor's cache when they are ordered. */
#define DELIVERY_SIZE (256 * KIB)
/* Records that are read while this much memory holds earlier ones are spilled. */
#define RESIDENT_LIMIT (48 * MIB)
/* A pipe that has shown no sample by now has described itself long ago. */
#define DESCRIPTION_SIZE_LIMIT (16 * MIB)

struct reader {
	struct header header;
	struct warnings *warnings;
	char *name;
	bool is_pipe_format;
	VECTOR(struct stream *) streams;
	size_t current; /* the stream that is being read */
	struct spill spill;
	size_t resident;
	uint64_t total_size, delivered_size;

	/* Read, but not yet passed on. */
	struct run_delivery early;
	size_t next_run;
};

/* Takes `fd` and `name`. */
static struct stream *stream_add(struct reader *reader, int fd, char *name)
{
	struct stream *stream = NEW(struct stream);

	stream->fd = fd;
	stream->name = name;
	stream->header = &reader->header;
	stream->is_swapped = reader->header.was_big_endian;
	stream->framer = (struct framer){ &reader->header, (uint32_t)reader->streams.count };
	vector_push(&reader->streams, stream);
	return stream;
}

/* Reads until `size` bytes have come, or the input has ended. */
static struct error *pipe_read(const struct stream *stream, struct buffer *out, size_t size)
{
	for (size_t count = 1; count && out->length < size; out->length += count) {
		count = size - out->length;
		TRY(file_read_some(stream->fd, stream->name, buffer_room(out, count), &count));
	}
	return NULL;
}

/* Gives the stream a temporary file, which holds `bytes` and the rest of its pipe. */
static struct error *pipe_store(struct stream *stream, struct buffer *bytes, uint64_t *size)
{
	AUTO_CLOSE int copy = -1;

	TRY(file_open_scratch(&copy));
	TRY(pipe_read(stream, bytes, DELIVERY_SIZE));
	for (*size = 0; bytes->length;) {
		TRY(error_advise(file_write(copy, "a temporary file", bytes->data, bytes->length),
				 "name the file itself, or set TMPDIR to a folder with more room"));
		*size += bytes->length;
		bytes->length = 0;
		TRY(pipe_read(stream, bytes, DELIVERY_SIZE));
	}
	file_close(&stream->fd);
	stream->fd = copy;
	copy = -1;
	return NULL;
}

/* The rest is still read as a pipe, but with all its names at hand. */
static struct error *late_names_await(struct stream *stream)
{
	if (!stream->has_late_names || !stream->is_pipe || stream->has_attachments)
		return NULL;
	AUTO_BUFFER struct buffer bytes = { 0 };
	uint64_t size;

	buffer_add(&bytes, stream->stored.at, stream->stored.left);
	TRY(pipe_store(stream, &bytes, &size));
	if (lseek(stream->fd, (off_t)stream->stored.left, SEEK_SET) < 0)
		return error_system(errno, "cannot read %s", stream->name);
	return stream_survey(stream, 0, size);
}

static struct error *main_stream_open(struct reader *reader, struct stream *stream)
{
	AUTO_BUFFER struct buffer start = { 0 };
	struct stat status;

	if (fstat(stream->fd, &status))
		return error_system(errno, "cannot read %s", stream->name);
	uint64_t size = (uint64_t)status.st_size;

	stream->is_pipe = !S_ISREG(status.st_mode);
	if (S_ISFIFO(status.st_mode) && process_is_ours)
		fcntl(stream->fd, F_SETPIPE_SZ, MIB); /* fewer, larger reads, if allowed */
	TRY(pipe_read(stream, &start, PIPE_HEADER_SIZE));
	TRY(layout_identify(stream, (uint8_t *)start.data, start.length, &reader->is_pipe_format));
	if (reader->is_pipe_format) {
		stream->offset = PIPE_HEADER_SIZE;
		stream->size = stream->is_pipe ? 0 : size - PIPE_HEADER_SIZE;
		stream->may_be_cut = true;
		return NULL;
	}
	/* A file's features come last, so one that arrives through a pipe must be stored first. */
	if (stream->is_pipe)
		TRY(pipe_store(stream, &start, &size));
	stream->is_pipe = false;
	return layout_read(stream, size);
}

/* `perf record --threads` writes the header to FOLDER/data, and records to data.0, data.1... */
static struct error *folder_streams_open(struct reader *reader)
{
	struct rlimit limit;

	if (process_is_ours && !getrlimit(RLIMIT_NOFILE, &limit))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
	for (unsigned number = 0; number <= STREAM_LIMIT; number++) {
		AUTO_FREE char *path = string_format("%s/data.%u", reader->name, number);
		struct stat status;
		int fd;

		if (stat(path, &status))
			continue;
		if (number == STREAM_LIMIT)
			return error_new("%s has more data files than the limit of %d",
					 reader->name, STREAM_LIMIT);
		TRY(file_open_regular(path, &fd));
		struct stream *stream = stream_add(reader, fd, string_copy(path));

		stream->size = (uint64_t)status.st_size;
		stream->may_be_cut = true;
	}
	return NULL;
}

static struct error *streams_open(struct reader *reader, const char *path)
{
	struct stat status;
	bool is_input = !strcmp(path, "-");
	bool is_folder = !is_input && !stat(path, &status) && S_ISDIR(status.st_mode);
	char *name = is_folder ? string_format("%s/data", path) : string_copy(reader->name);
	struct stream *stream = stream_add(reader, -1, name);

	if (is_folder) {
		TRY(error_advise(file_open_regular(name, &stream->fd),
				 "a folder must be one that 'perf record --threads' made"));
	} else {
		stream->fd = is_input ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) :
					open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
		if (stream->fd < 0)
			return error_advise(
				reader_open_error(errno, name),
				errno == ENOENT ?
					"name a recording, or make one with 'perch record'" :
					"name a recording that you can read");
	}
	TRY(main_stream_open(reader, stream));
	if (is_folder)
		return folder_streams_open(reader);
	if (reader->header.features[FEATURE_DIR_FORMAT].present)
		warnings_add(reader->warnings,
			     "%s is only the header of a recording in a folder; name the folder",
			     name);
	return NULL;
}

static struct error *reader_start(struct reader *reader, const char *path, bool needs_events)
{
	TRY(streams_open(reader, path));
	vector_each(stream, &reader->streams)
		reader->total_size += (*stream)->size;
	struct stream *first = reader->streams.items[0];
	/* As pipes do, simpleperf's files keep the formats of tracepoints among the records. */
	bool describes_in_records =
		reader->is_pipe_format || !reader->header.features[FEATURE_EVENT_DESC].present;
	const bool *has_names = &reader->header.features[FEATURE_PERCH_NAMES].present;

	first->has_attachments = *has_names;
	TRY(stream_start(first, &reader->resident));
	while (describes_in_records && !first->is_settled && !first->is_done &&
	       reader->resident < DESCRIPTION_SIZE_LIMIT)
		TRY(stream_read(first, DELIVERY_SIZE, &reader->early));
	first->is_settled = true;
	if (!reader->header.events.count && needs_events &&
	    reader->header.features[FEATURE_CPU_DOMAIN_INFO].present)
		return error_new("%s has no events; if it holds the scheduler's counters, read it "
				 "with 'perch sched stats report'",
				 reader->name);
	if (!reader->header.events.count && needs_events)
		return error_new("%s ends before it describes any event; did its recorder fail?",
				 reader->name);
	/* Names may follow their samples. A pipe that has any says so at its start. */
	bool lacks_features = first->unfinished || first->losses.features;
	uint64_t position = first->stored.position;

	if (!first->is_pipe && !first->is_swapped && !first->has_attachments &&
	    (reader->is_pipe_format ? *has_names : lacks_features))
		TRY(stream_survey(first, position, first->offset + first->size - position));
	TRY(late_names_await(first));
	features_decode(&reader->header, reader->warnings);
	return NULL;
}

static struct error *reader_new(const char *path, bool needs_events, struct warnings *warnings,
				struct reader **out)
{
	struct reader *reader = NEW(struct reader);

	reader->warnings = warnings;
	reader->name = string_copy(strcmp(path, "-") ? path : "standard input");
	struct error *error = reader_start(reader, path, needs_events);

	if (error)
		reader_close(reader);
	*out = error ? NULL : reader;
	return error;
}

struct error *reader_open(const char *path, struct warnings *warnings, struct reader **out)
{
	return reader_new(path, true, warnings, out);
}

struct error *reader_open_any(const char *path, struct warnings *warnings, struct reader **out)
{
	return reader_new(path, false, warnings, out);
}

void reader_close(struct reader *reader)
{
	if (!reader)
		return;
	for (size_t i = reader->next_run; i < reader->early.runs.count; i++)
		storage_drop(reader->early.runs.items[i].storage);
	vector_free(&reader->early.runs);
	spill_free(&reader->spill);
	vector_each(stream, &reader->streams) {
		stream_free(*stream);
		free(*stream);
	}
	vector_free(&reader->streams);
	header_free(&reader->header);
	free(reader->name);
	free(reader);
}

struct header *reader_header(struct reader *reader)
{
	return &reader->header;
}

const char *reader_name(const struct reader *reader)
{
	return reader->name;
}

struct reader_layout reader_layout(const struct reader *reader)
{
	const struct stream *first = reader->streams.items[0];
	struct stat status = { 0 };

	fstat(first->fd, &status);
	if (reader->is_pipe_format)
		return (struct reader_layout){ .is_pipe = true, .modified = status.st_mtime };
	return (struct reader_layout){ false, first->offset, first->size, status.st_mtime };
}

int reader_plain_file(const struct reader *reader)
{
	const struct stream *first = reader->streams.items[0];
	bool is_plain = reader->streams.count == 1 && !first->is_pipe && !first->is_swapped &&
			!reader->header.features[FEATURE_COMPRESSED].present;

	return is_plain ? first->fd : -1;
}

uint64_t reader_compressed_count(const struct reader *reader)
{
	uint64_t count = 0;

	vector_each(stream, &reader->streams)
		count += (*stream)->compressed_count;
	return count;
}

bool reader_is_cut(const struct reader *reader)
{
	const struct stream *first = reader->streams.items[0];

	return first->is_cut || first->losses.features;
}

bool reader_has_losses(const struct reader *reader)
{
	vector_each(stream, &reader->streams) {
		const struct losses *losses = &(*stream)->losses;

		if ((*stream)->unfinished || losses->places || losses->cut_bytes ||
		    losses->features)
			return true;
	}
	return false;
}

double reader_progress(const struct reader *reader)
{
	if (!reader->total_size)
		return -1;
	double share = (double)reader->delivered_size / (double)reader->total_size;
	uint64_t passed = 0;

	/* Compressed records deliver more than they store. */
	vector_each(stream, &reader->streams)
		passed += (*stream)->stored.position -
			  MIN_OF((*stream)->stored.position, (*stream)->offset);
	return MIN_OF(share, (double)passed / (double)reader->total_size);
}

static bool streams_remain(const struct reader *reader)
{
	return reader->current < reader->streams.count;
}

/* Reads on in the current stream, and turns to the next when it ends. */
static struct error *streams_read(struct reader *reader, size_t limit,
				  struct run_delivery *delivery)
{
	struct stream *stream = reader->streams.items[reader->current];

	TRY(stream_read(stream, limit, delivery));
	TRY(late_names_await(stream));
	if (!stream->is_done)
		return NULL;
	stream_warn(stream, reader->warnings);
	reader->current++;
	if (!streams_remain(reader))
		return NULL;
	reader->streams.items[reader->current]->is_settled = true;
	return stream_start(reader->streams.items[reader->current], &reader->resident);
}

struct error *reader_next(struct reader *reader, struct record *record, uint64_t *position)
{
	struct run_delivery *early = &reader->early;

	for (;;) {
		for (; reader->next_run < early->runs.count; reader->next_run++) {
			struct run *run = &early->runs.items[reader->next_run];

			*position = run->position;
			if (record_next(&run->records, record)) {
				run->position += record->size;
				reader->delivered_size += record->size;
				return NULL;
			}
			storage_drop(run->storage);
		}
		early->runs.count = reader->next_run = 0;
		*record = (struct record){ 0 };
		if (!streams_remain(reader))
			return NULL;
		TRY(streams_read(reader, DELIVERY_SIZE, early));
	}
}

/* No record that has not been read yet is older than this. */
static uint64_t unread_horizon(const struct reader *reader)
{
	if (!streams_remain(reader))
		return HORIZON_END;
	/* Each stream of a folder starts at the beginning. */
	return reader->streams.count == 1 ? reader->streams.items[0]->framer.horizon : 0;
}

static struct error *reader_deliver(void *context, struct run_delivery *delivery)
{
	struct reader *reader = context;

	if (reader->early.runs.count) {
		vector_each(run, &reader->early.runs)
			vector_push(&delivery->runs, *run);
		reader->early.runs.count = 0;
	} else if (reader->spill.heap.count &&
		   spill_horizon(&reader->spill) <= unread_horizon(reader)) {
		TRY(spill_take(&reader->spill, &reader->resident, delivery));
	} else if (streams_remain(reader)) {
		const struct stream *stream = reader->streams.items[reader->current];
		bool spills = reader->resident > RESIDENT_LIMIT && stream->framer.time;

		TRY(streams_read(reader, spills ? SPILL_SIZE : DELIVERY_SIZE, delivery));
		if (spills)
			TRY(spill_add(&reader->spill, stream, delivery));
	}
	vector_each(run, &delivery->runs)
		reader->delivered_size += run->records.left;
	delivery->horizon = MIN_OF(unread_horizon(reader), spill_horizon(&reader->spill));
	spill_limit(&reader->spill, delivery);
	return NULL;
}

static struct error *reader_verify(void *context)
{
	const struct reader *reader = context;

	vector_each(stream, &reader->streams)
		TRY(stream_verify(*stream));
	return NULL;
}

struct run_source reader_source(struct reader *reader)
{
	return (struct run_source){ .deliver = reader_deliver,
				    .verify = reader_verify,
				    .context = reader,
				    .header = &reader->header };
}

struct error *reader_open_error(int code, const char *path)
{
	return error_in_perfs_words(error_system(code, "cannot open %s", path),
				    "failed to open %s: %s", path, strerror(code));
}
