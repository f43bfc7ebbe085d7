/* The time stamp counter, as the timing packets of Intel PT tell it. Zeroed, it is not known. */
#pragma once

#include "format/auxtrace.h"

#define TSC_BITS 56
#define CTC_BITS 16

struct pt_clock {
	uint64_t tsc;
	uint64_t stamp; /* of the last TSC packet */
	/* The crystal's clock: the TSC at a TMA packet's last MTC, and the count then and since. */
	bool has_crystal, has_counted;
	uint64_t crystal_base, crystal_start, crystal_count;
	/* The core's: the TSC at the last other timing packet, and the cycles since. */
	uint64_t cycles_base, cycles, core_ratio;
};

static inline uint64_t trace_time(const struct trace_info *info, uint64_t tsc)
{
	return info->time_zero +
	       (uint64_t)((unsigned __int128)tsc * info->time_factor >> info->time_shift);
}

static inline void clock_set(struct pt_clock *clock, uint64_t tsc)
{
	clock->tsc = MAX_OF(clock->tsc, tsc);
	clock->cycles_base = clock->tsc;
	clock->cycles = 0;
}

/* The packet lacks the top bits, which a time that is near gives. */
static inline void clock_take_tsc(struct pt_clock *clock, uint64_t low, uint64_t near)
{
	uint64_t distance =
		(uint64_t)((int64_t)((low - near) << (64 - TSC_BITS)) >> (64 - TSC_BITS));

	clock->stamp = near >> TSC_BITS ? near + distance : low;
	clock->has_crystal = false;
	clock_set(clock, clock->stamp);
}

static inline uint64_t crystal_ticks(const struct trace_info *info, uint64_t count)
{
	return (uint64_t)((unsigned __int128)count * info->tsc_per_ctc[0] / info->tsc_per_ctc[1]);
}

/* An MTC packet has the 8 bits of the crystal's count from `shift` up. */
static inline void clock_take_tma(struct pt_clock *clock, const struct trace_info *info,
				  unsigned shift, uint64_t count, uint64_t fraction)
{
	if (!info->tsc_per_ctc[1] || !clock->stamp)
		return;
	clock->crystal_base =
		clock->stamp - fraction - crystal_ticks(info, count & ((1U << shift) - 1));
	clock->crystal_start = clock->crystal_count = count >> shift;
	clock->has_crystal = true;
	clock->has_counted = false;
}

static inline void clock_take_mtc(struct pt_clock *clock, const struct trace_info *info,
				  unsigned shift, uint64_t low)
{
	if (!clock->has_crystal)
		return;
	/* A TMA packet may have told fewer than 8 of these bits. */
	unsigned known = clock->has_counted ? 8 : MIN_OF(8, CTC_BITS - shift);
	uint64_t passed = clock->crystal_count - clock->crystal_start +
			  ((low - clock->crystal_count) & ((1U << known) - 1));

	clock->crystal_count = low;
	clock->crystal_start = low - passed;
	clock->has_counted = true;
	clock_set(clock, clock->crystal_base + crystal_ticks(info, passed << shift));
}

static inline void clock_take_cycles(struct pt_clock *clock, const struct trace_info *info,
				     uint64_t cycles)
{
	clock->cycles += cycles;
	if (clock->core_ratio && clock->stamp)
		clock->tsc =
			MAX_OF(clock->tsc, clock->cycles_base + clock->cycles * info->base_ratio /
									clock->core_ratio);
}
