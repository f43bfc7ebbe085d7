/* Hexadecimal digits, many at once: addresses are most of what `script` has to format. */
#pragma once

#include <string.h>

#include "base/macros.h"

#define HEX_WIDTH 16

/* A byte for each digit's value, the highest first in memory. */
static inline uint64_t hex_spread(uint32_t value)
{
	uint64_t digits = value;

	digits = (digits | digits << 16) & UINT64_C(0x0000ffff0000ffff);
	digits = (digits | digits << 8) & UINT64_C(0x00ff00ff00ff00ff);
	return __builtin_bswap64((digits | digits << 4) & UINT64_C(0x0f0f0f0f0f0f0f0f));
}

static inline size_t hex_length(uint64_t value)
{
	return HEX_WIDTH - (size_t)__builtin_clzll(value | 1) / 4;
}

/* Stores HEX_WIDTH characters: `fill`, and then the digits. */
static inline void hex_store(char *at, uint64_t value, char fill)
{
	typedef int8_t bytes __attribute__((vector_size(HEX_WIDTH)));
	typedef uint64_t halves __attribute__((vector_size(HEX_WIDTH)));
	const bytes positions = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 };
	bytes text =
		(bytes)(halves){ hex_spread((uint32_t)(value >> 32)), hex_spread((uint32_t)value) };
	bytes is_fill = positions < (int8_t)(HEX_WIDTH - hex_length(value));

	text += '0' + ((text > 9) & ('a' - '9' - 1));
	text = (text & ~is_fill) | ((int8_t)fill & is_fill);
	memcpy(at, &text, HEX_WIDTH);
}
