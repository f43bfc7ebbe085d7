/* Names for numbers in the filters of tracepoints: "msr==FS_BASE", "flags & CREAT|TRUNC". */
#pragma once

#include "format/tracepoint/signatures.h"
#include "pmu/events/event_list.h"

/* Puts numbers in their place. Fails, with the nearest ones, on an unknown name or field. */
MUST_USE struct error *filters_translate(struct event_list *list);
/* The same for one filter. */
MUST_USE struct error *filter_translate(struct signatures *signatures,
					const struct tracing_layout *layout, const char *filter,
					struct buffer *out);
