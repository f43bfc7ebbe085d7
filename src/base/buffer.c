#include "base/buffer.h"

#include <iconv.h>
#include <stdio.h>

#include "base/hex.h"

void buffer_grow(struct buffer *buffer, size_t more)
{
	size_t needed = buffer->length + more + 1; /* buffer_string() adds a zero */

	buffer->capacity = MAX_OF(needed, 2 * buffer->capacity + 64);
	buffer->data = memory_resize(buffer->data, buffer->capacity, 1);
}

void buffer_free(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){ 0 };
}

const char *buffer_string(struct buffer *buffer)
{
	*buffer_room(buffer, 0) = '\0';
	return buffer->data;
}

char *buffer_take(struct buffer *buffer)
{
	char *string = (char *)buffer_string(buffer);

	*buffer = (struct buffer){ 0 };
	return string;
}

void buffer_format_list(struct buffer *buffer, const char *format, va_list arguments)
{
	for (size_t wanted = 0;;) {
		char *end = buffer_room(buffer, wanted);
		size_t room = buffer->capacity - buffer->length;
		va_list copy;

		va_copy(copy, arguments);
		int length = vsnprintf(end, room, format, copy);
		va_end(copy);
		wanted = length < 0 ? 0 : (size_t)length;
		if (wanted < room) {
			buffer->length += wanted;
			return;
		}
	}
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
	BUFFER_ADD_ARGUMENTS(buffer, format);
}

/* Adds the padding before `count` digits, and returns their place. */
static inline char *digits_room(struct buffer *buffer, size_t count, size_t width, char fill)
{
	size_t length = MAX_OF(count, width);
	char *at = buffer_room(buffer, length + HEX_WIDTH);

	/* Stores of one size cost less than a call. */
	for (size_t i = 0; i + count < length; i += HEX_WIDTH)
		memset(at + i, fill, HEX_WIDTH);
	buffer->length += length;
	return at + length - count;
}

void buffer_add_decimal(struct buffer *buffer, uint64_t value, size_t width, char fill)
{
	size_t count = 1;

	for (uint64_t tenth = value / 10, power = 1; power <= tenth; power *= 10)
		count++;
	for (char *digits = digits_room(buffer, count, width, fill); count--; value /= 10)
		digits[count] = (char)('0' + value % 10);
}

void buffer_add_hex(struct buffer *buffer, uint64_t value, size_t width, char fill)
{
	size_t count = hex_length(value);

	hex_store(digits_room(buffer, count, width, fill), value << 4 * (HEX_WIDTH - count), '0');
}

void buffer_add_signed(struct buffer *buffer, int64_t value)
{
	if (value < 0)
		buffer_add_char(buffer, '-');
	buffer_add_decimal(buffer, value < 0 ? -(uint64_t)value : (uint64_t)value, 0, 0);
}

void buffer_pad(struct buffer *buffer, size_t start, int width)
{
	size_t length = buffer->length - start, wanted = (size_t)abs(width);

	if (length >= wanted)
		return;
	buffer_fill(buffer, ' ', wanted - length);
	if (width > 0) {
		memmove(buffer->data + start + wanted - length, buffer->data + start, length);
		memset(buffer->data + start, ' ', wanted - length);
	}
}

size_t wide_character_length(struct text text)
{
	static const uint32_t smallest[] = { [2] = 0xa0, [3] = 0x800, [4] = 0x10000 };
	uint32_t code = (uint8_t)text.data[0];
	size_t length = (size_t)__builtin_clz(~(code << 24));

	if (length < 2 || length > 4 || length > text.length)
		return 0;
	code &= 0x7fU >> length;
	for (size_t i = 1; i < length; i++) {
		if ((text.data[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text.data[i] & 0x3f);
	}
	bool surrogate = code >= 0xd800 && code <= 0xdfff;

	return code >= smallest[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

/* How many bytes at the start of `text` are printable ASCII. */
static size_t plain_length(struct text text)
{
	const uint64_t ones = UINT64_C(0x0101010101010101);
	size_t plain = 0;

	/* Eight at once. The last eight may overlap those before them. */
	while (text.length >= 8 && plain < text.length) {
		size_t start = MIN_OF(plain, text.length - 8);
		uint64_t bytes = load_u64(text.data + start);

		if (((bytes - ' ' * ones) | (bytes + ones)) & 0x80 * ones)
			break;
		plain = start + 8;
	}
	while (plain < text.length && (uint8_t)(text.data[plain] - ' ') <= '~' - ' ')
		plain++;
	return plain;
}

void buffer_add_printable(struct buffer *buffer, struct text text)
{
	while (text.length) {
		size_t plain = plain_length(text);

		if (!plain)
			plain = wide_character_length(text);
		if (plain)
			buffer_add(buffer, text.data, plain);
		else
			buffer_format(buffer, "\\x%02x", (uint8_t)text.data[0]);
		text = text_after(text, plain ?: 1);
	}
}

void buffer_format_printable(struct buffer *buffer, const char *format, ...)
{
	AUTO_BUFFER struct buffer raw = { 0 };
	bool ends_line = text_ends(text_of(format), "\n");

	BUFFER_ADD_ARGUMENTS(&raw, format);
	buffer_add_printable(buffer, (struct text){ raw.data, raw.length - ends_line });
	buffer_fill(buffer, '\n', ends_line);
}

void buffer_add_sleb(struct buffer *out, uint64_t difference)
{
	int64_t value = (int64_t)difference;

	for (; value < -0x40 || value >= 0x40; value >>= 7)
		buffer_add_char(out, (char)(value | 0x80));
	buffer_add_char(out, (char)(value & 0x7f));
}

bool buffer_add_decoded(struct buffer *buffer, struct text text, const char *encoding)
{
	iconv_t converter = iconv_open("UTF-8//IGNORE", encoding);
	size_t room = 2 * text.length;
	char *in = (char *)text.data, *out = buffer_room(buffer, room);

	if ((intptr_t)converter == -1)
		return false;
	iconv(converter, &in, &text.length, &out, &room);
	iconv_close(converter);
	buffer->length = (size_t)(out - buffer->data);
	return true;
}
