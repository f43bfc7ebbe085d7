/* A growable run of bytes, for building records and text. A zeroed buffer is empty. */
#pragma once

#include <stdarg.h>

#include "base/memory.h"
#include "base/text.h"

struct buffer {
	char *data;
	size_t length, capacity;
};

void buffer_grow(struct buffer *buffer, size_t more);
void buffer_free(struct buffer *buffer);

#define AUTO_BUFFER CLEANUP(buffer_free)

/* Returns room for `more` bytes after the last. The caller adds what it uses to `length`. */
static inline char *buffer_room(struct buffer *buffer, size_t more)
{
	if (UNLIKELY(buffer->capacity - buffer->length <= more))
		buffer_grow(buffer, more);
	return buffer->data + buffer->length;
}

static inline void buffer_add(struct buffer *buffer, const void *bytes, size_t count)
{
	if (count)
		memcpy(buffer_room(buffer, count), bytes, count);
	buffer->length += count;
}

static inline void buffer_fill(struct buffer *buffer, char byte, size_t count)
{
	memset(buffer_room(buffer, count), byte, count);
	buffer->length += count;
}

static inline void buffer_add_char(struct buffer *buffer, char character)
{
	buffer_add(buffer, &character, 1);
}

static inline void buffer_add_text(struct buffer *buffer, struct text text)
{
	buffer_add(buffer, text.data, text.length);
}

static inline void buffer_add_string(struct buffer *buffer, const char *string)
{
	buffer_add_text(buffer, text_of(string));
}

/* Binary numbers, in this machine's byte order. */
static inline void buffer_add_u16(struct buffer *buffer, uint16_t value)
{
	buffer_add(buffer, &value, sizeof(value));
}

static inline void buffer_add_u32(struct buffer *buffer, uint32_t value)
{
	buffer_add(buffer, &value, sizeof(value));
}

static inline void buffer_add_u64(struct buffer *buffer, uint64_t value)
{
	buffer_add(buffer, &value, sizeof(value));
}

static inline void buffer_add_uleb(struct buffer *buffer, uint64_t value)
{
	char *at = buffer_room(buffer, 10);

	for (; value >= 0x80; value >>= 7)
		*at++ = (char)(value | 0x80);
	*at++ = (char)value;
	buffer->length = (size_t)(at - buffer->data);
}

/* `difference` is signed, and may have wrapped around. */
void buffer_add_sleb(struct buffer *out, uint64_t difference);

static inline struct text buffer_text(const struct buffer *buffer)
{
	return (struct text){ buffer->data ? buffer->data : "", buffer->length };
}

/* The contents as a C string, valid until the buffer changes. */
const char *buffer_string(struct buffer *buffer);
/* The contents as a C string that the caller frees. The buffer is left empty. */
char *buffer_take(struct buffer *buffer);

/* Adds text in an encoding that iconv knows, as UTF-8. What is no character there is left out. */
bool buffer_add_decoded(struct buffer *buffer, struct text text, const char *encoding);

PRINTF(2) void buffer_format(struct buffer *buffer, const char *format, ...);
void buffer_format_list(struct buffer *buffer, const char *format, va_list arguments)
	__attribute__((format(printf, 2, 0)));

/* In a variadic function, formats the arguments that follow its `format` parameter. */
#define BUFFER_ADD_ARGUMENTS(buffer, format)                                                       \
	do {                                                                                       \
		va_list arguments_;                                                                \
		va_start(arguments_, format);                                                      \
		buffer_format_list(buffer, format, arguments_);                                    \
		va_end(arguments_);                                                                \
	} while (0)

/* "%*lu" and "%*lx", several times faster than printf. `fill` pads on the left. */
void buffer_add_decimal(struct buffer *buffer, uint64_t value, size_t width, char fill);
void buffer_add_hex(struct buffer *buffer, uint64_t value, size_t width, char fill);
void buffer_add_signed(struct buffer *buffer, int64_t value);

/*
 * Pads what was added since `start` with spaces, as "%*s" does: on the left for a positive width,
 * and on the right for a negative one.
 */
void buffer_pad(struct buffer *buffer, size_t start, int width);

/*
 * Adds a name from untrusted input so that it cannot drive a terminal or break a line: control
 * characters, and bytes that are not UTF-8, become "\xNN".
 */
void buffer_add_printable(struct buffer *buffer, struct text text);
/* The same for all that a format gives, but for a new line that ends the format itself. */
PRINTF(2) void buffer_format_printable(struct buffer *buffer, const char *format, ...);
/* The length of the printable UTF-8 character of several bytes that starts `text`, or 0. */
size_t wide_character_length(struct text text);
