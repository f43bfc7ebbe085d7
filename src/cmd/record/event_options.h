/* -e, --filter and --dry-run, for the commands that open events. */
#pragma once

#include "capture/target/target.h"
#include "cli/options.h"
#include "pmu/events/event_list.h"

/* The events are parsed only after all options, when there is somewhere for warnings to go. */
struct event_options {
	VECTOR(struct event_request {
		const char *text; /* NULL for the filter of --exclude-perf */
		bool is_filter, is_pfm;
	}) requests;
	bool is_dry_run;
} DESIGNATED;

extern const struct option event_option_table[];
/* Its parsers of -e and --filter, which take a struct event_options. */
MUST_USE struct error *event_note(void *settings, const char *value);
MUST_USE struct error *filter_note(void *settings, const char *value);

/* Adds the events to the list, with their filters. */
MUST_USE struct error *event_options_apply(const struct event_options *options,
					   struct event_list *list);
MUST_USE struct error *event_options_dry_run(const struct event_list *list,
					     const struct target *target);
void event_options_free(struct event_options *options);

#define DELAY_FOREVER UINT64_MAX

/* The value of -D, as a uint64_t of nanoseconds. */
MUST_USE struct error *option_delay(void *field, const char *value);
/* The value of -m, as a size_t of bytes that is a power of two of pages. */
MUST_USE struct error *option_ring_size(void *field, const char *value);
