/* The kernel's list of its symbols, as text. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Adds /proc/kallsyms, or a copy of it, to `out`. `only_code` stops it where the code ends. */
MUST_USE struct error *kallsyms_read(const char *path, bool only_code, struct buffer *out);
