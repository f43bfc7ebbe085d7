/* The events that have a name on every machine: hardware, cache, software and perch's own. */
#pragma once

#include "pmu/events/event_list.h"

/* By enum event_tool. */
extern const char *const tool_names[TOOL_SYSTEM_TIME + 1];

/* Sets what selects the event, and its unit. Also takes raw events: "r1a8". */
bool generic_event_parse(struct text name, struct event_spec *event);
