/* Readable names for C++, Rust, D and OCaml symbols. Thread-safe. */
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

/* A symbol's name without what compilers add to copies and parts, such as ".isra.0" or ".cold". */
struct text symbol_without_suffixes(const char *name);
/* Adds what stays the same between builds: a name with parameters, but no suffixes or hashes. */
void demangle_identity(const char *name, struct buffer *out);
