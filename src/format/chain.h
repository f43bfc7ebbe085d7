/* What perch's recordings say about call chains, in places that perf passes over. */
#pragma once

#include "format/sample.h"

/* In `sample_max_stack`: the recorder has unwound the event's chains, and no limit has cut them. */
#define CHAIN_UNWOUND UINT16_MAX

/* The first word of FEATURE_PERCH_QUALITY: whether perch or the kernel made the stacks. */
#define QUALITY_OF_UNWOUND 1
#define QUALITY_OF_CHAINS 2

/*
 * perf would show the user part of the kernel's chain beside the frames that it unwinds from a
 * copied stack. So that part is stowed at the end of the copy's room, past the bytes that are
 * filled, and is followed by a word of this mark and its count.
 */
#define CHAIN_STOWED UINT64_C(0x6e69616863700000) /* "pchain" */
/* On its way to the recorder's unwinder, a sample has its reading there: see format/reading.h. */
#define READING_STOWED UINT64_C(0x6461657270000000) /* "pread" */

static inline struct words sample_stowed(const struct sample *sample, uint64_t mark)
{
	uint64_t spare = (sample->stack_room - sample->stack_size) / 8;
	uint64_t count = spare ? load_u64(sample->stack + sample->stack_room - 8) ^ mark : 0;

	if (!count || count >= spare)
		return (struct words){ 0 };
	return (struct words){ sample->stack + sample->stack_room - 8 * (count + 1), count };
}
