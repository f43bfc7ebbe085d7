/* Tells a recording how the processor's ticks, in which a jitdump may be stamped, map to its clock.
 */
#pragma once

#include "base/buffer.h"

struct capture;

struct ticks {
	struct tick_reading {
		uint64_t ticks, time;
	} first;
	uint64_t next_time; /* of a renewal */
	bool has_dump; /* some process has mapped one */
};

/* Adds a TIME_CONV record, if there can be one. */
void ticks_describe(struct capture *capture, struct buffer *out);
/* Adds another from time to time while it may be needed, since NTP changes a clock's rate. */
void ticks_renew(struct capture *capture, struct buffer *out);
