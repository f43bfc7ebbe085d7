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

static const char *fraction_parse(const char *at, uint32_t *nanoseconds)
{
	for (uint32_t worth = NS_PER_SECOND / 10; worth && *at >= '0' && *at <= '9'; worth /= 10)
		*nanoseconds += (uint32_t)(*at++ - '0') * worth;
	return at;
}

static const char *time_of_day_parse(const char *text, struct calendar_time *time)
{
	const char *at = strptime(text, "%H:%M", &time->parts);

	if (!at || *at != ':')
		return at;
	at = strptime(at + 1, "%S", &time->parts);
	return at && *at == '.' ? fraction_parse(at + 1, &time->nanoseconds) : at;
}

bool calendar_parse(const char *text, struct calendar_time *time)
{
	struct tm date = { 0 }, zone = { 0 };
	const char *at = strptime(text, "%Y-%m-%d", &date);

	*time = (struct calendar_time){ .parts = at ? date : zone, .has_date = at };
	if (!at || *at == ' ' || *at == 'T')
		at = time_of_day_parse(at ? at + 1 : text, time);
	time->has_zone = at && *at;
	if (time->has_zone)
		at = strptime(at, "%z", &zone);
	time->zone = zone.tm_gmtoff;
	if (!at || *at || !time->has_date)
		return at && !*at;
	timegm(&date); /* February 30 becomes a day of March */
	return date.tm_year >= 0 && date.tm_mday == time->parts.tm_mday;
}

int64_t calendar_seconds(const struct calendar_time *time, int days)
{
	struct tm parts = time->parts;

	parts.tm_mday += days;
	parts.tm_isdst = -1;
	return time->has_zone ? timegm(&parts) - time->zone : mktime(&parts);
}

void calendar_format(int64_t seconds, struct buffer *out)
{
	char text[64];
	struct tm parts;

	if (localtime_r(&(time_t){ seconds }, &parts))
		buffer_add(out, text, strftime(text, sizeof(text), "%F %T", &parts));
}
