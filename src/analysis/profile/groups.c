#include "analysis/profile/groups.h"

#include "format/event_names.h"

/* Intel's cpu_core and cpu_atom, armv8_cortex_a53 and its like, and Apple's. */
static bool pmu_is_kind_of_core(struct text pmu)
{
	return text_starts(pmu, "cpu_") || text_starts(pmu, "armv") || text_starts(pmu, "apple_");
}

/* Leaves out what only says how the event is sampled. */
static void term_add(struct text term, struct buffer *out)
{
	struct text key, rest = term;

	if (!text_split(&rest, '=', &key) ||
	    text_has_word("period freq call-graph stack-size", key))
		return;
	buffer_add_string(out, out->length ? "," : "");
	buffer_add_text(out, term);
}

char *event_name_on_any_core(const struct event *event)
{
	AUTO_BUFFER struct buffer out = { 0 };
	struct text name = event_bare_name(event), rest = name, pmu, inner, terms = { 0 }, term;

	if (text_ends(name, "/") && text_split(&rest, '/', &pmu) &&
	    (pmu_is_kind_of_core(pmu) || text_is(pmu, "cpu")) && text_split(&rest, '/', &inner)) {
		/* Older versions of perf write "cpu_core/cycles:ppp/". */
		for (text_split(&inner, ':', &terms); text_split(&terms, ',', &term);)
			term_add(term, &out);
		name = out.length ? buffer_text(&out) : name;
	}
	for (size_t i = 0; i < HARDWARE_EVENT_COUNT; i++) {
		const char *const *spellings = hardware_event_names[i].names;

		if (spellings[1] && text_is(name, spellings[1]))
			return string_copy(spellings[0]);
	}
	return text_copy(name);
}

/* A number for the kind of core that counts an event, or 0 if it is not bound to one. */
static uint64_t event_core(const struct event *event)
{
	const struct event_attr *attr = &event->attr;
	struct text rest = text_of(event->name ?: ""), pmu;

	if (memchr(rest.data, '/', rest.length) && text_split(&rest, '/', &pmu))
		return pmu_is_kind_of_core(pmu) ? hash_bytes(pmu.data, pmu.length, 0) : 0;
	if (attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE)
		return attr->config >> 32;
	return event->name && (attr->type == PERF_TYPE_RAW || attr->type >= PERF_TYPE_MAX) ?
		       attr->type :
		       0;
}

/* What has gone by of a header's events. */
struct merging {
	enum merging_of_cores how;
	struct strings keys;
	struct map counts; /* of the events with each key and kind of core */
	struct map firsts; /* for each key and count, an event's index plus 1 */
};

/*
 * The first event that is the same on another kind of core, or else this one. An event that was
 * recorded twice on one kind must not count double, so second ones go with second ones.
 */
static uint32_t merging_find(struct merging *merging, const struct event *event)
{
	uint64_t core = event_core(event);

	if (merging->how == CORES_APART || (!core && merging->how != CORES_AND_MACHINES_MERGED))
		return event->index;
	AUTO_FREE char *name = event_name_on_any_core(event);
	AUTO_FREE char *key = string_format("%d%d%s", (int)event->attr.exclude_user,
					    (int)event->attr.exclude_kernel, name);
	uint64_t number = strings_add(&merging->keys, text_of(key));
	uint64_t count = map_insert(&merging->counts, hash_pair(number, core))->number++;
	struct map_entry *first = map_insert(&merging->firsts, count << 32 | number);

	first->number = first->number ?: event->index + 1;
	return (uint32_t)first->number - 1;
}

void groups_plan(struct groups *groups, const struct header *header, enum grouping grouping,
		 enum merging_of_cores cores)
{
	struct merging merging = { cores };

	groups->merges_cores = cores != CORES_APART;
	groups->is_forced = grouping == GROUPING_FORCED;
	vector_each(event, &header->events)
		groups->is_forced &= (*event)->leader == *event;
	vector_each(each, &header->events) {
		const struct event *event = *each;
		uint32_t first = merging_find(&merging, event);
		struct event_slot slot = { event->index, event->index };

		if (first != event->index)
			slot = groups_slot(groups, first);
		else if (groups->is_forced)
			slot.table = 0;
		else if (grouping != GROUPING_NONE)
			slot.table = groups_slot(groups, event->leader->index).table;
		vector_push(&groups->slots, slot);
	}
	strings_free(&merging.keys);
	map_free(&merging.counts);
	map_free(&merging.firsts);
}

size_t groups_count_cores(const struct groups *groups, const struct header *header, uint32_t event)
{
	size_t count = 0;

	vector_each(part, &header->events)
		count += groups_slot(groups, (*part)->index).counted == event;
	return count;
}

char *groups_event_name(const struct groups *groups, const struct header *header, uint32_t event)
{
	AUTO_BUFFER struct buffer name = { 0 };

	vector_each(part, &header->events)
		if ((*part)->index == event || groups_slot(groups, (*part)->index).counted == event)
			buffer_format(&name, "%s%s", name.length ? " + " : "",
				      (*part)->name ?: "[unknown]");
	return string_copy(buffer_string(&name));
}
