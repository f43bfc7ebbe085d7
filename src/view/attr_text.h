/* An event's attribute as text, with the kernel's names for its fields. */
#pragma once

#include "base/abi.h"
#include "base/buffer.h"

/* Adds "NAME EQUALS VALUE" for each field that is set, with `separator` between them. */
void attr_format(const struct event_attr *attr, const char *equals, const char *separator,
		 struct buffer *out);
/* The same for the flags alone, with `separator` before each. */
void attr_format_flags(uint64_t flags, const char *equals, const char *separator, bool with_zeros,
		       struct buffer *out);
