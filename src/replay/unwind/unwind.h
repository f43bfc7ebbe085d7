/*
 * Unwinds a sample's copy of its user stack. Each frame is left by its call frame information if
 * it has some, and otherwise by its frame pointer, where that can be trusted.
 */
#pragma once

#include "replay/unwind/stack.h"

/* The user register of that bit in the event's mask. False if it is not sampled. */
bool sampled_register(const struct stack_input *input, unsigned bit, uint64_t *value);

/* That of the sample's program, which may have 32 bits. NULL if it cannot be unwound. */
const struct arch *sample_arch(const struct stack_input *input);

/* Whether the sample has the registers to start from. */
bool unwind_is_possible(const struct stack_input *input);

/*
 * Adds the user frames to `stack`. `chain` is the user part of the call chain that the kernel
 * found by frame pointers, if it was asked to: it leads on where the copy ends.
 */
enum stack_end unwind(struct stack *stack, const struct stack_input *input, struct words chain);
