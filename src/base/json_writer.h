/*
 * Writes JSON to a buffer, and puts the commas in. Each function that takes a `key` adds a member
 * of an object, or with NULL an element of an array. Such a key is not escaped: for one that comes
 * from input, call json_add_key() first. The buffer may be emptied between any two calls.
 */
#pragma once

#include "base/buffer.h"

struct json_writer {
	struct buffer *out;
	const char
		*colon; /* such as ": ", and then a space follows each comma; NULL for no spaces */
	bool needs_comma;
};

/* Starts a value, which the caller then adds to the buffer that this returns. */
static inline struct buffer *json_begin_value(struct json_writer *json, const char *key)
{
	struct buffer *out = json->out;
	size_t length = key ? strlen(key) : 0;
	char *at = buffer_room(out, length + sizeof(", \"\":"));

	if (json->needs_comma)
		*at++ = ',';
	if (UNLIKELY(json->colon) && json->needs_comma)
		*at++ = ' ';
	if (key) {
		*at++ = '"';
		at = (char *)memcpy(at, key, length) + length;
		*at++ = '"';
		if (LIKELY(!json->colon))
			*at++ = ':';
	}
	out->length = (size_t)(at - out->data);
	if (UNLIKELY(json->colon) && key)
		buffer_add_string(out, json->colon);
	json->needs_comma = true;
	return out;
}

/* `bracket` is '{' or '['. */
static inline void json_open(struct json_writer *json, const char *key, char bracket)
{
	buffer_add_char(json_begin_value(json, key), bracket);
	json->needs_comma = false;
}

/* Closes one or more. After a final newline, as in "]}\n", the next document may start. */
static inline void json_close(struct json_writer *json, const char *brackets)
{
	buffer_add_string(json->out, brackets);
	json->needs_comma = brackets[strlen(brackets) - 1] != '\n';
}

/* Puts the next member or element, which must follow, on a new line. */
static inline void json_break_line(struct json_writer *json)
{
	buffer_add(json->out, &",\n"[!json->needs_comma], 1 + (size_t)json->needs_comma);
	json->needs_comma = false;
}

/* Adds what is JSON already: a value, or without a key also several elements or members. */
static inline void json_add_raw(struct json_writer *json, const char *key, const char *raw)
{
	buffer_add_string(json_begin_value(json, key), raw);
}

static inline void json_add_bool(struct json_writer *json, const char *key, bool value)
{
	json_add_raw(json, key, value ? "true" : "false");
}

static inline void json_add_number(struct json_writer *json, const char *key, uint64_t number)
{
	buffer_add_decimal(json_begin_value(json, key), number, 0, 0);
}

void json_add_signed(struct json_writer *json, const char *key, int64_t number);
/* Adds number / 10^digits, exactly. */
void json_add_fraction(struct json_writer *json, const char *key, uint64_t number, unsigned digits);
/* The format must give a value, such as "%.4f" or "\"%#lx\"". */
PRINTF(3) void json_add_format(struct json_writer *json, const char *key, const char *format, ...);

/* These take any bytes, and treat them as buffer_add_printable() does. A NULL string is null. */
void json_add_text(struct json_writer *json, const char *key, struct text text);
void json_add_string(struct json_writer *json, const char *key, const char *string);
/* The two parts make one key, whose value is added next. */
void json_add_key(struct json_writer *json, struct text name, const char *suffix);
