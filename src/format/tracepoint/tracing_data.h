/* The container that holds a recording's tracepoint formats: FEATURE_TRACING_DATA. */
#pragma once

#include "format/header.h"

/* One tracepoint's `format` file. */
struct tracepoint_format {
	uint64_t id; /* the `config` of its events */
	struct text system, name, contents;
};

/* Everything is borrowed from the header. */
struct tracing_data {
	bool is_big_endian;
	uint8_t long_size;
	uint32_t page_size;
	VECTOR(struct tracepoint_format) formats;
	struct map formats_by_id; /* to places in `formats` */
	struct text kernel_strings; /* the `printk_formats` file */
};

/* False if the data is damaged. `out` then has the formats that come before the damage. */
bool tracing_data_decode(const struct header *header, struct tracing_data *out);
void tracing_data_free(struct tracing_data *data);

/* NULL unless the event is a tracepoint whose format is there. */
const struct tracepoint_format *tracing_data_find(const struct tracing_data *data,
						  const struct event *event);
