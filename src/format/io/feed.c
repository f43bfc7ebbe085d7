#include "format/io/feed.h"

#include <errno.h>
#include <sys/mman.h>

/* The page cache maps a file in pieces of up to this size. */
#define WINDOW_SIZE (2 * MIB)
#define BLOCK_SIZE MIB
#define SMALLEST_ROOM (4 * KIB)

/*
 * A part of a mapped file. Releasing it only takes its pages out of the resident set, so a record
 * that reaches into the next window stays readable.
 */
struct window {
	struct storage storage;
	uint8_t *start;
	size_t size, *resident;
};

static void window_release(struct storage *storage)
{
	struct window *window = (struct window *)storage;

	madvise(window->start, window->size, MADV_DONTNEED);
	*window->resident -= window->size;
	free(window);
}

void feed_next_window(struct feed *feed)
{
	uint64_t start = feed->position / WINDOW_SIZE * WINDOW_SIZE;
	struct window *window = NEW(struct window);
	size_t size = MIN_OF(WINDOW_SIZE, feed->map_size - start);

	*window = (struct window){ { .references = 1, .release = window_release },
				   feed->map + start,
				   size,
				   feed->resident };
	*feed->resident += size;
	storage_drop(feed->storage);
	feed->storage = &window->storage;
	feed->window_end = start + WINDOW_SIZE;
}

struct error *feed_map(struct feed *feed, int fd, const char *name, uint64_t offset, uint64_t size)
{
	feed->position = offset;
	feed->ended = true;
	if (!size)
		return NULL;
	uint8_t *map = mmap(NULL, offset + size, PROT_READ, MAP_SHARED, fd, 0);

	if (map == MAP_FAILED)
		return error_system(errno, "cannot map %s", name);
	/* What is not yet cached is then read in large pieces, which are far cheaper to map. */
	madvise(map, offset + size, MADV_HUGEPAGE);
	feed->map = map;
	feed->map_size = offset + size;
	feed->at = map + offset;
	feed->left = size;
	feed_next_window(feed);
	return NULL;
}

void feed_close(struct feed *feed)
{
	storage_drop(feed->storage);
	feed->storage = NULL;
	feed->left = 0;
}

void feed_free(struct feed *feed)
{
	feed_close(feed);
	if (feed->map)
		munmap(feed->map, feed->map_size);
	*feed = (struct feed){ 0 };
}

uint8_t *feed_room(struct feed *feed, size_t *size)
{
	struct block *block = (struct block *)feed->storage;

	*size = block ? block->capacity - (size_t)(feed->at - block->bytes) - feed->left : 0;
	if (*size < SMALLEST_ROOM) {
		/* Doubling keeps a very large record from being copied over and over. */
		block = block_new(MAX_OF(BLOCK_SIZE, 2 * feed->left), feed->resident);
		if (feed->left)
			memcpy(block->bytes, feed->at, feed->left);
		storage_drop(feed->storage);
		feed->storage = &block->storage;
		feed->at = block->bytes;
		*size = block->capacity - feed->left;
	}
	return feed->at + feed->left;
}
