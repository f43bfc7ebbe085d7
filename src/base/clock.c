#include "base/clock.h"

#include <pthread.h>

#include "base/os/file.h"

static uint64_t monotonic_shift, boot_shift;

/* "NAME SECONDS NANOSECONDS" */
static uint64_t shift_find(const char *offsets, const char *name)
{
	char *at = offsets ? strstr(offsets, name) : NULL;
	uint64_t seconds = at ? (uint64_t)strtoll(at + strlen(name), &at, 10) : 0;

	return at ? seconds * NS_PER_SECOND + strtoull(at, NULL, 10) : 0;
}

static void shifts_read(void)
{
	AUTO_FREE char *offsets = file_read_value("/proc/self/timens_offsets");

	monotonic_shift = shift_find(offsets, "monotonic");
	boot_shift = shift_find(offsets, "boottime");
}

uint64_t clock_now_unshifted(clockid_t clock)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, shifts_read);
	if (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_RAW)
		return clock_now(clock) - monotonic_shift;
	return clock_now(clock) - (clock == CLOCK_BOOTTIME ? boot_shift : 0);
}
