/* The checksum that a linker gives a binary. Recordings and binaries are matched by it. */
#pragma once

#include "base/buffer.h"

#define BUILD_ID_SIZE_LIMIT 20

struct build_id {
	uint8_t size; /* 0 when unknown */
	uint8_t bytes[BUILD_ID_SIZE_LIMIT]; /* zero past `size` */
};

/* A longer id is cut, as recordings cut it. */
static inline struct build_id build_id_of(const void *bytes, size_t size)
{
	struct build_id id = { .size = (uint8_t)MIN_OF(size, BUILD_ID_SIZE_LIMIT) };

	if (id.size)
		memcpy(id.bytes, bytes, id.size);
	return id;
}

/* Sizes are not compared: old recordings pad every id with zeros to 20 bytes. */
static inline bool build_id_equal(const struct build_id *a, const struct build_id *b)
{
	return !memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

static inline void build_id_format(const struct build_id *id, struct buffer *out)
{
	for (size_t i = 0; i < id->size; i++)
		buffer_add_hex(out, id->bytes[i], 2, '0');
}
