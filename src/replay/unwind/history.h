/*
 * A sample's latest branches as a stack: for each, newest first, its target, its source, and a
 * frame of MODE_BRANCH whose offset holds its flags. The callers of the oldest follow.
 */
#pragma once

#include "replay/unwind/stack.h"

/* In those flags, for the first branch of a loop that is shown once: how often it went round. */
#define HISTORY_ROUNDS_SHIFT 48
#define HISTORY_BACKWARD (UINT64_C(1) << 47)

/* Sums over the samples whose histories agree up to one frame. Zeroed, it is empty. */
struct branch_note {
	uint64_t targets, mispredicted, aborted; /* where the frame is a branch's target */
	uint64_t flags; /* of one of those: the greatest, so that no order matters */
	uint64_t sources, cycles, rounds; /* where it is a source */
};

void branch_note_add(struct branch_note *note, uint64_t flags, bool is_target, uint64_t samples);

/* The pass that does so. A sample without branches keeps its usual stack. */
void history_add(struct stack *stack, const struct stack_input *input);
