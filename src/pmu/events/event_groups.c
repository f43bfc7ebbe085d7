/* The kernel's rules for groups. */
#include "pmu/events/event_parser.h"

/* Intel's top-down events have the event code 0. They count only in a group that "slots" leads. */
#define SLOTS_CONFIG 0x400
#define TOPDOWN_CONFIG_MASK 0xf0ff
#define TOPDOWN_CONFIG 0x8000
/* The event that has to lead the sampling of loads on some CPUs. */
#define LOADS_AUX_CONFIG 0x8203

struct member {
	struct event_spec event;
	size_t group, rank; /* the first event of its new group, and its place there */
};

/* Events that use counters of different PMUs cannot be in one group. */
static const struct pmu *counters_of(const struct event_spec *event)
{
	return event->pmu && (event->pmu->is_core || event->pmu->is_system_wide) ? event->pmu :
										   NULL;
}

static bool has_slots(const struct event_spec *event)
{
	return event->pmu && event->pmu->is_core && event->attr.type == event->pmu->type &&
	       names_find(&event->pmu->aliases, text_of("slots"));
}

static bool is_slots(const struct event_spec *event)
{
	return event->attr.config == SLOTS_CONFIG && has_slots(event);
}

static bool is_topdown(const struct event_spec *event)
{
	return (event->attr.config & TOPDOWN_CONFIG_MASK) == TOPDOWN_CONFIG && has_slots(event);
}

/* The one PMU whose counters some events use. NULL if there is none, or several. */
static const struct pmu *counters_shared(const struct event_spec *events, size_t count)
{
	const struct pmu *shared = NULL;

	for (size_t i = 0; i < count; i++) {
		const struct pmu *pmu = counters_of(&events[i]);

		if (pmu && shared && pmu != shared)
			return NULL;
		shared = pmu ?: shared;
	}
	return shared;
}

/* Says which new group an event belongs in, of a written one that has `size` events. */
static uint64_t group_key(const struct event_spec *event, size_t index, size_t size,
			  const struct pmu *shared)
{
	const struct pmu *pmu = shared ?: counters_of(event);

	if (event->tool)
		return hash_pair(index, 1);
	if (size == 1 && (is_topdown(event) || is_slots(event)))
		return (uintptr_t)pmu;
	return hash_pair(event->leader, (uintptr_t)pmu);
}

/* "slots" leads, and the events that cannot do without it come next. */
static size_t rank_of(const struct event_spec *event, size_t index)
{
	return index + (size_t)EVENT_LIST_LIMIT * (is_slots(event) ? 0 : is_topdown(event) ? 2 : 4);
}

static int member_compare(const void *left, const void *right)
{
	const struct member *a = left, *b = right;

	return COMPARE(a->group, b->group) ?: COMPARE(a->rank, b->rank);
}

static void slots_add(struct event_list *list, const struct event_spec *topdown)
{
	struct event_spec slots = *topdown;
	AUTO_FREE char *name = topdown->cpus ? string_format("%s/slots/", topdown->pmu_name) :
					       string_copy("slots");

	slots.attr.config = SLOTS_CONFIG;
	slots.name = arena_string(&list->arena, text_of(name));
	slots.origin = list->origin_count++;
	slots.unit = "";
	slots.scale = 1;
	slots.metric_id = NULL;
	vector_push(&list->events, slots);
}

static void group_add(struct event_list *list, const struct member *members, size_t count)
{
	size_t leader = list->events.count;
	const struct event_spec *counter = &members[0].event;

	for (size_t i = 0; i < count; i++) {
		const struct event_spec *event = &members[i].event;

		counter = counters_of(event) ? event : counter;
		if (list->events.count == leader && is_topdown(event) &&
		    !is_slots(&members[0].event))
			slots_add(list, event);
	}
	for (size_t i = 0; i < count; i++)
		vector_push(&list->events, members[i].event);
	struct event_spec *head = &list->events.items[leader];

	for (struct event_spec *event = head; event <= vector_last(&list->events); event++) {
		event->leader = (uint32_t)leader;
		event->cpus = counter->cpus;
		event->is_system_wide = counter->is_system_wide;
		if (event == head)
			continue;
		/* The kernel takes these only from a leader. */
		head->attr.pinned |= event->attr.pinned;
		head->attr.exclusive |= event->attr.exclusive;
		event->attr.pinned = event->attr.exclusive = 0;
		event->group_name = NULL;
	}
}

void groups_arrange(struct event_list *list, size_t first)
{
	AUTO_VECTOR VECTOR(struct member) members = { 0 };
	CLEANUP(map_free) struct map groups = { 0 };

	for (size_t start = first, size; start < list->events.count; start += size) {
		size = event_list_group_size(list, start);
		const struct pmu *shared = counters_shared(&list->events.items[start], size);

		for (size_t i = start; i < start + size; i++) {
			const struct event_spec *event = &list->events.items[i];
			struct map_entry *group =
				map_insert(&groups, group_key(event, i, size, shared));

			group->number = group->number ?: i + 1;
			vector_push(&members,
				    (struct member){ *event, group->number, rank_of(event, i) });
		}
	}
	vector_sort(&members, member_compare);
	list->events.count = first;
	for (size_t start = 0, end = 0; start < members.count; start = end) {
		while (end < members.count &&
		       members.items[end].group == members.items[start].group)
			end++;
		group_add(list, &members.items[start], end - start);
	}
}

void event_list_group_all(struct event_list *list)
{
	vector_each(event, &list->events)
		event->leader = 0;
	groups_arrange(list, 0);
}

bool event_list_dissolve_group(struct event_list *list, size_t leader)
{
	size_t end = leader + event_list_group_size(list, leader), first = leader + 1;

	while (first < end && is_topdown(&list->events.items[first]))
		first++;
	for (size_t i = first; i < end; i++)
		list->events.items[i].leader = (uint32_t)i;
	return first < end;
}

const struct event_spec *event_list_sampler(const struct event_list *list, size_t leader)
{
	const struct event_spec *event = &list->events.items[leader];
	size_t size = event_list_group_size(list, leader);
	bool is_auxiliary = event->attr.config == LOADS_AUX_CONFIG && event->pmu &&
			    names_find(&event->pmu->aliases, text_of("mem-loads-aux"));

	for (size_t i = 1; i < size && (is_auxiliary || is_slots(event)); i++)
		if (!is_topdown(event + i))
			return event + i;
	return event;
}
