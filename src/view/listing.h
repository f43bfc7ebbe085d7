/* The output of `list`: text, or a JSON array with perf's keys. */
#pragma once

#include "pmu/events/catalog.h"

/* Set the first six fields, and zero the rest. */
struct listing {
	bool is_json, is_raw, has_descriptions, has_long_descriptions, has_details;
	bool is_as_perf; /* an event of sysfs outside the cores has only its long name */

	struct buffer out;
	size_t count;
	const char *topic; /* the latest heading */
};

/* `pmu_name` is what to write before the slash, or NULL. */
void listing_add_event(struct listing *listing, const struct event_name *name,
		       const char *pmu_name);
void listing_add_metric(struct listing *listing, const struct metric *metric, const char *heading);
/* `description` may be NULL. */
void listing_add_group(struct listing *listing, const char *name, const char *description);
void listing_finish(struct listing *listing);
