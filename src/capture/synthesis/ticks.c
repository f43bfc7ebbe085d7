#include "capture/synthesis/ticks.h"

#include "base/clock.h"
#include "capture/capture.h"
#include "format/ticks.h"

/* perf keeps the factor in 32 bits, which this allows down to a counter of 4 MHz. */
#define FACTOR_SHIFT 24
/* The first rate is measured over this long, and later ones since then. */
#define FIRST_BASELINE (NS_PER_MS / 50)
#define RENEWAL_INTERVAL NS_PER_SECOND
#define READING_ATTEMPTS 4

static uint64_t ticks_now(void)
{
	uint64_t ticks = 0;

#if defined(__x86_64__)
	ticks = __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
	__asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
#endif
	return ticks;
}

/* The attempt that was interrupted least. */
static struct tick_reading reading_take(clockid_t clock)
{
	struct tick_reading best = { 0 };
	uint64_t least = UINT64_MAX;

	for (unsigned i = 0; i < READING_ATTEMPTS; i++) {
		uint64_t before = ticks_now(), time = clock_now_unshifted(clock);
		uint64_t spent = ticks_now() - before;

		if (spent <= least) {
			best = (struct tick_reading){ before + spent / 2, time };
			least = spent;
		}
	}
	return best;
}

static struct tick_conversion conversion_measure(struct ticks *ticks, clockid_t clock)
{
	struct tick_conversion conversion = { FACTOR_SHIFT };
	struct tick_reading now;

	if (!ticks->first.time)
		ticks->first = reading_take(clock);
	do
		now = reading_take(clock);
	while (now.time - ticks->first.time < FIRST_BASELINE);
	if (now.ticks <= ticks->first.ticks || now.time < ticks->first.time)
		return conversion;
	uint64_t age = now.time - ticks->first.time;

	conversion.factor = (uint64_t)(((unsigned __int128)age << FACTOR_SHIFT) /
				       (now.ticks - ticks->first.ticks));
	conversion.zero = now.time - ticks_to_time(&conversion, now.ticks);
	ticks->next_time = now.time + MIN_OF(age, RENEWAL_INTERVAL);
	return conversion;
}

/* The kernel gives the conversion only for its own clock, and not in most virtual machines. */
void ticks_describe(struct capture *capture, struct buffer *out)
{
	const struct event_attr *attr = &capture->header.events.items[0]->attr;
	const struct perf_event_mmap_page *page =
		capture->rings.count ? capture->rings.items->page : NULL;
	struct tick_conversion conversion = { 0 };

	if (attr->use_clockid)
		conversion = conversion_measure(&capture->ticks, attr->clockid);
	else if (page && page->cap_user_time_zero)
		conversion =
			(struct tick_conversion){ page->time_shift, page->time_mult,
						  page->time_zero, page->time_cycles,
						  page->cap_user_time_short ? page->time_mask : 0 };
	if (conversion.factor)
		tick_conversion_encode(&conversion, out);
}

void ticks_renew(struct capture *capture, struct buffer *out)
{
	if (capture->ticks.has_dump && capture->latest_time >= capture->ticks.next_time &&
	    capture->ticks.next_time)
		ticks_describe(capture, out);
}
