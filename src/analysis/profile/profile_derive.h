/*
 * Makes a profile out of others, without their recording: coarser for another sort, narrower for
 * a zoom, or with older samples fading for top. The others must tell addresses apart, and nothing
 * else about a place, so that each of their places is one frame. A joint keeps its places as they
 * are, and must outlive the result.
 */
#pragma once

#include "analysis/profile/profile.h"

#define BLEND_DETAIL ((struct place_detail){ .addresses = true })
#define ORIGIN_TASK (ORIGIN_COMM | ORIGIN_PID | ORIGIN_TID)

/* Zeroed, it passes all. */
struct zoom {
	unsigned origin_parts; /* those of ORIGIN_TASK that a sample must share with `origin` */
	struct origin origin;
	const char *module; /* the name of the one in which it must have fallen, or NULL */
	bool is_kernel;
};

bool zoom_has_place(const struct zoom *zoom, const struct place *place);

struct ingredient {
	const struct profile *profile; /* may be NULL */
	struct zoom zoom; /* what it leaves out still counts as covered */
	/*
	 * One sample in so many is dropped, or none for 0. Scaling the weights would round away
	 * those that are spread thinly. `phase` says where to start: vary it.
	 */
	uint64_t fading, phase;
};

/*
 * The options can only ask for less than the ingredients have, but for any detail. The result
 * shares only modules with them. Without `groups`, each member of a group is an event of its own.
 */
struct profile *profile_blend(const struct ingredient *ingredients, size_t count,
			      const struct profile_options *options, unsigned threads);
