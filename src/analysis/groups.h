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
};

enum grouping {
	GROUPING_NONE,
	GROUPING_RECORDED,
	GROUPING_FORCED, /* the same, unless there are none */
};

/* With `merges_cores`, an event counts for the first that differs from it only by its PMU. */
void groups_plan(struct groups *groups, const struct header *header, enum grouping grouping,
		 bool merges_cores);

/* `groups` may be NULL. */
static inline struct event_slot groups_slot(const struct groups *groups, uint32_t event)
{
	return groups && event < groups->slots.count ? groups->slots.items[event] :
						       (struct event_slot){ event, event };
}
