/*
 * Goes ahead of the unwinder, in many samples at once. Each step of a walk waits for memory three
 * times: for the stack, for the index of frames and for the frame. Scouts take their steps in
 * turns, so those waits overlap. They leave only plain frames, which nearly all are, and the
 * unwinder goes on from wherever they stop.
 */
#pragma once

#include "replay/unwind/stack.h"

#define SCOUT_COUNT 64
#define SCOUT_DEPTH 256

struct scout {
	/* In the first frame that it has not left. */
	uint64_t pc, sp, fp;
	size_t count; /* of the frames that it has */
	bool is_whole; /* the last of them is the outermost */

	uint64_t link; /* the register that has the leaf's return address, if `has_link` */
	bool has_link;
	struct stack_copy copy;
	const struct view *view;
	struct mapping code; /* the last that it was in */
	/* What it has found so far, of the frame that it is in. */
	uint64_t address, offset, cfa;
	struct probe probe;
	struct frame *frame;
	struct unwind_rule rule;

	struct stack_entry entries[SCOUT_DEPTH];
};

/* False if the sample is not for a scout. */
bool scout_start(struct scout *scout, const struct stack_input *input);

/* Runs scouts that have been started until all have stopped. The array is left in disorder. */
void scouts_run(struct scout **scouts, size_t count, struct frames *frames,
		const struct arch *arch);
