/* An event's attribute as text, with the kernel's names for its fields. */
#pragma once

#include "base/abi.h"
#include "base/buffer.h"

/* Adds "NAME EQUALS VALUE" for each field that is set, with `separator` between them. */
void attr_format(const struct event_attr *attr, const char *equals, const char *separator,
		 struct buffer *out);

struct attr_flag {
	struct text name, rest;
	unsigned value;
};

/* Takes the next of an attribute's flags from `flags`. Start with a zeroed `flag`. */
bool attr_flag_next(struct attr_flag *flag, uint64_t *flags);
