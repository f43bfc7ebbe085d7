#include "analysis/time_ranges.h"

#include <math.h>

#include "base/clock.h"

#define HALF_A_DAY (12 * 3600L)
#define DATE_LENGTH (sizeof("2025-03-01") - 1)

/* One end of a range. */
struct moment {
	enum {
		MOMENT_OPEN,
		MOMENT_SECONDS,
		MOMENT_RELATIVE,
		MOMENT_CALENDAR
	} kind;
	uint64_t time;
	struct calendar_time calendar;
};

struct reading {
	const struct header *header;
	struct warnings *warnings;
	bool is_relative;
	struct time_range samples; /* zeros if the recording does not say */
};

/* Leaves `*time` alone if the text is empty. */
static bool seconds_parse(struct text text, uint64_t *time)
{
	uint64_t seconds = 0, fraction = 0;
	struct text whole;

	if (!text_split(&text, '.', &whole))
		return true;
	if ((whole.length && !text_number(whole, 10, &seconds)) ||
	    (text.length && !text_number(text, 10, &fraction)) || text.length > 9 ||
	    seconds >= UINT64_MAX / NS_PER_SECOND)
		return false;
	for (size_t digits = text.length; digits < 9; digits++)
		fraction *= 10;
	*time = seconds * NS_PER_SECOND + fraction;
	return true;
}

/* "10%" is the first tenth, "10%/3" the third, and "20%-30%" the same. */
static bool share_range_parse(struct text text, struct time_range all, struct time_range *range)
{
	AUTO_FREE char *string = text_copy(text);
	char *end;
	double from = 0, to = strtod(string, &end);
	uint64_t slice;

	if (end == string || *end++ != '%')
		return false;
	if (*end == '-') {
		from = to;
		to = strtod(end + 1, &end);
		if (strcmp(end, "%") != 0)
			return false;
	} else if (*end == '/' && text_number(text_of(end + 1), 10, &slice) && slice) {
		from = to * (double)(slice - 1);
		to *= (double)slice;
	} else if (*end) {
		return false;
	}
	if (!(from >= 0 && from < to && to <= 100 + 1e-9))
		return false;
	long double span = (long double)(all.last - all.first);

	/* Neighbouring shares must not both hold a sample on their border. */
	range->first = all.first + (uint64_t)roundl(span * from / 100);
	/* A wait begins before the time of its sample. */
	if (from == 0)
		range->first = 0;
	range->last =
		to >= 100 - 1e-9 ? all.last : all.first + (uint64_t)roundl(span * to / 100) - 1;
	return true;
}

static struct error *syntax_error(struct text range)
{
	return error_new("'%.*s' is no range of time; write START,STOP in seconds, as +1.5,+2 from "
			 "the first sample or as 10:11:19.4,10:11:20, or shares such as 10%%/2 or "
			 "0%%-25%%",
			 TEXT_ARGS(range));
}

static struct error *samples_check(const struct reading *reading)
{
	if (reading->samples.last && reading->samples.last >= reading->samples.first)
		return NULL;
	return error_new("the recording does not say when its samples start and end; give the "
			 "times in seconds, as 'perch script' shows them");
}

static bool moment_parse(struct text text, bool is_relative, struct moment *moment)
{
	AUTO_FREE char *string = text_copy(text);
	bool has_plus = text_starts(text, "+");

	if (strpbrk(string, ":-")) {
		moment->kind = MOMENT_CALENDAR;
		return calendar_parse(string, &moment->calendar);
	}
	moment->kind = !text.length            ? MOMENT_OPEN :
		       has_plus || is_relative ? MOMENT_RELATIVE :
						 MOMENT_SECONDS;
	return !text_is(text, "+") && seconds_parse(text_after(text, has_plus), &moment->time);
}

/* Gives a time of day the date that it is, in its zone, at `seconds` since 1970. */
static void date_supply(struct calendar_time *time, int64_t seconds)
{
	struct tm date = { 0 };

	if (time->has_zone)
		gmtime_r(&(time_t){ seconds + time->zone }, &date);
	else
		localtime_r(&(time_t){ seconds }, &date);
	time->parts.tm_year = date.tm_year;
	time->parts.tm_mon = date.tm_mon;
	time->parts.tm_mday = date.tm_mday;
}

static int64_t second_of(struct clock_reference clock, uint64_t time)
{
	return (int64_t)((time - clock.time + clock.time_of_day) / NS_PER_SECOND);
}

/*
 * Finds the second since 1970 of each end, which may be the same one twice. A start without a date
 * is on the day that lets the range meet the recording, and a stop may be past midnight.
 */
static void days_choose(struct calendar_time start, struct calendar_time stop, int64_t first,
			int64_t last, int64_t seconds[2])
{
	static const int days[] = { 0, 1, -1, 0 };

	if (!start.has_date)
		date_supply(&start, first);
	for (size_t i = 0; i < (start.has_date ? 1 : COUNT_OF(days)); i++) {
		seconds[0] = calendar_seconds(&start, days[i]);
		if (!stop.has_date)
			date_supply(&stop, seconds[0]);
		seconds[1] = calendar_seconds(&stop, 0);
		if (!stop.has_date && seconds[0] - seconds[1] >= HALF_A_DAY)
			seconds[1] = calendar_seconds(&stop, 1);
		if (seconds[0] <= last && seconds[1] >= first)
			return;
	}
}

