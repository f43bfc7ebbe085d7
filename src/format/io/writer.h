/*
 * Writes perf.data, to a file or in pipe format, plain or compressed. A file is readable after
 * every flush, so a writer that is killed loses only what came after the last. One thread at a
 * time.
 */
#pragma once

#include "format/header.h"

struct writer;

struct writer_options {
	int fd; /* borrowed */
	const char *name; /* for messages */
	bool as_pipe; /* the format that needs no seeking */
	int compression_level; /* 0 for none */
	bool holds; /* records wait for writer_release(), so that their names can go first */
} DESIGNATED;

/*
 * Writes the events, and the features that `header` has now, so that they survive a kill. The
 * header is borrowed until the writer is freed.
 */
MUST_USE struct error *writer_new(const struct writer_options *options, struct header *header,
				  struct writer **writer);
void writer_free(struct writer *writer);

/* Adds whole records. Those of the kernel's types are compressed, if anything is. */
MUST_USE struct error *writer_add(struct writer *writer, const void *records, size_t size);
/* Promises that no later record is older than one from before the previous round's end. */
MUST_USE struct error *writer_end_round(struct writer *writer);
/* Hands everything added so far to the kernel. */
MUST_USE struct error *writer_flush(struct writer *writer);

/*
 * Writes more of FEATURE_PERCH_NAMES at once, ahead of any records that are held. A pipe starts
 * with what the header has of it, and gets no more in any other way.
 */
MUST_USE struct error *writer_add_names(struct writer *writer, struct text names);
/* Holds no more records, and tells the reader that their names will follow them. */
MUST_USE struct error *writer_defer_names(struct writer *writer);
/* After the end of a round: a mark for the records so far. */
uint64_t writer_mark(const struct writer *writer);
/* Writes the held records up to a mark. */
MUST_USE struct error *writer_release(struct writer *writer, uint64_t mark);

/*
 * Completes the file with the features and build-ids that the header has now. After a failed
 * write, it makes what it can of the file: the whole records so far, with features if they fit.
 */
MUST_USE struct error *writer_finish(struct writer *writer);

/* Of the records that were compressed: their size before that, and after. */
void writer_compression(const struct writer *writer, uint64_t *plain, uint64_t *compressed);
/* The size of the output, with what is not yet flushed. */
uint64_t writer_size(const struct writer *writer);
