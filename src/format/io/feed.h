/* The bytes of a stream, a piece at a time: from a mapped file, a descriptor or a decompressor. */
#pragma once

#include "format/io/run.h"

struct feed {
	uint8_t *at; /* may be changed in place, unless the feed is mapped */
	size_t left;
	uint64_t position; /* of `at` */
	struct storage *storage; /* holds `at`, and at least the first record there */
	bool ended; /* no more bytes will be added */

	size_t *resident; /* counts the memory that storages keep in use */
	uint8_t *map;
	size_t map_size;
	uint64_t window_end;
};

/* Feeds the `size` bytes at `offset` of a file. */
MUST_USE struct error *feed_map(struct feed *feed, int fd, const char *name, uint64_t offset,
				uint64_t size);
/* Lets go of the storage. Runs may still use it. */
void feed_close(struct feed *feed);
/* Call only when no run uses the feed's storage any longer. */
void feed_free(struct feed *feed);

/* Returns room for some more bytes of a feed that is not mapped. Add those used to `left`. */
uint8_t *feed_room(struct feed *feed, size_t *size);

void feed_next_window(struct feed *feed);

static inline void feed_skip(struct feed *feed, size_t size)
{
	feed->at += size;
	feed->left -= size;
	feed->position += size;
	if (UNLIKELY(feed->map && feed->position >= feed->window_end))
		feed_next_window(feed);
}
