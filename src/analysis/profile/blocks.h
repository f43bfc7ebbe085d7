/*
 * Basic blocks, from branch stacks. A block runs from the target of one taken branch to the next
 * taken branch, whose entry gives its cycles and its branch counters.
 *
 * Set `blocks` in a profile's options, and read the profile's `blocks` once it is finished.
 */
#pragma once

#include "replay/replay.h"

#define BLOCK_COUNTER_LIMIT 8
/* The start of a stack's oldest block, and of one that seems to begin in another function. */
#define BLOCK_START_UNKNOWN UINT64_MAX

/* All the runs of one stretch of code, in the samples of one event. Several can share an end. */
struct basic_block {
	struct module *module;
	const struct symbol *symbol; /* never NULL: code without a name has no blocks */
	uint64_t start, end; /* the offsets of its first instruction, and of its last */
	uint32_t event;

	uint16_t least_cycles, most_cycles;
	uint64_t runs, cycles; /* only runs that were timed count */
	/* For each event that the branches log, in the order of format/branch.h. */
	uint64_t counts[BLOCK_COUNTER_LIMIT];
	uint8_t saturated; /* a bit for each count that is too low, since a counter was full */
};

/* Adds the runs of `more`. */
void basic_block_add(struct basic_block *block, const struct basic_block *more);

/* Zeroed, it is empty. */
struct blocks {
	/* When finished: by event, module id, end and start. So a function's are neighbours. */
	VECTOR(struct basic_block) all;
	VECTOR(uint64_t) cycles; /* for each event, of all its branches, also in unnamed code */
	struct index index;
	struct map counters; /* a struct branch_counters for each event */
};

/* For a worker's own set. The blocks count for `event`. */
void blocks_add_sample(struct blocks *blocks, const struct header *header, uint32_t event,
		       struct worker *worker, const struct sample_context *context,
		       const struct sample *sample);
void blocks_merge(struct blocks *into, const struct blocks *from);
void blocks_finish(struct blocks *blocks);
void blocks_free(struct blocks *blocks);
