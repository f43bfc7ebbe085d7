/* Small compiler and arithmetic helpers that every layer uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
/* For a hot function that the compiler takes to be too large. */
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define PRINTF(position) __attribute__((format(printf, position, (position) + 1)))
#define MUST_USE __attribute__((warn_unused_result))

/*
 * Follows the closing brace of each struct of options or callbacks. gcc then warns of a literal
 * that does not name its fields, so a new field cannot shift the others. The zeroed literal is
 * `{}`.
 */
#if __has_attribute(designated_init)
#define DESIGNATED __attribute__((designated_init))
#else
#define DESIGNATED
#endif

/* Calls function(&variable) when the variable leaves its scope. */
#define CLEANUP(function) __attribute__((cleanup(function)))

/* These evaluate their arguments twice. */
#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

#define CACHE_LINE 64
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)

/* The alignment is a power of two. */
static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
	return (value + alignment - 1) & ~(alignment - 1);
}

/* From 0 to 1, and 0 if there is nothing to share. */
static inline double share_of(uint64_t part, uint64_t whole)
{
	return whole ? (double)part / (double)whole : 0;
}

/* Loads from addresses of any alignment, in this machine's byte order. */
#define DEFINE_LOAD(bits)                                                                          \
	static inline uint##bits##_t load_u##bits(const void *from)                                \
	{                                                                                          \
		uint##bits##_t value;                                                              \
                                                                                                   \
		memcpy(&value, from, sizeof(value));                                               \
		return value;                                                                      \
	}

DEFINE_LOAD(8)
DEFINE_LOAD(16)
DEFINE_LOAD(32)
DEFINE_LOAD(64)

/*
 * Starts to fetch a cache line. Any address will do. Without the empty statement, gcc takes a
 * function that only fetches for one without effects, and drops the calls to it.
 */
static inline void prefetch(const void *address)
{
	__builtin_prefetch(address);
	__asm__ volatile("");
}

/* Only as far as the second cache, which can await more lines at once. */
static inline void prefetch_many(const void *address)
{
	__builtin_prefetch(address, 0, 2);
	__asm__ volatile("");
}
