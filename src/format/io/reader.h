/*
 * Reads a recording: a file, a pipe or a folder of `perf record --threads`. Whatever its form,
 * records come out whole, decompressed and in this machine's byte order. Damage becomes a warning
 * that says what was skipped. For one thread at a time.
 */
#pragma once

#include <time.h>

#include "base/warnings.h"
#include "format/io/run.h"

struct reader;

/* Opens `path`, or standard input for "-", and reads the header. */
MUST_USE struct error *reader_open(const char *path, struct warnings *warnings,
				   struct reader **reader);
/* The same, but a recording without events will do. */
MUST_USE struct error *reader_open_any(const char *path, struct warnings *warnings,
				       struct reader **reader);
void reader_close(struct reader *reader);

/*
 * Holds all that a pipe announces before its first sample. It gains whatever is announced later
 * as the records are read, and those records are passed on too.
 */
struct header *reader_header(struct reader *reader);
/* The path, or "standard input". */
const char *reader_name(const struct reader *reader);

/* Where a file keeps its records. All 0 for a pipe. */
struct reader_layout {
	bool is_pipe;
	uint64_t data_offset, data_size;
	time_t modified;
};

struct reader_layout reader_layout(const struct reader *reader);

/* The descriptor of a file that holds each record as it is, at its position; or else -1. */
int reader_plain_file(const struct reader *reader);

/*
 * Use one of these two. The first gives records in the order in which they are stored, each valid
 * until the next call, with its place in the file. At the end, `record->bytes` is NULL.
 */
MUST_USE struct error *reader_next(struct reader *reader, struct record *record,
				   uint64_t *position);
/* The second gives runs, for putting in time order. */
struct run_source reader_source(struct reader *reader);

/* How many COMPRESSED and COMPRESSED2 records have been replaced by their contents. */
uint64_t reader_compressed_count(const struct reader *reader);

/* Whether a file that its recorder finished has since lost its end. */
bool reader_is_cut(const struct reader *reader);
/* Whether what has been read so far was damaged or cut short. */
bool reader_has_losses(const struct reader *reader);

/* The share of the input that has been read, from 0 to 1, or a negative number for a pipe. */
double reader_progress(const struct reader *reader);

/* The error for a recording that cannot be opened. */
MUST_USE struct error *reader_open_error(int code, const char *path);
