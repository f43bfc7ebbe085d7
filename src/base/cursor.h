/*
 * Reads untrusted bytes, in this machine's byte order. A cursor that overruns yields zeros and
 * remembers, so one check serves all the reads before it.
 */
#pragma once

#include "base/error.h"
#include "base/text.h"

struct cursor {
	const uint8_t *at;
	size_t left;
	bool overrun;
};

static inline struct cursor cursor_of(const void *bytes, size_t size)
{
	return (struct cursor){ bytes, size, false };
}

static inline void cursor_fail(struct cursor *in)
{
	in->left = 0;
	in->overrun = true;
}

/* Skips `size` bytes and returns their start, or NULL if fewer are left. */
static inline const uint8_t *cursor_bytes(struct cursor *in, uint64_t size)
{
	const uint8_t *start = in->at;

	if (UNLIKELY(size > in->left)) {
		cursor_fail(in);
		return NULL;
	}
	if (size)
		in->at += size;
	in->left -= size;
	return start;
}

/* Like cursor_bytes(), for a count that comes from the input. */
static inline const uint8_t *cursor_array(struct cursor *in, uint64_t count, uint64_t size)
{
	uint64_t total;

	return cursor_bytes(in, __builtin_mul_overflow(count, size, &total) ? UINT64_MAX : total);
}

/* What follows the next `size` bytes. */
static inline struct cursor cursor_after(struct cursor in, uint64_t size)
{
	cursor_bytes(&in, size);
	return in;
}

/* Splits the next `size` bytes off as a cursor of their own. */
static inline struct cursor cursor_part(struct cursor *in, uint64_t size)
{
	const uint8_t *start = cursor_bytes(in, size);

	return (struct cursor){ start, in->overrun ? 0 : size, in->overrun };
}

#define DEFINE_CURSOR_READ(bits)                                                                   \
	static inline uint##bits##_t cursor_u##bits(struct cursor *in)                             \
	{                                                                                          \
		const uint8_t *bytes = cursor_bytes(in, (bits) / 8);                               \
                                                                                                   \
		return LIKELY(bytes) ? load_u##bits(bytes) : 0;                                    \
	}

DEFINE_CURSOR_READ(8)
DEFINE_CURSOR_READ(16)
DEFINE_CURSOR_READ(32)
DEFINE_CURSOR_READ(64)

/* A field of `size` bytes that holds a string, up to its first zero if it has one. */
static inline struct text cursor_padded_text(struct cursor *in, uint64_t size)
{
	const char *start = (const char *)cursor_bytes(in, size);

	return start ? (struct text){ start, strnlen(start, size) } : text_of("");
}

/* A string and the zero that ends it. */
static inline struct text cursor_text(struct cursor *in)
{
	return cursor_padded_text(in, in->left ? strnlen((const char *)in->at, in->left) + 1 : 1);
}

/* LEB128, as DWARF has it. Bits past the 64th are dropped. */
static inline uint64_t cursor_leb128(struct cursor *in, bool is_signed)
{
	uint64_t value = 0, shift = 0;
	uint8_t byte;

	do {
		byte = cursor_u8(in);
		if (shift < 64)
			value |= (uint64_t)(byte & 0x7f) << shift;
		shift += 7;
	} while (byte & 0x80);
	if (is_signed && shift < 64 && (byte & 0x40))
		value |= UINT64_MAX << shift;
	return value;
}

static inline uint64_t cursor_uleb(struct cursor *in)
{
	return cursor_leb128(in, false);
}

static inline int64_t cursor_sleb(struct cursor *in)
{
	return (int64_t)cursor_leb128(in, true);
}

static inline struct error *cursor_error(const struct cursor *in, const char *what)
{
	return in->overrun ? error_new("the %s is shorter than its fields say", what) : NULL;
}
