/* Readable names for C++ and Rust symbols. Thread-safe. */
#pragma once

#include "base/buffer.h"

/*
 * Adds the name as perf shows it, without parameters unless they are asked for. False, with
 * nothing added, for a name that is not mangled.
 */
bool demangle(const char *name, bool with_parameters, struct buffer *out);

/*
 * Adds a demangled name, with its template arguments left out from the innermost on, until it is
 * no longer than `width` or none remain.
 */
void demangle_shorten(struct text name, size_t width, struct buffer *out);
