/* The records of one file or pipe, in stored order: framed, decompressed, swapped and checked. */
#pragma once

#include "base/warnings.h"
#include "format/io/feed.h"
#include "format/io/framer.h"

/* Compressed data may grow by this factor, once it has given EXPANSION_FREE bytes. */
#define EXPANSION_LIMIT 8192
#define EXPANSION_FREE (64 * MIB)

struct stream {
	/* Set these, and `framer`, before stream_start(). The stream owns `fd` and `name`. */
	int fd;
	char *name;
	struct header *header;
	bool is_swapped, is_pipe;
	bool may_be_cut; /* nothing says how long it should be */
	uint64_t offset, size; /* of the records, unless it is a pipe */
	bool is_cut; /* its header says that it is longer */
	const char *unfinished; /* why the records may stop short, if that is known */

	struct framer framer;
	struct feed stored, inflated;
	struct ZSTD_DCtx_s *inflater;
	struct cursor compressed; /* what the inflater has not taken yet, in `stored` */
	bool inflater_is_full, inflater_is_lost;

	uint64_t compressed_count; /* of records, which are not passed on */
	uint16_t largest[RECORD_FINISHED_ROUND + 1]; /* the sizes that are believed, by type */

	struct buffer attachment; /* see attachment_apply() */
	bool has_attachments; /* the header does, so those among the records are passed over */
	bool has_late_names; /* they follow their samples */
	bool is_survey; /* see stream_survey() */

	bool is_settled; /* the records that describe the recording are over */
	bool is_searching, is_done;
	struct losses {
		uint64_t places, bytes, first_position;
		uint64_t cut_bytes;
		uint64_t unknown_records;
		uint32_t first_unknown_type;
		/* The first record that is too short for its fields; its type is 0 if none is. */
		uint32_t short_type;
		uint64_t short_size, short_position;
		uint32_t features; /* that lie beyond the end of the file */
	} losses;
};

/* `resident` counts the memory that the stream's runs keep in use. */
MUST_USE struct error *stream_start(struct stream *stream, size_t *resident);
void stream_free(struct stream *stream);

/*
 * Delivers about `limit` bytes of records. It stops sooner when the horizon moves, the stream
 * settles or ends, or a pipe runs dry.
 */
MUST_USE struct error *stream_read(struct stream *stream, size_t limit,
				   struct run_delivery *delivery);

/*
 * Gives the header all the attachments that are left, ahead of the records. Those lie in `size`
 * bytes at `offset` of the stream's file.
 */
MUST_USE struct error *stream_survey(struct stream *stream, uint64_t offset, uint64_t size);

/* Fails if the file has become shorter than its records. */
MUST_USE struct error *stream_verify(const struct stream *stream);

/* Says what could not be read. */
void stream_warn(const struct stream *stream, struct warnings *warnings);
