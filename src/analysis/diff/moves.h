/*
 * Knows the source files of a language again in another folder, such as releases/1 and releases/2:
 * by a function that an earlier profile has in a file of the same name, if neither profile has
 * anything under the other's folder. Zeroed, it knows none.
 */
#pragma once

#include "analysis/profile/locations.h"

struct moves {
	struct strings texts;
	struct map folders; /* by their hashes: all that hold a known file, at any depth */
	struct map homes; /* from the hash of a function's name and its file's to a known path */
	/* Each is empty or ends in a slash. */
	VECTOR(struct move { const char *new, *old; }) all;
};

/* Learns the files of one more profile. */
void moves_learn(struct moves *moves, const struct locations *locations);
void moves_free(struct moves *moves);

/* The path that a file had first. It may lie in `scratch`. NULL stays NULL. */
const char *moves_undo(const struct moves *moves, const char *file, struct buffer *scratch);
