/* The filters of `probe`: patterns with wildcards, joined by !, &, | and parentheses. */
#pragma once

#include "base/error.h"

MUST_USE struct error *name_filter_check(const char *filter);
/* The filter has been checked. */
bool name_filter_passes(const char *filter, const char *name);
