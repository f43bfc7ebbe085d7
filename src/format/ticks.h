/* A TIME_CONV record, which turns the processor's ticks into the recording's time. */
#pragma once

#include "format/record.h"

/* As in struct perf_event_mmap_page. Zeroed, it is not known. */
struct tick_conversion {
	uint64_t shift, factor, zero;
	uint64_t base, mask; /* for a counter of fewer than 64 bits; otherwise the mask is 0 */
};

static inline uint64_t ticks_to_time(const struct tick_conversion *conversion, uint64_t ticks)
{
	if (conversion->mask)
		ticks = conversion->base + ((ticks - conversion->base) & conversion->mask);
	return conversion->zero +
	       (uint64_t)((unsigned __int128)ticks * conversion->factor >> conversion->shift);
}

/* The oldest records have only the first three fields. */
static inline struct tick_conversion tick_conversion_decode(const struct record *record)
{
	struct cursor in = record_body(record);
	struct tick_conversion conversion = { 0 };

	conversion.shift = cursor_u64(&in);
	conversion.factor = cursor_u64(&in);
	conversion.zero = cursor_u64(&in);
	bool is_sound = !in.overrun && conversion.shift < 64;

	conversion.base = cursor_u64(&in);
	conversion.mask = cursor_u64(&in);
	is_sound &= cursor_u8(&in) || in.overrun;
	if (!cursor_u8(&in))
		conversion.mask = 0;
	return is_sound ? conversion : (struct tick_conversion){ 0 };
}

static inline void tick_conversion_encode(const struct tick_conversion *conversion,
					  struct buffer *out)
{
	size_t start = record_begin(out, RECORD_TIME_CONV, 0);

	buffer_add_u64(out, conversion->shift);
	buffer_add_u64(out, conversion->factor);
	buffer_add_u64(out, conversion->zero);
	buffer_add_u64(out, conversion->base);
	buffer_add_u64(out, conversion->mask);
	buffer_add(out, (uint8_t[8]){ true, conversion->mask != 0 }, 8);
	record_end(out, start);
}
