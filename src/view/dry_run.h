/* What --dry-run prints. */
#pragma once

#include "capture/target/target.h"
#include "pmu/events/event_list.h"

/* Adds a line of JSON for each event, with what the kernel would first be asked for. */
void dry_run_format(const struct event_list *list, const struct target *target, struct buffer *out);
