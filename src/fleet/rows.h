/*
 * ClickHouse's RowBinary format: little-endian numbers, and strings and arrays after their lengths.
 *
 * A reply can be cut anywhere, or end in the text of an error, and still have the status 200. So
 * each query's first column is a mark that is not text, and each caller checks that no row is
 * missing.
 */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are sent as they are");

#define ROW_MARK 255
#define SELECT_ROWS "SELECT toUInt8(255), "

/* Whether a row follows. At anything else but the end, the cursor overruns. */
static inline bool row_begin(struct cursor *in)
{
	if (!in->left)
		return false;
	if (cursor_u8(in) != ROW_MARK)
		cursor_fail(in);
	return !in->overrun;
}

static inline bool rows_are_done(const struct cursor *in)
{
	return !in->left && !in->overrun;
}

static inline struct text row_text(struct cursor *in)
{
	return cursor_padded_text(in, cursor_uleb(in));
}

static inline void row_add_text(struct buffer *out, struct text text)
{
	buffer_add_uleb(out, text.length);
	buffer_add_text(out, text);
}

/* NULL is stored as an empty string. */
static inline void row_add_string(struct buffer *out, const char *string)
{
	row_add_text(out, text_of(string ?: ""));
}
