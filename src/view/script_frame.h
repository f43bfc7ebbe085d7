/* The text that `script` shows for a frame. It is made once, and kept with the frame. */
#pragma once

#include "replay/stack.h"
#include "view/script_fields.h"

struct frame_style {
	uint32_t fields;
	bool in_stack; /* lines of a call stack, not the end of a sample's own line */
	bool inlines;
	bool full_paths;
};

/* Adds a frame's address and names. The texts are kept in `arena`, which belongs to its worker. */
void script_frame_add(struct arena *arena, struct frame_style style,
		      const struct stack_entry *entry, struct buffer *out);
