/* Sorts many items by numbers, several times as fast as comparing them does. */
#pragma once

#include "base/memory.h"

/* The numbers of some items, in the order so far. */
struct radix {
	uint64_t *order; /* the low half of each is a number */
	size_t count;
};

/* Starts with the items in the order of their numbers. The caller frees `order`. */
struct radix radix_of(size_t count);

/*
 * Sorts by a uint64_t in each item, which are `stride` bytes apart from `keys` on. Items with one
 * key keep their order, so sort by the key that matters most last.
 */
void radix_sort(struct radix *radix, const uint64_t *keys, size_t stride);
