/* Tracepoint formats: storing them in a recording, and showing a sample's fields by them. */
#pragma once

#include "base/warnings.h"
#include "format/sample.h"

/*
 * Makes FEATURE_TRACING_DATA from the formats, in the folder `tracefs`, of the header's
 * tracepoints. Does nothing if it has none. If `tracefs` is NULL, the formats have no fields.
 */
MUST_USE struct error *tracing_encode(struct header *header, const char *tracefs);

/* Parses the header's formats. NULL if it has none. Each thread needs its own. */
struct tracing *tracing_new(const struct header *header, struct warnings *warnings);
void tracing_free(struct tracing *tracing);

/* Turns a kernel address into a name for "%pS", or gives NULL. */
typedef const char *tracing_namer(void *context, uint64_t address, uint64_t *start);

/*
 * Adds a sample's fields as the tracepoint's print format has them, or as "name=value" pairs where
 * that fails. The text is printable. Adds nothing for an event that has no format.
 */
void tracing_format(struct tracing *tracing, const struct event *event, const struct sample *sample,
		    tracing_namer *namer, void *context, struct buffer *out);

/* Adds the names of an event's own fields, between commas. False if it has no format. */
bool tracing_format_field_names(const struct tracing *tracing, const struct event *event,
				struct buffer *out);
