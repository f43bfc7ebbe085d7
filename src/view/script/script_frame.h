/* The text that `script` shows for a frame. It is made once, and kept with the frame. */
#pragma once

#include "replay/unwind/stack.h"
#include "view/script/script_fields.h"

struct frame_style {
	uint64_t fields;
	bool in_stack; /* lines of a call stack, not the end of a sample's own line */
	bool inlines;
	bool full_paths;
	bool shows_kernel_path;
	bool is_bare; /* only the names, for the end of a branch */
};

/* Adds a frame's address and names. `texts` holds the texts of the worker's frames. */
void script_frame_add(struct arena *texts, struct frame_style style,
		      const struct stack_entry *entry, struct buffer *out);
void script_stack_add(struct arena *texts, struct frame_style style,
		      const struct stack_entry *entries, size_t count, struct buffer *out);
