/* Ruby's native frames that unwind tables do not get past: YJIT's on x86-64, and a thread's first.
 */
#pragma once

#include "base/containers/hash.h"
#include "runtime/runtime.h"

struct ruby_process {
	struct map sites; /* for addresses in Ruby's code, whether an indirect call ends there */
};

enum runtime_step ruby_stack_step(struct runtime_process *process, struct stack_cursor *cursor,
				  uint64_t *place);
void ruby_stack_clear(struct runtime_process *process);
