/*
 * Unwinds many samples at once, ahead of the general unwinder. Each step of a walk waits for memory
 * three times: for the stack, for the index of frames and for the frame. Batch unwinders take their
 * steps in turns, so those waits overlap. They leave only plain frames, which nearly all are, and
 * the general unwinder goes on from wherever they stop.
 */
#pragma once

#include "replay/unwind/stack.h"

#define BATCH_UNWINDER_COUNT 64
#define BATCH_UNWINDER_DEPTH 256

struct batch_unwinder {
	/* In the first frame that it has not left. */
	uint64_t pc, sp, fp;
	size_t count; /* of the frames that it has */
	bool is_whole; /* the last of them is the outermost */

	uint64_t link; /* the register that has the leaf's return address, if `has_link` */
	bool has_link;
	struct stack_copy copy;
	const struct maps_snapshot *maps;
	struct mapping code; /* the last that it was in */
	/* What it has found so far, of the frame that it is in. */
	uint64_t address, offset, cfa;
	struct hash_cursor cursor;
	struct frame *frame;
	struct unwind_rule rule;

	struct stack_entry entries[BATCH_UNWINDER_DEPTH];
};

/* False if the sample is not for a batch unwinder. */
bool batch_unwinder_start(struct batch_unwinder *unwinder, const struct stack_input *input);

/*
 * Runs batch unwinders that have been started until all have stopped. The array is left in
 * disorder.
 */
void batch_unwinders_run(struct batch_unwinder **unwinders, size_t count, struct frames *frames,
			 const struct arch *arch);
