/* --switch-output-event: events that are not recorded, but ask for a new file when they happen. */
#pragma once

#include "record/source.h"

/* `events` is as for -e. Both are borrowed. The source sets `wants_switch` as it drains. */
struct record_source switch_event_source(const char *events, bool *wants_switch);
