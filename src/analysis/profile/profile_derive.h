/*
 * Makes a profile out of others, without their recording: coarser for another sort, narrower for a
 * zoom, or with older samples decaying for top. The others must tell addresses apart, and nothing
 * else about a location, so that each of their locations is one frame. A merged profile keeps its
 * locations as they are, and must outlive the result.
 */
#pragma once

#include "analysis/profile/profile.h"

#define DERIVE_DETAIL ((struct location_detail){ .addresses = true })
#define KEY_TASK (KEY_COMM | KEY_PID | KEY_TID)

/* Zeroed, it passes all. */
struct zoom {
	unsigned key_parts; /* those of KEY_TASK that a sample must share with `key` */
	struct sample_key key;
	const char *module; /* the name of the one in which it must have fallen, or NULL */
	bool is_kernel;
};

bool zoom_has_location(const struct zoom *zoom, const struct location *location);

struct derive_source {
	const struct profile *profile; /* may be NULL */
	struct zoom zoom; /* what it leaves out still counts as covered */
	/*
	 * One sample in so many is dropped, or none for 0. Scaling the weights would round away
	 * those that are spread thinly. `phase` says where to start: vary it.
	 */
	uint64_t decay, phase;
};

/*
 * The options can only ask for less than the sources have, but for any detail. The result
 * shares only modules with them. Without `groups`, each member of a group is an event of its own.
 */
struct profile *profile_derive(const struct derive_source *sources, size_t count,
			       const struct profile_options *options, unsigned threads);
