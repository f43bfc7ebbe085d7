/*
 * Allocation that does not fail: when the system has no memory left, process_out_of_memory() is
 * called. So check every size that comes from input before it reaches these functions.
 */
#pragma once

#include <stdlib.h>

#include "base/macros.h"

/* Returns `count` zeroed elements. */
void *memory_new(size_t count, size_t size);
/* Like reallocarray(): new elements are not initialised. */
void *memory_resize(void *memory, size_t count, size_t size);
char *string_copy(const char *string);
PRINTF(1) char *string_format(const char *format, ...);

/* Passes on what a library function allocated, unless that is NULL. */
void *memory_check(void *memory);

/*
 * For a command that is about to fill many megabytes: keeps the heap in huge pages, where the
 * system allows them. That saves thousands of page faults, and many misses in the TLB.
 */
void memory_use_huge_pages(void);

#define NEW(type) ((type *)memory_new(1, sizeof(type)))

static inline void memory_release(void *variable)
{
	free(*(void **)variable);
}

/* Frees a pointer when it leaves its scope. */
#define AUTO_FREE CLEANUP(memory_release)
