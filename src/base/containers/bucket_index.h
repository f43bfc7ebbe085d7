/*
 * Shortens the search of a large array that is sorted by addresses, which would miss the cache at
 * every step. It divides the addresses evenly, and knows where each part starts in the array.
 */
#pragma once

#include "base/memory.h"

#define GUIDE_SMALLEST_ARRAY 512
#define GUIDE_PART_ITEMS 4

/* Zeroed, it shortens nothing. */
struct guide {
	uint32_t *firsts; /* for each part, and after the last: how many items lie before it */
	uint64_t base, last_part;
	unsigned shift;
};

static inline uint64_t guide_part(const struct guide *guide, uint64_t address)
{
	return MIN_OF((MAX_OF(address, guide->base) - guide->base) >> guide->shift,
		      guide->last_part);
}

/* An array that is not in order gets a guide that stays within it. */
static inline struct guide guide_of(const void *array, size_t count,
				    uint64_t (*address_at)(const void *array, size_t position))
{
	if (count < GUIDE_SMALLEST_ARRAY || count > UINT32_MAX)
		return (struct guide){ 0 };
	struct guide guide = { .base = address_at(array, 0) };

	for (guide.last_part = address_at(array, count - 1) - guide.base;
	     guide.last_part > count / GUIDE_PART_ITEMS; guide.last_part /= 2)
		guide.shift++;
	guide.firsts = memory_new(guide.last_part + 2, sizeof(*guide.firsts));
	for (size_t i = 0; i < count; i++)
		guide.firsts[guide_part(&guide, address_at(array, i)) + 1] = (uint32_t)i + 1;
	for (size_t part = 1; part <= guide.last_part + 1; part++)
		guide.firsts[part] = MAX_OF(guide.firsts[part], guide.firsts[part - 1]);
	return guide;
}

/*
 * Where to search for the last item that is not above `address`. Returns the first position, and
 * lessens `*count` from that of all items.
 */
static inline size_t guide_narrow(const struct guide *guide, uint64_t address, size_t *count)
{
	if (!guide->firsts)
		return 0;
	const uint32_t *firsts = &guide->firsts[guide_part(guide, address)];
	size_t first = MAX_OF(firsts[0], 1) - 1;

	*count = firsts[1] - first;
	return first;
}

/* Starts to fetch what a search reads: step 0 the guide, and step 1 the items, of `size` bytes. */
#define GUIDE_FETCH_STEPS 2
static inline void guide_fetch(const struct guide *guide, uint64_t address, unsigned step,
			       const void *items, size_t size)
{
	size_t count = 0;

	if (!step) {
		prefetch(&guide->firsts[guide_part(guide, address)]);
		return;
	}
	const char *first = (const char *)items + size * guide_narrow(guide, address, &count);

	prefetch(first);
	prefetch(first + size * (count / 2));
	prefetch(first + size * count - 1);
}
