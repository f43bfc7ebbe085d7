/* Which events share a table, and which count as one. Zeroed, each event is on its own. */
#pragma once

#include "format/header.h"

struct event_slot {
	uint32_t counted; /* the event that its samples count for */
	uint32_t table; /* the first event of the table in which that one is a column */
};

struct groups {
	VECTOR(struct event_slot) slots;
	bool is_forced; /* the recording has no groups, and all its events are shown as one */
	bool merges_cores;
};

enum grouping {
	GROUPING_NONE,
	GROUPING_RECORDED,
	GROUPING_FORCED, /* the same, unless there are none */
};

enum merging_of_cores {
	CORES_APART,
	CORES_MERGED, /* an event counts for the first that is the same on another kind of core */
	CORES_AND_MACHINES_MERGED, /* for a fleet: so does that of machines with only one kind */
};

void groups_plan(struct groups *groups, const struct header *header, enum grouping grouping,
		 enum merging_of_cores cores);

/* The caller frees these names. "cycles" for "cpu_atom/cycles/P", and for "cycles:u". */
char *event_name_on_any_core(const struct event *event);
/* "cpu_atom/cycles/P + cpu_core/cycles/P": all that count for `event`. `groups` may be NULL. */
char *groups_event_name(const struct groups *groups, const struct header *header, uint32_t event);
/* How many those are. */
size_t groups_count_cores(const struct groups *groups, const struct header *header, uint32_t event);

/* `groups` may be NULL. */
static inline struct event_slot groups_slot(const struct groups *groups, uint32_t event)
{
	return groups && event < groups->slots.count ? groups->slots.items[event] :
						       (struct event_slot){ event, event };
}
