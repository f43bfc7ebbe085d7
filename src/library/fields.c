#include "library/fields.h"

#include "format/tracepoint/tracing.h"
#include "format/tracepoint/tracing_data.h"

/* A format file is at most a few pages, and each field of each sample takes memory. */
#define FIELD_LIMIT 256

struct format {
	VECTOR(struct declared_field {
		struct tracing_field field;
		uint32_t element_size;
	}) fields;
};

/* Takes "KEY:NUMBER;". */
static bool property_take(struct text *rest, const char *key, uint32_t *number)
{
	struct text piece;
	uint64_t value;

	if (!text_split(rest, ';', &piece) || !text_starts(text_trim(piece), key) ||
	    !text_number(text_after(text_trim(piece), strlen(key)), 10, &value) ||
	    value > RECORD_SIZE_LIMIT)
		return false;
	*number = (uint32_t)value;
	return true;
}

/* A line such as "field:unsigned long args[6]; offset:16; size:48; signed:0;". */
static bool declaration_parse(struct text line, struct arena *names, struct declared_field *out)
{
	struct tracing_field *field = &out->field;
	struct text declaration, type, name, length = { 0 };
	uint32_t is_signed = 0;
	uint64_t count;

	if (!text_starts(line, "field:") || !text_split(&line, ';', &declaration) ||
	    !property_take(&line, "offset:", &field->offset) ||
	    !property_take(&line, "size:", &field->size))
		return false;
	property_take(&line, "signed:", &is_signed);
	type = text_trim(text_after(declaration, strlen("field:")));
	if (text_ends(type, "]")) {
		length = type;
		text_split(&length, '[', &type);
		length.length -= length.length > 0;
		field->is_array = true;
	}
	for (name = text_after(type, type.length); name.data > type.data;
	     name.length++, name.data--)
		if (strchr(" \t*]", name.data[-1]))
			break;
	AUTO_FREE char *words = text_copy((struct text){ type.data, type.length - name.length });

	field->name = arena_string(names, name);
	field->is_signed = is_signed;
	field->is_relative = text_has_word(words, text_of("__rel_loc"));
	field->is_dynamic = field->is_relative || text_has_word(words, text_of("__data_loc"));
	field->is_array |= field->is_dynamic || field->size > 8;
	field->is_string =
		field->is_array && !text_has_word(words, text_of("unsigned")) &&
		(text_has_word(words, text_of("char")) || text_has_word(words, text_of("char[]")));
	out->element_size = text_number(length, 10, &count) && count && !(field->size % count) ?
				    MAX_OF(field->size / (uint32_t)count, 1) :
				    1;
	return name.length && !text_starts(name, "common_");
}

static struct format *format_new(const struct header *header, const struct event *event,
				 struct arena *names)
{
	struct format *format = ARENA_NEW(names, struct format);
	struct tracing_data data;
	struct text line;

	tracing_data_decode(header, &data);
	const struct tracepoint_format *found = tracing_data_find(&data, event);

	for (struct text rest = found ? found->contents : text_of("");
	     format->fields.count < FIELD_LIMIT && text_line(&rest, &line);) {
		struct declared_field declared = { .field.is_big_endian = data.is_big_endian };

		if (declaration_parse(line, names, &declared))
			vector_push(&format->fields, declared);
	}
	tracing_data_free(&data);
	return format;
}

/* `raw` is a copy of the sample's data that lasts as long as the value. */
static struct perch_field value_read(const struct declared_field *declared,
				     const struct sample *sample, const uint8_t *raw)
{
	const struct tracing_field *field = &declared->field;
	struct perch_field value = { .size = sizeof(value), .name = field->name };

	value.flags = (field->is_signed && !field->is_string ? PERCH_FIELD_SIGNED : 0) |
		      (field->is_string ? PERCH_FIELD_STRING :
		       field->is_array  ? PERCH_FIELD_ARRAY :
					  0) |
		      (field->is_big_endian && field->is_array ? PERCH_FIELD_BIG_ENDIAN : 0);
	if (!field->is_array) {
		value.number = tracing_field_number(field, sample);
		return value;
	}
	struct text bytes = tracing_field_bytes(field, sample);

	value.bytes = raw + (bytes.length ? (const uint8_t *)bytes.data - sample->raw : 0);
	value.length = bytes.length;
	value.element_size = declared->element_size;
	return value;
}

void fields_read(struct field_reader *reader, const struct header *header,
		 const struct event *event, const struct sample *sample, struct perch_sample *out)
{
	if (event->attr.type != PERF_TYPE_TRACEPOINT || !sample->raw_size)
		return;
	struct map_entry *known = map_insert(&reader->formats, event->index);

	if (!known->pointer)
		known->pointer = format_new(header, event, &reader->names);
	const struct format *format = known->pointer;
	size_t count = format->fields.count;
	const uint8_t *raw = arena_copy(&reader->values, sample->raw, sample->raw_size);
	struct perch_field *values = arena_allocate(&reader->values, count * sizeof(*values));
	const struct perch_field **pointers =
		arena_allocate(&reader->values, count * sizeof(void *));

	for (size_t i = 0; i < count; i++) {
		values[i] = value_read(&format->fields.items[i], sample, raw);
		pointers[i] = &values[i];
	}
	out->field_count = count;
	out->fields = pointers;
}

void field_reader_free(struct field_reader *reader)
{
	vector_each(entry, &reader->formats.entries)
		vector_free(&((struct format *)entry->pointer)->fields);
	map_free(&reader->formats);
	arena_free(&reader->names);
	arena_free(&reader->values);
}
