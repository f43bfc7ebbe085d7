/* Reads what surrounds the records of a perf.data file: its events, features and preamble. */
#pragma once

#include "format/stream.h"

/* What both a file and a pipe start with: the magic number, and the size of the header. */
#define LAYOUT_START_SIZE 16

/* Sets the stream's `is_swapped`, and `*is_pipe_format`, from those first bytes. */
MUST_USE struct error *layout_identify(struct stream *stream, const uint8_t *start, size_t size,
				       bool *is_pipe_format);

/* Fills the stream's header, and says where in the stream its records are. */
MUST_USE struct error *layout_read(struct stream *stream, uint64_t file_size);
