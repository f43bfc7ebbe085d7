/* The fields that `script -F` chooses, for each kind of event. */
#pragma once

#include "format/header.h"

enum field {
	FIELD_COMM,
	FIELD_PID,
	FIELD_TID,
	FIELD_CPU,
	FIELD_MISC,
	FIELD_TIME,
	FIELD_PERIOD,
	FIELD_EVENT,
	FIELD_TRACE,
	FIELD_ADDR,
	FIELD_IP,
	FIELD_SYM,
	FIELD_SYMOFF,
	FIELD_DSO,
	FIELD_DSOFF,
	FIELD_SRCLINE,
	FIELD_COUNT,
};

#define FIELD(name) (UINT32_C(1) << FIELD_##name)
/* The kernel's fixed types of event, and one for all others. */
#define FIELD_KINDS (PERF_TYPE_MAX + 1)

/* Zeroed, it means the defaults. */
struct field_choice {
	struct field_changes {
		bool replaces;
		uint32_t added, removed;
	} kinds[FIELD_KINDS];
};

/* Applies one -F: "[KIND:]FIELD,...", or with a sign before each field. */
MUST_USE struct error *field_choice_parse(struct field_choice *choice, const char *list);

/* The fields to show for an event, of those that its samples have. */
uint32_t field_choice_for(const struct field_choice *choice, const struct event *event,
			  bool shows_stack);

/* Fails if a field was asked for that no event has. */
MUST_USE struct error *field_choice_check(const struct field_choice *choice,
					  const struct header *header);
