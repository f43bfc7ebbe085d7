/* The value of --time, as ranges on the clock of a recording's samples. */
#pragma once

#include "base/warnings.h"
#include "format/header.h"

/* Both ends belong to a range. */
typedef VECTOR(struct time_range { uint64_t first, last; }) time_ranges;

/*
 * Adds the ranges of "START,STOP ...", or of shares such as "10%/2,50%-60%". An end is in seconds,
 * in "+" and seconds from the first sample, or a time of day or a date. With `is_relative`, all
 * seconds count from the first sample.
 */
MUST_USE struct error *time_ranges_parse(time_ranges *ranges, const char *text, bool is_relative,
					 const struct header *header, struct warnings *warnings);
