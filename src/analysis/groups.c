#include "analysis/groups.h"

/* "cpu_atom/cycles/P" gives "/cycles/P". NULL for an event that names no PMU. */
static const char *name_without_pmu(const struct event *event)
{
	return event->name ? strchr(event->name, '/') : NULL;
}

void groups_plan(struct groups *groups, const struct header *header, enum grouping grouping,
		 bool merges_cores)
{
	CLEANUP(strings_free) struct strings names = { 0 };
	CLEANUP(map_free) struct map firsts = { 0 }; /* for each name, an event's index plus 1 */

	groups->is_forced = grouping == GROUPING_FORCED;
	vector_each(event, &header->events)
		groups->is_forced &= (*event)->leader == *event;
	vector_each(each, &header->events) {
		const struct event *event = *each;
		const char *name = merges_cores ? name_without_pmu(event) : NULL;
		struct map_entry *first =
			name ? map_insert(&firsts, strings_add(&names, text_of(name))) : NULL;
		struct event_slot slot = { event->index, event->index };

		if (first && first->number)
			slot = groups_slot(groups, (uint32_t)first->number - 1);
		else if (groups->is_forced)
			slot.table = 0;
		else if (grouping != GROUPING_NONE)
			slot.table = groups_slot(groups, event->leader->index).table;
		if (first && !first->number)
			first->number = event->index + 1;
		vector_push(&groups->slots, slot);
	}
}
