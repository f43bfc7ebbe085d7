/*
 * Writes values in Python's pickle format, protocol 5, which every Python from 3.8 on reads. Only
 * plain data can be written, so nothing in a recording can make Python call a function.
 */
#pragma once

#include "base/buffer.h"

/* A whole pickle is one value between these two. */
static inline void pickle_begin(struct buffer *out)
{
	buffer_add(out, "\x80\x05", 2);
}

static inline void pickle_end(struct buffer *out)
{
	buffer_add_char(out, '.');
}

/* The values between these two are a tuple. */
static inline void pickle_open(struct buffer *out)
{
	buffer_add_char(out, '(');
}

static inline void pickle_close(struct buffer *out)
{
	buffer_add_char(out, 't');
}

static inline void pickle_none(struct buffer *out)
{
	buffer_add_char(out, 'N');
}

static inline void pickle_bool(struct buffer *out, bool value)
{
	buffer_add(out, value ? "\x88" : "\x89", 1);
}

void pickle_signed(struct buffer *out, int64_t value);
void pickle_unsigned(struct buffer *out, uint64_t value);
void pickle_bytes(struct buffer *out, const void *bytes, size_t size);
void pickle_bytearray(struct buffer *out, struct text bytes);
/* A str. Bytes that are not UTF-8 become what Python's "surrogateescape" makes of them. */
void pickle_text(struct buffer *out, struct text text);
/* The same, or None for NULL. */
void pickle_string(struct buffer *out, const char *string);
