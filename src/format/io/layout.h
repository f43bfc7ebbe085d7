/* Reads what surrounds the records of a perf.data file: its events, features and preamble. */
#pragma once

#include "format/io/file_header.h"
#include "format/io/stream.h"

/* Sets the stream's `is_swapped`, and `*is_pipe_format`, from its first PIPE_HEADER_SIZE bytes. */
MUST_USE struct error *layout_identify(struct stream *stream, const uint8_t *start, size_t size,
				       bool *is_pipe_format);

/* Fills the stream's header, and says where in the stream its records are. */
MUST_USE struct error *layout_read(struct stream *stream, uint64_t file_size);
