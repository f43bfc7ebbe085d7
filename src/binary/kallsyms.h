/* The kernel's list of its symbols, as text. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Adds /proc/kallsyms, or a copy of it, to `out`. `only_code` stops it where the code ends. */
MUST_USE struct error *kallsyms_read(const char *path, bool only_code, struct buffer *out);

/* Whether a name starts with one of the words of `starts`, once its underscores are off. */
static inline bool kernel_function_is_among(const char *name, const char *starts)
{
	name += strspn(name, "_");
	for (struct text rest = text_of(starts), start; text_word(&rest, &start);)
		if (!strncmp(name, start.data, start.length))
			return true;
	return false;
}
