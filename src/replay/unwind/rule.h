/* How a frame is left. `is_exact` says that its address is no return address. */
#pragma once

#include "binary/disasm/call_site.h"
#include "replay/unwind/frames.h"

/* Its call frame information, or else what its instructions tell. False if there is neither. */
bool frame_row(const struct frame *frame, bool is_exact, struct cfi_row *row, bool *is_inferred);

void frame_seek_rule(struct frame *frame, bool is_exact, const struct arch *arch);

static inline bool frame_has_rule(const struct frame *frame, bool is_exact)
{
	return frame->rule.serves >> is_exact & 1;
}

static inline const struct unwind_rule *frame_rule(struct frame *frame, bool is_exact,
						   const struct arch *arch)
{
	if (UNLIKELY(!frame_has_rule(frame, is_exact)))
		frame_seek_rule(frame, is_exact, arch);
	return &frame->rule;
}

/* For a frame that lies 1 before a return address: what kind of call it is in. */
enum call_site frame_site(struct frame *frame);
/* False if such a frame's code shows that nothing returns there. */
bool frame_may_be_caller(struct frame *frame, const struct arch *arch);
/* Whether the frame pointer, while this frame runs, points to its own frame record. */
bool frame_has_record(struct frame *frame, bool is_exact, const struct arch *arch);
