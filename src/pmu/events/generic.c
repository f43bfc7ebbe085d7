#include "pmu/events/generic.h"

#include "format/event_names.h"

const char *const tool_names[] = { "", "duration_time", "user_time", "system_time" };

/*
 * Takes the longest of some spellings, and the dash after it, from the start of `rest`. Returns
 * its index, or -1.
 */
static int word_take(struct text *rest, const struct event_spellings *table, int count)
{
	size_t longest = 0;
	int found = -1;

	for (int i = 0; i < count; i++) {
		for (const char *const *name = table[i].names;
		     name < table[i].names + COUNT_OF(table[i].names) && *name; name++) {
			size_t length = strlen(*name);

			if (length > longest &&
			    (length == rest->length ||
			     (length + 1 < rest->length && rest->data[length] == '-')) &&
			    !strncasecmp(rest->data, *name, length)) {
				longest = length;
				found = i;
			}
		}
	}
	*rest = text_after(*rest, longest ? longest + 1 : 0);
	return found;
}

static bool plain_parse(struct text name, const struct event_spellings *table, int count,
			uint64_t *config)
{
	int found = word_take(&name, table, count);

	*config = (uint64_t)found;
	return found >= 0 && !name.length;
}

/* The operation and the result come in either order, and each may be left out. */
static bool cache_parse(struct text name, uint64_t *config)
{
	int cache = word_take(&name, cache_names, CACHE_COUNT);
	int operation = word_take(&name, cache_operation_names, CACHE_OPERATION_COUNT);
	int result = word_take(&name, cache_result_names, CACHE_RESULT_COUNT);

	if (operation < 0)
		operation = word_take(&name, cache_operation_names, CACHE_OPERATION_COUNT);
	*config = (uint64_t)cache | (uint64_t)MAX_OF(operation, 0) << 8 |
		  (uint64_t)MAX_OF(result, 0) << 16;
	return cache >= 0 && !name.length && cache_event_is_valid(*config);
}

static bool tool_parse(struct text name, struct event_spec *event)
{
	size_t tool = TABLE_FIND(tool_names, name);

	if (!tool || tool == COUNT_OF(tool_names))
		return false;
	event->attr.type = PERF_TYPE_SOFTWARE;
	event->attr.config = PERF_COUNT_SW_DUMMY;
	event->tool = (enum event_tool)tool;
	event->pmu_name = "tool";
	event->unit = "ns";
	return true;
}

bool generic_event_parse(struct text name, struct event_spec *event)
{
	uint64_t config;

	if (plain_parse(name, software_event_names, SOFTWARE_EVENT_COUNT, &config)) {
		event->attr.type = PERF_TYPE_SOFTWARE;
		event->pmu_name = "software";
		if (config == PERF_COUNT_SW_CPU_CLOCK || config == PERF_COUNT_SW_TASK_CLOCK) {
			event->unit = "msec";
			event->scale = 1e-6;
		}
	} else if (plain_parse(name, hardware_event_names, HARDWARE_EVENT_COUNT, &config)) {
		event->attr.type = PERF_TYPE_HARDWARE;
	} else if (cache_parse(name, &config)) {
		event->attr.type = PERF_TYPE_HW_CACHE;
	} else if (name.length && (name.data[0] | 0x20) == 'r' &&
		   text_number(text_after(name, 1), 16, &config)) {
		event->attr.type = PERF_TYPE_RAW;
	} else {
		return tool_parse(name, event);
	}
	event->attr.config = config;
	return true;
}