static void miss_warn(const struct reading *reading, struct text range, int64_t first, int64_t last)
{
	AUTO_BUFFER struct buffer span = { 0 };

	calendar_format(first, &span);
	buffer_add_string(&span, " to ");
	calendar_format(last, &span);
	warnings_add(reading->warnings,
		     "--time: '%.*s' lies outside the recording, which runs from %s in local time",
		     TEXT_ARGS(range), buffer_string(&span));
}

/* Sets the `time` of the ends that are of the calendar. */
static struct error *calendar_resolve(const struct reading *reading, struct text range,
				      struct moment ends[2])
{
	bool has_start = ends[0].kind == MOMENT_CALENDAR,
	     has_stop = ends[1].kind == MOMENT_CALENDAR;
	bool knows_samples = reading->samples.last;
	struct clock_reference clock;
	int64_t seconds[2];

	if (!has_start && !has_stop)
		return NULL;
	TRY(header_clock_reference(reading->header, &clock));
	/* A pipe says only when the recorder started. */
	int64_t first = second_of(clock, knows_samples ? reading->samples.first : clock.time);
	int64_t last = knows_samples ? second_of(clock, reading->samples.last) : first + HALF_A_DAY;

	days_choose(ends[!has_start].calendar, ends[has_stop].calendar, first, last, seconds);
	for (size_t i = 0; i < 2; i++) {
		__int128 time = (__int128)seconds[i] * NS_PER_SECOND +
				ends[i].calendar.nanoseconds - clock.time_of_day + clock.time;

		if (ends[i].kind == MOMENT_CALENDAR)
			ends[i].time = time < 0          ? 0 :
				       time > UINT64_MAX ? UINT64_MAX :
							   (uint64_t)time;
	}
	if (has_start && has_stop && seconds[0] > seconds[1])
		return syntax_error(range);
	if (knows_samples && ((has_start && ends[0].time > reading->samples.last) ||
			      (has_stop && ends[1].time < reading->samples.first)))
		miss_warn(reading, range, first, last);
	return NULL;
}

/* For a range in seconds. Those of the recording's clock are easily taken for relative ones. */
static void seconds_check(const struct reading *reading, struct text text, struct time_range range)
{
	struct time_range all = reading->samples;

	if (all.last >= all.first && all.last && (range.first > all.last || range.last < all.first))
		warnings_add(reading->warnings,
			     "--time: '%.*s' lies outside the recording, which runs from %.6f to "
			     "%.6f, or from +0 to +%.6f",
			     TEXT_ARGS(text), (double)all.first / NS_PER_SECOND,
			     (double)all.last / NS_PER_SECOND,
			     (double)(all.last - all.first) / NS_PER_SECOND);
}

static struct error *range_parse(const struct reading *reading, struct text text,
				 struct time_range *range)
{
	struct moment ends[2] = { 0 };
	struct text stop = text, start;

	if (!text_split(&stop, ',', &start) ||
	    !moment_parse(start, reading->is_relative, &ends[0]) ||
	    !moment_parse(stop, reading->is_relative, &ends[1]))
		return syntax_error(text);
	/* Many would read such a stop as the range's length. */
	if (text_starts(stop, "+") && ends[0].kind != MOMENT_OPEN &&
	    ends[0].kind != MOMENT_RELATIVE)
		return error_new(
			"in '%.*s', + counts from the first sample; write the start with a "
			"+ too, or neither",
			TEXT_ARGS(text));
	TRY(calendar_resolve(reading, text, ends));
	for (struct moment *end = ends; end < ends + 2; end++) {
		if (end->kind != MOMENT_RELATIVE)
			continue;
		TRY(samples_check(reading));
		end->time += MIN_OF(reading->samples.first, ~end->time);
	}
	/* As in perf, a stop of 0 seconds is none. */
	bool is_open =
		ends[1].kind == MOMENT_OPEN || (ends[1].kind == MOMENT_SECONDS && !ends[1].time);

	*range = (struct time_range){ ends[0].time, is_open ? UINT64_MAX : ends[1].time };
	if (range->first > range->last)
		return syntax_error(text);
	if (ends[0].kind != MOMENT_CALENDAR && ends[1].kind != MOMENT_CALENDAR)
		seconds_check(reading, text, *range);
	return NULL;
}

/* Ranges stand between spaces, but a space between a date and its time of day is none of those. */
static bool range_next(struct text *rest, struct text *range)
{
	if (!text_word(rest, range))
		return false;
	for (struct text after = *rest, word; text_word(&after, &word); *rest = after) {
		struct text date = text_after(*range, range->length - DATE_LENGTH);

		if (date.length != DATE_LENGTH || date.data[4] != '-' || date.data[7] != '-' ||
		    !memchr(word.data, ':', MIN_OF(word.length, 3)))
			break;
		range->length = (size_t)(word.data + word.length - range->data);
	}
	return true;
}

struct error *time_ranges_parse(time_ranges *ranges, const char *text, bool is_relative,
				const struct header *header, struct warnings *warnings)
{
	struct cursor in = header_feature(header, FEATURE_SAMPLE_TIME);
	struct reading reading = { header, warnings, is_relative };
	struct text rest = text_of(text), piece;
	struct time_range range = { 0 };
	bool in_shares = strchr(text, '%');

	reading.samples.first = cursor_u64(&in);
	reading.samples.last = cursor_u64(&in);
	if (in_shares)
		TRY(samples_check(&reading));
	while (in_shares ? text_split(&rest, ',', &piece) : range_next(&rest, &piece)) {
		if (!in_shares)
			TRY(range_parse(&reading, piece, &range));
		else if (!share_range_parse(piece, reading.samples, &range))
			return syntax_error(piece);
		vector_push(ranges, range);
	}
	return NULL;
}
