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
	AUTO_VECTOR VECTOR(uint32_t) firsts = { 0 };

	groups->is_forced = grouping == GROUPING_FORCED;
	vector_each(event, &header->events)
		groups->is_forced &= (*event)->leader == *event;
	vector_each(each, &header->events) {
		const struct event *event = *each;
		const char *name = merges_cores ? name_without_pmu(event) : NULL;
		uint32_t number = name ? strings_add(&names, text_of(name)) : INDEX_NONE;
		struct event_slot slot = { event->index, event->index };

		if (number == firsts.count)
			vector_push(&firsts, event->index);
		if (name && firsts.items[number] != event->index)
			slot = groups->slots.items[firsts.items[number]];
		else if (groups->is_forced)
			slot.table = 0;
		else if (grouping != GROUPING_NONE)
			slot.table = groups_slot(groups, event->leader->index).table;
		vector_push(&groups->slots, slot);
	}
}
