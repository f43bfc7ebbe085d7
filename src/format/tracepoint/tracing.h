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
/* From now on, tracing_format() uses no print format. */
void tracing_show_raw(struct tracing *tracing);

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

/* A name that a print format gives to a value of a field, or to some of its bits. */
struct tracing_name {
	const char *field, *name;
	const char *separator; /* between the names of bits; NULL for the name of a whole value */
	uint64_t value;
};

typedef VECTOR(struct tracing_name) tracing_names;

/* Adds those of an event. The strings belong to `tracing`. */
void tracing_list_names(const struct tracing *tracing, const struct event *event,
			tracing_names *out);

struct tracing_field {
	const char *name, *type; /* the type as C has it: "const char *", "__data_loc char[]" */
	uint32_t offset, size;
	bool is_signed, is_array, is_string;
	bool is_dynamic, is_relative; /* it holds only the place of its bytes, and from where */
	bool is_big_endian;
};

struct tracing_layout {
	const char *system, *name;
	VECTOR(struct tracing_field) fields; /* without the common ones */
};

/* Belongs to `tracing`, and any thread may read it. NULL for an event that has no format. */
const struct tracing_layout *tracing_layout(const struct tracing *tracing,
					    const struct event *event);
/* NULL if there is no such field, or no layout. */
const struct tracing_field *tracing_field_find(const struct tracing_layout *layout,
					       const char *name);

/* With its sign extended. 0 if the sample is too short. */
static inline uint64_t tracing_field_number(const struct tracing_field *field,
					    const struct sample *sample)
{
	uint64_t value = 0;

	/* Most fields are an int. */
	if (LIKELY(field->size == 4 && !field->is_big_endian &&
		   (uint64_t)field->offset + 4 <= sample->raw_size)) {
		value = load_u32(sample->raw + field->offset);
		return field->is_signed ? (uint64_t)(int32_t)value : value;
	}
	if (!field->size || field->size > 8 || field->offset + field->size > sample->raw_size)
		return 0;
	unsigned unused = 64 - 8 * field->size;

	/* A whole word is a single load, and the shifts drop what lies beyond the field. */
	if (field->offset + sizeof(value) <= sample->raw_size)
		value = load_u64(sample->raw + field->offset);
	else
		memcpy(&value, sample->raw + field->offset, field->size);
	value = field->is_big_endian ? __builtin_bswap64(value) : value << unused;
	return field->is_signed ? (uint64_t)((int64_t)value >> unused) : value >> unused;
}

/* All the bytes of a field. Empty if the sample is too short. */
static inline struct text tracing_field_room(const struct tracing_field *field,
					     const struct sample *sample)
{
	uint32_t offset = field->offset, size = field->size;

	if (field->is_dynamic) {
		uint32_t place = (uint32_t)tracing_field_number(field, sample);

		offset = (field->is_relative ? offset + size : 0) + (uint16_t)place;
		size = place >> 16;
	}
	if (!sample->raw || offset + size > sample->raw_size)
		return text_of("");
	return (struct text){ (const char *)sample->raw + offset,
			      field->size ? size : sample->raw_size - offset };
}

/* The same, but a string ends before its zero. */
static inline struct text tracing_field_bytes(const struct tracing_field *field,
					      const struct sample *sample)
{
	struct text room = tracing_field_room(field, sample);

	return (struct text){ room.data,
			      field->is_string ? strnlen(room.data, room.length) : room.length };
}
