/* Names a frame of Ruby as its own backtraces do from 3.4 on: "block in Class#method". */
#pragma once

#include "runtime/runtime.h"

uint64_t ruby_place(struct runtime_process *process, const struct heap_frame *frame);
