/* The start of a perf.data file, as it is stored. */
#pragma once

#include "format/header.h"

#define FILE_MAGIC "PERFILE2"
/* A pipe has only the first two fields. */
#define PIPE_HEADER_SIZE 16
/* Ends the preamble, after its size: see docs/internals/file-format.md. */
#define PREAMBLE_MAGIC "PERCHPRE"

struct file_section {
	uint64_t offset, size;
};

struct file_header {
	char magic[8];
	uint64_t size, attr_size;
	struct file_section attrs, data, event_types;
	uint64_t features[FEATURE_LIMIT / 64];
};
