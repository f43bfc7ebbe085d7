#include "base/memory.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/os/process.h"

/* A table that outgrows this leaves the heap, and from then on grows without being copied. */
#define HEAP_RESERVE (64 * MIB)
#define LARGE_SIZE (8 * MIB)
#define HUGE_PAGE_SIZE (2 * MIB)

/* The heap up to here has been told to use huge pages. NULL if it is not to. */
static char *_Atomic heap_advised;

/* The heap grows far ahead of its use, and each new part comes without that advice. */
static inline void heap_advise(void)
{
	char *start = heap_advised, *end = start ? sbrk(0) : NULL;

	if (LIKELY(start == end))
		return;
	heap_advised = end;
	start -= (uintptr_t)start % (size_t)getpagesize();
	if (start < end)
		madvise(start, (size_t)(end - start), MADV_HUGEPAGE);
}

void memory_use_huge_pages(void)
{
	/* Only the main heap has a known place. Workers allocate too seldom to queue for it. */
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, LARGE_SIZE);
	mallopt(M_TOP_PAD, HEAP_RESERVE);
	mallopt(M_TRIM_THRESHOLD, 8 * HEAP_RESERVE);
	char *start = sbrk(0);
	void *volatile growth = malloc(MIB);

	/* A limit on address space may leave no room for the reserve. */
	if (!growth)
		mallopt(M_TOP_PAD, MIB);
	free(growth);
	heap_advised = start + -(uintptr_t)start % HUGE_PAGE_SIZE;
	heap_advise();
}

void *memory_check(void *memory)
{
	if (UNLIKELY(!memory))
		process_out_of_memory();
	return memory;
}

/* A large table lies outside the heap, and has the most to gain from huge pages. */
static void *memory_advise(void *memory, size_t size)
{
	if (UNLIKELY(size >= LARGE_SIZE) && process_is_ours) {
		size_t into_page = (uintptr_t)memory % (size_t)getpagesize();

		madvise((char *)memory - into_page, into_page + size, MADV_HUGEPAGE);
	}
	heap_advise();
	return memory;
}

void *memory_new(size_t count, size_t size)
{
	return memory_advise(memory_check(calloc(count ?: 1, size)), count * size);
}

void *memory_resize(void *memory, size_t count, size_t size)
{
	return memory_advise(memory_check(reallocarray(memory, count ?: 1, size)), count * size);
}

char *string_copy(const char *string)
{
	return memory_check(strdup(string));
}

char *string_format(const char *format, ...)
{
	va_list arguments;
	char *string;

	va_start(arguments, format);
	int length = vasprintf(&string, format, arguments);
	va_end(arguments);
	return memory_check(length < 0 ? NULL : string);
}
