/* --switch-on and --switch-off: a filter that keeps the samples between those of two events. */
#pragma once

#include "replay/replay.h"

struct event_switch {
	const struct event *on, *off; /* either may be NULL */
	bool shows_switches; /* the samples that switch are kept too */
	bool is_off;
} DESIGNATED;

/*
 * Adds it to a chain, which borrows it, unless it has no event. It goes before the filters that
 * keep totals, so that any task can switch, or else with `is_last` after all.
 */
void event_switch_link(struct event_switch *state, bool is_last, filter_chain *chain);
/* For a sink that switches by itself: takes the event of each sample in turn. */
bool event_switch_passes(struct event_switch *state, const struct event *event);
