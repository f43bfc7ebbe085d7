/* The functions in which a profile's samples fell, each with its tallies. */
#pragma once

#include "analysis/profile/profile.h"

struct function {
	const struct place *place; /* one of those in it */
	const struct tally *tallies;
	size_t count;
	double percent; /* its highest share of any event's period */
};

/* Zeroed, it is empty. */
struct functions {
	VECTOR(struct function) all; /* the hottest first; one of each module may have no symbol */
	tally_list tallies;
};

void functions_collect(struct functions *functions, const struct profile *profile);
void functions_free(struct functions *functions);

uint32_t tally_event(const struct profile *profile, const struct tally *tally);
