/* Finds the tracepoints and fields that an analysis needs, once. Any thread may then read them. */
#pragma once

#include "format/tracepoint/tracing.h"

#define PAYLOAD_FIELD_LIMIT 8

/*
 * A tracepoint, as "system:name", and the fields that are wanted of it, between spaces.
 * One that starts with "?" may be missing, and is then NULL.
 */
struct payload_use {
	const char *event, *fields;
};

struct payload {
	int use; /* its place among the uses, or -1 */
	bool is_big_endian;
	const struct tracing_field *fields[PAYLOAD_FIELD_LIMIT];
};

/* One for each event of a header. */
struct payloads {
	struct payload *items;
	size_t count;
	struct tracing *tracing;
	uint32_t present; /* a bit for each use that the recording has */
};

/* `uses` ends with a zeroed row. Borrows from the header. Fails if a field is missing. */
MUST_USE struct error *payloads_bind(struct payloads *payloads, const struct header *header,
				     const struct payload_use *uses);
void payloads_free(struct payloads *payloads);

/*
 * The text of a sample from after `label` until `end` or its own end, for a value that only the
 * tracepoint's print format can name. It is printable, and the caller frees it. NULL if there is
 * none. This is slow, and for one thread.
 */
char *payload_text_between(struct payloads *payloads, const struct event *event,
			   const struct sample *sample, const char *label, const char *end);

/* NULL for an event that is not used. */
static inline const struct payload *payload_of(const struct payloads *payloads,
					       const struct event *event)
{
	return event->index < payloads->count && payloads->items[event->index].use >= 0 ?
		       &payloads->items[event->index] :
		       NULL;
}

/* `index` counts the use's fields. Past the last, it gives 0. */
static inline uint64_t payload_number(const struct payload *payload, size_t index,
				      const struct sample *sample)
{
	return payload->fields[index] ? tracing_field_number(payload->fields[index], sample) : 0;
}

/*
 * common_pid: the running thread's id in the root pid namespace. A sample's own ids are those of
 * the recorder's, and 0 for every thread outside it.
 */
static inline uint32_t payload_root_tid(const struct payload *payload, const struct sample *sample)
{
	struct tracing_field field = { .offset = 4,
				       .size = 4,
				       .is_big_endian = payload->is_big_endian };

	return (uint32_t)tracing_field_number(&field, sample);
}
