/* Source files, each read once and cut into lines. Their paths and contents are untrusted. */
#pragma once

#include <time.h>

#include "base/buffer.h"
#include "base/containers/hash.h"
#include "binary/files/access_rights.h"

struct listing {
	const char *name; /* as the debug information has it: equal names are equal pointers */
	char *path; /* where it was looked for */
	char *problem; /* why it could not be read, or NULL */
	struct timespec changed_at;
	struct buffer contents;
	VECTOR(uint32_t) line_ends;
};

/* Zeroed, it is empty. */
struct listings {
	struct strings names;
	VECTOR(struct listing *) all; /* beside `names` */
};

/* With a `prefix`, the file is sought under that, without the first `strip` folders of its name. */
const struct listing *listings_get(struct listings *listings, const struct rights *rights,
				   const char *name, const char *prefix, unsigned strip);
void listings_free(struct listings *listings);

/* Adds a line, printable, without its indentation and cut if it is long. The first is number 1. */
void listing_add_line(const struct listing *listing, uint32_t number, struct buffer *out);
