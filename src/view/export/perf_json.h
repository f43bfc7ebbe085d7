/* A sink that writes a recording as one JSON document, with the members that perf gives it. */
#pragma once

#include "format/io/reader.h"
#include "format/tracepoint/tracing.h"
#include "replay/replay.h"

/* Set the first group of fields, and zero the rest. */
struct perf_json {
	int fd;
	const char *name; /* for messages */
	size_t max_stack;
	uint64_t time_offset; /* is added to each sample's time */

	struct tracing *tracing;
	uint64_t size; /* written so far */
	_Atomic uint64_t samples;
	bool has_samples;
};

/* Writes all that comes before the samples. */
MUST_USE struct error *perf_json_begin(struct perf_json *json, struct reader *reader,
				       struct warnings *warnings);
struct sink perf_json_sink(struct perf_json *json);
MUST_USE struct error *perf_json_end(struct perf_json *json);
void perf_json_free(struct perf_json *json);
