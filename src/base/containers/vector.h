/* Growable arrays of any type. A zeroed vector is empty. Growth moves the items. */
#pragma once

#include "base/memory.h"

#define VECTOR(...)                                                                                \
	struct {                                                                                   \
		__VA_ARGS__ *items;                                                                \
		size_t count, capacity;                                                            \
	}

/* Makes room for `more` items after the last. */
#define vector_reserve(vector, more)                                                               \
	do {                                                                                       \
		size_t needed_ = (vector)->count + (more);                                         \
		if (UNLIKELY(needed_ > (vector)->capacity)) {                                      \
			(vector)->capacity = MAX_OF(needed_, 2 * (vector)->capacity + 4);          \
			(vector)->items = memory_resize((vector)->items, (vector)->capacity,       \
							sizeof(*(vector)->items));                 \
		}                                                                                  \
	} while (0)

#define vector_push(vector, ...)                                                                   \
	do {                                                                                       \
		__typeof__(*(vector)->items) item_ = (__VA_ARGS__);                                \
		vector_reserve(vector, 1);                                                         \
		(vector)->items[(vector)->count++] = item_;                                        \
	} while (0)

/* Adds zeroed items until there are at least `wanted`. */
#define vector_extend(vector, wanted)                                                              \
	do {                                                                                       \
		if (UNLIKELY((size_t)(wanted) > (vector)->count)) {                                \
			size_t added_ = (wanted) - (vector)->count;                                \
			vector_reserve(vector, added_);                                            \
			memset((vector)->items + (vector)->count, 0,                               \
			       added_ * sizeof(*(vector)->items));                                 \
			(vector)->count += added_;                                                 \
		}                                                                                  \
	} while (0)

#define vector_last(vector) (&(vector)->items[(vector)->count - 1])

/* Declares `item` as a pointer to each item in turn. */
#define vector_each(item, vector)                                                                  \
	for (__typeof__(*(vector)->items) *item = (vector)->items;                                 \
	     (item) && (item) < (vector)->items + (vector)->count; (item)++)

/* Drops the items for which `condition`, in which `item` points to one, is false. */
#define vector_keep(item, vector, condition)                                                       \
	do {                                                                                       \
		size_t kept_ = 0;                                                                  \
		vector_each(item, vector)                                                          \
			if (condition)                                                             \
				(vector)->items[kept_++] = *(item);                                \
		(vector)->count = kept_;                                                           \
	} while (0)

#define vector_sort(vector, compare)                                                               \
	do {                                                                                       \
		if ((vector)->count > 1)                                                           \
			qsort((vector)->items, (vector)->count, sizeof(*(vector)->items),          \
			      compare);                                                            \
	} while (0)

/* The comparison takes `context` as its third argument. */
#define vector_sort_with(vector, compare, context)                                                 \
	do {                                                                                       \
		if ((vector)->count > 1)                                                           \
			qsort_r((vector)->items, (vector)->count, sizeof(*(vector)->items),        \
				compare, context);                                                 \
	} while (0)

static inline int u64_field_compare(const void *a, const void *b, void *offset)
{
	return COMPARE(*(const uint64_t *)(a + *(size_t *)offset),
		       *(const uint64_t *)(b + *(size_t *)offset));
}

static inline int string_field_compare(const void *a, const void *b, void *offset)
{
	return strcmp(*(char *const *)(a + *(size_t *)offset),
		      *(char *const *)(b + *(size_t *)offset));
}

#define FIELD_COMPARISON(field)                                                                    \
	_Generic(field, uint64_t : u64_field_compare, const char * : string_field_compare)

/* These sort from the least to the greatest uint64_t or string: a field, or the item itself. */
#define vector_sort_by(vector, field)                                                              \
	vector_sort_with(vector, FIELD_COMPARISON((vector)->items->field),                         \
			 &(size_t){ offsetof(__typeof__(*(vector)->items), field) })
#define vector_sort_values(vector)                                                                 \
	vector_sort_with(vector, FIELD_COMPARISON(*(vector)->items), &(size_t){ 0 })

/* How many of the rising keys, which lie `stride` bytes apart, are no more than `key`. */
static inline size_t keys_count_to(const uint64_t *keys, size_t count, size_t stride, uint64_t key)
{
	size_t low = 0;

	while (low < count) {
		size_t middle = low + (count - low) / 2;

		if (*(const uint64_t *)((const char *)keys + middle * stride) <= key)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

/* The same for an array that is sorted by a field. */
#define array_count_to(items, count, field, key)                                                   \
	((count) ? keys_count_to(&(items)->field, count, sizeof(*(items)), key) : 0)

#define vector_free(vector)                                                                        \
	do {                                                                                       \
		free((vector)->items);                                                             \
		memset(vector, 0, sizeof(*(vector)));                                              \
	} while (0)

/* Frees a vector's items when it leaves its scope: `items` is its first member. */
#define AUTO_VECTOR AUTO_FREE
