/*
 * A language's functions, as profiles know them: by name and file. Whether a JIT has inlined one is
 * its choice of the moment, and the numbers of places differ in each recording, so neither counts.
 */
#pragma once

#include "base/containers/hash.h"
#include "binary/module.h"

/*
 * For a module with TRAIT_RUNTIME: a symbol that has the position's function and file, and no
 * offsets. One function is always the same pointer. Any thread may call it.
 */
const struct symbol *module_function(struct module *module, const struct source_position *position);

/* Such as "<module>", "(anonymous)" and "{main}", which say nothing without their files. */
static inline bool function_is_placeholder(const char *name)
{
	return *name && strchr("<({", *name);
}

/* Whether `wanted` is "NAME", or "NAME (FILE)" with the end of its path. `file` may be NULL. */
bool function_is_called(const char *name, const char *file, struct text wanted);
bool function_is_among(const char *name, const char *file, const struct strings *wanted);
