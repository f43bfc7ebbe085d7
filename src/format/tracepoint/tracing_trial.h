/*
 * libtraceevent believes what it is given: a damaged format can crash it or keep it busy for ever,
 * and a sound one can send it outside a sample. So formats are tried in a child process first, and
 * only those are used whose reads stay within TRACING_SAMPLE_ROOM for any sample.
 */
#pragma once

#include <event-parse.h>

#include "format/tracepoint/tracing_data.h"

/* A sample must be copied to the start of this many zeros. */
#define TRACING_SAMPLE_ROOM MIB

enum format_use {
	FORMAT_UNUSABLE,
	FORMAT_FIELDS, /* without its print format */
	FORMAT_WHOLE,
};

struct format_trial {
	const struct tracepoint_format *format;
	uint8_t use; /* enum format_use */
};

/* Sets the `use` of each, which starts as 0. `parser` is left as it was. */
void formats_try(struct tep_handle *parser, struct format_trial *trials, size_t count);

/* NULL on failure. For one thread of the process at a time, as is formats_try(). */
struct tep_event *format_parse(struct tep_handle *parser, const struct tracepoint_format *format,
			       enum format_use use);
