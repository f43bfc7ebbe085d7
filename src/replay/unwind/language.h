/* A language's frames among the native ones. A recorder merges them in, and a reader folds. */
#pragma once

#include "replay/unwind/stack.h"
#include "runtime/runtime.h"

/* What some code is to a runtime. Each may be NULL. */
enum native_role symbol_native_role(const struct module *module, const struct symbol *symbol);

/*
 * Adds the frames of the sample's reading to those of user code, which start at `first` and have
 * come to `end`. Also marks where garbage is collected or code compiled. Returns the new end.
 */
enum stack_end language_merge(struct stack *stack, const struct stack_input *input, size_t first,
			      enum stack_end end);

/*
 * The entry that takes the place of the sample's own address, or NULL: a language's frame or a stub
 * that stands for generated code, or with `folds` the first that language_fold() will keep.
 */
const struct stack_entry *language_leaf(const struct stack *stack, bool folds);

/* A pass: removes a runtime's own native frames, if the stack has any of a language's. */
void language_fold(struct stack *stack, const struct stack_input *input);
