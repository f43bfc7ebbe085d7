#include "base/json_writer.h"

void json_add_signed(struct json_writer *json, const char *key, int64_t number)
{
	buffer_add_signed(json_begin_value(json, key), number);
}

void json_add_fraction(struct json_writer *json, const char *key, uint64_t number, unsigned digits)
{
	uint64_t unit = 1;

	for (unsigned i = 0; i < digits; i++)
		unit *= 10;
	json_add_number(json, key, number / unit);
	if (number % unit) {
		buffer_add_char(json->out, '.');
		buffer_add_decimal(json->out, number % unit, digits, '0');
	}
}

void json_add_format(struct json_writer *json, const char *key, const char *format, ...)
{
	struct buffer *out = json_begin_value(json, key);

	BUFFER_ADD_ARGUMENTS(out, format);
}

/* Adds all of a string but its closing quote. */
static void string_begin(struct buffer *out, struct text text)
{
	size_t escapes = 0, start = out->length + 1;

	buffer_add_char(out, '"');
	buffer_add_printable(out, text);
	for (size_t i = start; i < out->length; i++)
		escapes += out->data[i] == '"' || out->data[i] == '\\';
	char *from = buffer_room(out, escapes), *to = from + escapes;

	out->length += escapes;
	while (to > from) {
		*--to = *--from;
		if (*to == '"' || *to == '\\')
			*--to = '\\';
	}
}

void json_add_text(struct json_writer *json, const char *key, struct text text)
{
	string_begin(json_begin_value(json, key), text);
	buffer_add_char(json->out, '"');
}

void json_add_string(struct json_writer *json, const char *key, const char *string)
{
	if (string)
		json_add_text(json, key, text_of(string));
	else
		json_add_raw(json, key, "null");
}

void json_add_key(struct json_writer *json, struct text name, const char *suffix)
{
	string_begin(json_begin_value(json, NULL), name);
	buffer_add_string(json->out, suffix);
	buffer_add_char(json->out, '"');
	buffer_add_string(json->out, json->colon ?: ":");
	json->needs_comma = false;
}
