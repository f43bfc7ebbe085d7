/*
 * Keeps a vector as a binary heap, whose least item is the first. `before(a, b)` takes pointers to
 * two items.
 */
#pragma once

#include "base/containers/vector.h"

#define heap_push(vector, before, ...)                                                             \
	do {                                                                                       \
		__typeof__(*(vector)->items) rising_ = (__VA_ARGS__);                              \
		size_t at_ = (vector)->count;                                                      \
		vector_reserve(vector, 1);                                                         \
		for (; at_ && before(&rising_, &(vector)->items[(at_ - 1) / 2]);                   \
		     at_ = (at_ - 1) / 2)                                                          \
			(vector)->items[at_] = (vector)->items[(at_ - 1) / 2];                     \
		(vector)->items[at_] = rising_;                                                    \
		(vector)->count++;                                                                 \
	} while (0)

/* Restores the order after the first item has grown. */
#define heap_settle(vector, before)                                                                \
	do {                                                                                       \
		__typeof__(*(vector)->items) sinking_ = (vector)->items[0];                        \
		size_t at_ = 0;                                                                    \
		for (size_t child_; (child_ = 2 * at_ + 1) < (vector)->count; at_ = child_) {      \
			child_ += child_ + 1 < (vector)->count &&                                  \
				  before(&(vector)->items[child_ + 1], &(vector)->items[child_]);  \
			if (!before(&(vector)->items[child_], &sinking_))                          \
				break;                                                             \
			(vector)->items[at_] = (vector)->items[child_];                            \
		}                                                                                  \
		(vector)->items[at_] = sinking_;                                                   \
	} while (0)

/* Removes the first item. */
#define heap_pop(vector, before)                                                                   \
	do {                                                                                       \
		(vector)->items[0] = (vector)->items[--(vector)->count];                           \
		heap_settle(vector, before);                                                       \
	} while (0)
