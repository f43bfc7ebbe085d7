/* Whether a stack has reached the start of its thread. `arch` may be NULL. */
#pragma once

#include "replay/unwind/stack.h"

enum role {
	ROLE_UNKNOWN = 1, /* neither its name nor its code is at hand */
	ROLE_INNER,
	ROLE_START, /* all that lies beyond it is the C library's start-up code */
};

enum role frame_role(struct frame *frame, bool is_exact, const struct arch *arch);

/* The role of the stack's outer end. Its user code starts at the entry `first`. */
enum role stack_role(const struct stack *stack, size_t first, const struct arch *arch);

/*
 * Whether the sample may have caught a thread on its way out of the clone() that made it. Without
 * registers, only kernel frames tell that thread from its maker.
 */
bool stack_may_be_new(const struct stack *stack, size_t first);

/*
 * Whether the sample fell in exec() or exit(), after the kernel had discarded the program. The
 * thread then has its old registers, but no callers.
 */
bool stack_is_discarded(const struct stack *stack, size_t first, const struct stack_input *input);
