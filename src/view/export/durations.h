/*
 * How long a thread ran for each of its samples. A clock's period says so. Any other period is a
 * count, and the time since the thread's previous sample may hold a sleep, so the event's rate is
 * learnt from samples that follow each other closely.
 */
#pragma once

#include "view/export/export.h"

/* Whether an event's samples tell that: it is a clock or cycles, or was sampled by frequency. */
bool durations_are_known(const struct event *event);

/* For such an event, after export_sort(): the nanoseconds of each of `samples`, to be freed. */
uint64_t *durations_of(const struct export *export);
