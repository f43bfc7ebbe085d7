/* How often something happened, and how long it took. Times are in nanoseconds. */
#pragma once

#include "base/macros.h"

struct time_sum {
	uint64_t count, total, shortest, longest;
};

static inline void time_sum_add(struct time_sum *sum, uint64_t span)
{
	sum->shortest = sum->count++ ? MIN_OF(sum->shortest, span) : span;
	sum->longest = MAX_OF(sum->longest, span);
	sum->total += span;
}
