/* A profile as folded stacks: "comm;root;...;leaf WEIGHT", which flame graph tools read. */
#pragma once

#include "analysis/profile.h"

struct folded_options {
	uint32_t event;
	bool counts_samples; /* instead of adding their periods */
	int fd;
	const char *name; /* of the output, for messages */
};

/* Writes each distinct line once, sorted. */
MUST_USE struct error *folded_write(const struct profile *profile,
				    const struct folded_options *options);
