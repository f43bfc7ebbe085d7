/*
 * The names section (FEATURE_PERCH_NAMES): the symbols, lines and inlined frames of the places that
 * a recording hit, so that it can be read without its binaries. See docs/names.md.
 */
#pragma once

#include "base/cursor.h"
#include "binary/module.h"

/* The offsets that were looked up in one module, as module_symbol() gets them. */
struct module_hits {
	struct module *module;
	uint64_t *offsets; /* in any order, with repeats or without; they get sorted */
	size_t count;
	bool unwinds; /* samples hold copies of stacks, so their reader needs unwind rules too */
};

/*
 * Adds the section to `out`. A module may appear once. Make the set with `keep_mangled`, so that
 * the reader of the section can choose.
 */
void names_encode(struct module_hits *hits, size_t count, unsigned workers, struct buffer *out);

/*
 * From now on, the set answers from the section first. Call it once, and before other threads use
 * the set. The bytes are not kept. Damage costs one warning.
 */
void modules_use_names(struct modules *modules, const void *bytes, size_t size);
/* The same for the symbols that simpleperf stores. Call it before the set has any module. */
void modules_use_simpleperf_names(struct modules *modules, struct cursor in, bool is_protobuf);
