/* The functions in which a profile's samples fell, each with its stack counts. */
#pragma once

#include "analysis/profile/profile.h"

struct function {
	const struct location *location; /* one of those in it */
	const struct stack_count *counts;
	size_t count;
	double percent; /* its highest share of any event's period */
};

/* Zeroed, it is empty. */
struct functions {
	VECTOR(struct function) all; /* the hottest first; one of each module may have no symbol */
	stack_count_list counts;
};

void functions_collect(struct functions *functions, const struct profile *profile);
/* Those of `all` that some of the events hit, ranked by these. It borrows their counts. */
void functions_narrow(struct functions *functions, const struct functions *all,
		      const struct profile *profile, const uint32_t *events, size_t event_count);
void functions_free(struct functions *functions);

uint32_t count_event(const struct profile *profile, const struct stack_count *count);
