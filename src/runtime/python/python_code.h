/* Names a frame of CPython, from its code object. */
#pragma once

#include "base/containers/hash.h"
#include "runtime/runtime.h"

/* The process's own state is a struct map. */
void python_clear(struct runtime_process *process);
uint64_t python_place(struct runtime_process *process, const struct heap_frame *frame);
/* The line of the instruction at byte `position`, or 0 if it has none. */
uint32_t python_line(struct text table, unsigned minor, uint32_t first_line, int64_t position);
