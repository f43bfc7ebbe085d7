/* The kernel's allocations as tables, in the layout of perf kmem stat. */
#pragma once

#include "analysis/events/kmem.h"

struct kmem_style {
	/* Keys between commas, or NULL for the usual ones. */
	const char *sort[KMEM_ALLOCATOR_COUNT][KMEM_GROUPING_COUNT];
	uint64_t lines[KMEM_GROUPING_COUNT]; /* 0 for all */
	bool shows_addresses;
} DESIGNATED;

MUST_USE struct error *kmem_sort_check(enum kmem_allocator allocator, const char *keys);
/* Sorts the rows, and prints them to standard output. */
MUST_USE struct error *kmem_print(struct kmem *kmem, const struct kmem_style *style);
