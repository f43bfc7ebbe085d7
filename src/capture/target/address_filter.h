/* --filter for a trace: which code is traced. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Translates perf's syntax, which has symbols, into the kernel's. The PMU has room for `limit`. */
MUST_USE struct error *address_filters_resolve(const char *filters, int64_t limit,
					       struct buffer *out);
