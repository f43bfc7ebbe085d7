/* How long calls of the kernel's functions took, from the text of the function_graph tracer. */
#pragma once

#include "analysis/events/time_sum.h"
#include "base/buffer.h"
#include "base/containers/hash.h"

struct call_sum {
	const char *name;
	struct time_sum calls;
};

/* Start with the first field set. */
struct call_times {
	/* Where each bucket of the histogram starts, rising from 0; none for no histogram. */
	VECTOR(struct call_bucket { uint64_t start, count; }) buckets;

	VECTOR(struct call_sum) functions;
	struct time_sum all;
	uint64_t lost; /* entries and returns that the kernel's buffer had no room for */
	struct strings names;
} DESIGNATED;

/* Takes the whole lines out of `text`. The tracer must name the function at each return. */
void call_times_take(struct call_times *times, struct buffer *text);
void call_times_free(struct call_times *times);
