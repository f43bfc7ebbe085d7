/*
 * Knows a binary again under another name, such as app-1.2 and app-1.3: by the functions that it
 * shares with an earlier one which its own recording lacks. Zeroed, it knows none.
 */
#pragma once

#include "analysis/diff/moves.h"
#include "analysis/profile/profile_merge.h"

struct renames {
	struct strings names; /* of binaries */
	struct strings functions; /* see demangle_identity() */
	/* By name. */
	VECTOR(struct binary {
		uint32_t known_as; /* the number of its first name */
		struct map functions;
		/* In some profile, under any of its names. */
		bool has_inlined, lacks_source;
	}) binaries;
	struct moves moves;
	struct buffer comm, path;
	bool joins_inlined; /* a function is one, whether it was inlined or compiled */
};

/* Learns the binaries of one more profile. */
void renames_learn(struct renames *renames, const struct profile *profile);
void renames_free(struct renames *renames);

/* A binary whose inlined functions own time in one profile, and cannot in another; or NULL. */
const char *renames_uneven_binary(const struct renames *renames);

/*
 * For joining a learned profile: gives binaries their first names, and threads those of their
 * programs. All of a module's code that has no name becomes one function, since addresses move.
 */
struct merge_translation renames_translation(struct renames *renames, const uint32_t *events);

/* Adds a line, "NEW is taken for OLD", for each, and for each folder that has moved. */
void renames_format(const struct renames *renames, struct buffer *out);
