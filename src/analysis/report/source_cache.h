/* Source files, each read once and cut into lines. Their paths and contents are untrusted. */
#pragma once

#include <time.h>

#include "base/buffer.h"
#include "base/containers/hash.h"
#include "binary/files/access_rights.h"

struct source_text {
	const char *name; /* as the debug information has it: equal names are equal pointers */
	char *path; /* where it was looked for */
	char *problem; /* why it could not be read, or NULL */
	struct timespec changed_at;
	struct buffer contents;
	VECTOR(uint32_t) line_ends;
};

/* Zeroed, it is empty. */
struct source_cache {
	struct strings names;
	VECTOR(struct source_text *) all; /* beside `names` */
};

/* With a `prefix`, the file is sought under that, without the first `strip` folders of its name. */
const struct source_text *source_cache_get(struct source_cache *cache, const struct rights *rights,
					   const char *name, const char *prefix, unsigned strip);
void source_cache_free(struct source_cache *cache);

/* A line as it is, without its end. Its `data` is NULL if there is no such line. */
struct text source_text_line(const struct source_text *source, uint32_t number);
/* Adds a line, printable, without its indentation and cut if it is long. The first is number 1. */
void source_text_add_line(const struct source_text *source, uint32_t number, struct buffer *out);
