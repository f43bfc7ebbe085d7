/* What PHP's files share. */
#pragma once

#include "base/containers/hash.h"
#include "runtime/php/php_walk.h"
#include "runtime/runtime.h"

#define PHP_EVALUATOR "execute_ex"

/* php_names.c. A process's `own` is a map of its places, by a frame's tag and line. */
uint64_t php_place(struct runtime_process *process, const struct heap_frame *frame);

/* php_code.c. The first two complete a layout from the binary's machine code. */
void php_inspect_evaluator(const struct image *image, struct php_layout *layout);
bool php_inspect_threads(const struct image *image, struct php_layout *layout);
enum runtime_step php_code_step(struct runtime_process *process, struct stack_cursor *cursor,
				uint64_t *place);
