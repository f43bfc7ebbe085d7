/*
 * Shortens the search of a large array that is sorted by addresses, which would miss the cache at
 * every step. It divides the addresses into even buckets, and knows where each starts in the array.
 */
#pragma once

#include "base/memory.h"

#define BUCKET_INDEX_SMALLEST_ARRAY 512
#define BUCKET_ITEMS 4

/* Zeroed, it shortens nothing. */
struct bucket_index {
	uint32_t *firsts; /* for each bucket, and after the last: how many items lie before it */
	uint64_t base, last_bucket;
	unsigned shift;
};

static inline uint64_t bucket_index_find(const struct bucket_index *buckets, uint64_t address)
{
	return MIN_OF((MAX_OF(address, buckets->base) - buckets->base) >> buckets->shift,
		      buckets->last_bucket);
}

/* An array that is not in order gets an index that stays within it. */
static inline struct bucket_index bucket_index_of(const void *array, size_t count,
						  uint64_t (*address_at)(const void *array,
									 size_t position))
{
	if (count < BUCKET_INDEX_SMALLEST_ARRAY || count > UINT32_MAX)
		return (struct bucket_index){ 0 };
	struct bucket_index buckets = { .base = address_at(array, 0) };

	for (buckets.last_bucket = address_at(array, count - 1) - buckets.base;
	     buckets.last_bucket > count / BUCKET_ITEMS; buckets.last_bucket /= 2)
		buckets.shift++;
	buckets.firsts = memory_new(buckets.last_bucket + 2, sizeof(*buckets.firsts));
	for (size_t i = 0; i < count; i++)
		buckets.firsts[bucket_index_find(&buckets, address_at(array, i)) + 1] =
			(uint32_t)i + 1;
	for (size_t bucket = 1; bucket <= buckets.last_bucket + 1; bucket++)
		buckets.firsts[bucket] = MAX_OF(buckets.firsts[bucket], buckets.firsts[bucket - 1]);
	return buckets;
}

/*
 * Where to search for the last item that is not above `address`. Returns the first position, and
 * lessens `*count` from that of all items.
 */
static inline size_t bucket_index_narrow(const struct bucket_index *buckets, uint64_t address,
					 size_t *count)
{
	if (!buckets->firsts)
		return 0;
	const uint32_t *firsts = &buckets->firsts[bucket_index_find(buckets, address)];
	size_t first = MAX_OF(firsts[0], 1) - 1;

	*count = firsts[1] - first;
	return first;
}

/* Starts to fetch what a search reads: step 0 the index, and step 1 the items, of `size` bytes. */
#define BUCKET_INDEX_FETCH_STEPS 2
static inline void bucket_index_fetch(const struct bucket_index *buckets, uint64_t address,
				      unsigned step, const void *items, size_t size)
{
	size_t count = 0;

	if (!step) {
		prefetch(&buckets->firsts[bucket_index_find(buckets, address)]);
		return;
	}
	const char *first =
		(const char *)items + size * bucket_index_narrow(buckets, address, &count);

	prefetch(first);
	prefetch(first + size * (count / 2));
	prefetch(first + size * count - 1);
}
