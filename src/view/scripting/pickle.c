#include "view/scripting/pickle.h"

#include <endian.h>

enum opcode {
	OPCODE_BYTES = 'B',
	OPCODE_INT = 'J',
	OPCODE_UNICODE = 'X',
	OPCODE_LONG = 0x8a,
	OPCODE_BYTEARRAY = 0x96,
};

static void opcode_add(struct buffer *out, enum opcode opcode, uint32_t argument)
{
	buffer_add_char(out, (char)opcode);
	buffer_add_u32(out, htole32(argument));
}

/* Nine bytes in two's complement hold any 64-bit number, with or without a sign. */
static void long_add(struct buffer *out, uint64_t bits, bool is_negative)
{
	buffer_add(out, (uint8_t[]){ OPCODE_LONG, 9 }, 2);
	buffer_add_u64(out, htole64(bits));
	buffer_add_char(out, (char)-is_negative);
}

void pickle_signed(struct buffer *out, int64_t value)
{
	if (value == (int32_t)value)
		opcode_add(out, OPCODE_INT, (uint32_t)value);
	else
		long_add(out, (uint64_t)value, value < 0);
}

void pickle_unsigned(struct buffer *out, uint64_t value)
{
	if (value <= INT32_MAX)
		opcode_add(out, OPCODE_INT, (uint32_t)value);
	else
		long_add(out, value, false);
}

void pickle_bytes(struct buffer *out, const void *bytes, size_t size)
{
	opcode_add(out, OPCODE_BYTES, (uint32_t)size);
	buffer_add(out, bytes, size);
}

void pickle_bytearray(struct buffer *out, struct text bytes)
{
	buffer_add_char(out, (char)OPCODE_BYTEARRAY);
	buffer_add_u64(out, htole64(bytes.length));
	buffer_add_text(out, bytes);
}

void pickle_text(struct buffer *out, struct text text)
{
	opcode_add(out, OPCODE_UNICODE, 0);
	size_t start = out->length;

	while (text.length) {
		uint8_t byte = (uint8_t)text.data[0];
		size_t length = 0;

		while (length < text.length && (uint8_t)text.data[length] < 0x80)
			length++;
		length = length ?: wide_character_length(text);
		if (length) /* or else the byte becomes the character U+DC00 + byte */
			buffer_add(out, text.data, length);
		else
			buffer_add(out, (uint8_t[]){ 0xed, 0xb0 | byte >> 6, byte & 0xbf }, 3);
		text = text_after(text, length ?: 1);
	}
	uint32_t size = htole32((uint32_t)(out->length - start));

	memcpy(out->data + start - sizeof(size), &size, sizeof(size));
}

void pickle_string(struct buffer *out, const char *string)
{
	if (string)
		pickle_text(out, text_of(string));
	else
		pickle_none(out);
}
