/* Finds the places that a recording's samples hit, and stores their names in it. */
#pragma once

#include "binary/names/names.h"
#include "replay/replay.h"

/* Makes the workers of a replay note every place. */
extern const struct sink visits_sink;

/* The modules that were hit, in the order of their first mention. Zeroed, it is empty. */
struct visits {
	VECTOR(struct module_hits) modules;
	VECTOR(size_t) seen; /* how many frames of each worker */
};

/* After a replay into visits_sink. */
void visits_collect(struct visits *visits, const struct replay *replay);
/*
 * During one, while its workers rest: adds the places that are new since the last call. A module
 * is at its id, so there are gaps without any.
 */
void visits_gather(struct visits *visits, const struct replay *replay);
void visits_free(struct visits *visits);

/* Asks for unwind rules too, if the recording's samples hold copies of stacks. */
void visits_choose_rules(struct visits *visits, const struct header *header);
/* Sets FEATURE_PERCH_NAMES. */
void visits_store_names(struct visits *visits, unsigned workers, struct header *header);
