/* The names of the kernel's generic events, for parsing them and for naming an attribute. */
#pragma once

#include "base/abi.h"
#include "base/buffer.h"

/* Spellings of one thing. The first is the one that is shown, and unused ones are NULL. */
struct event_spellings {
	const char *names[6];
};

#define HARDWARE_EVENT_COUNT 10
#define SOFTWARE_EVENT_COUNT 12
#define CACHE_COUNT 7
#define CACHE_OPERATION_COUNT 3
#define CACHE_RESULT_COUNT 2

/* By `config`. */
extern const struct event_spellings hardware_event_names[HARDWARE_EVENT_COUNT];
extern const struct event_spellings software_event_names[SOFTWARE_EVENT_COUNT];

/* A cache event's `config` is cache | operation << 8 | result << 16. */
extern const struct event_spellings cache_names[CACHE_COUNT];
/* The second spelling is the plural, as in "LLC-loads". */
extern const struct event_spellings cache_operation_names[CACHE_OPERATION_COUNT];
extern const struct event_spellings cache_result_names[CACHE_RESULT_COUNT];

/* False for what makes no sense, such as a store to the instruction cache. */
bool cache_event_is_valid(uint64_t config);

/* Adds "cycles", "LLC-load-misses" and the like. False, with nothing added, for other events. */
bool generic_event_format(uint32_t type, uint64_t config, struct buffer *out);

/* Names an event by its attribute alone, as perf does: "cycles:uH", "raw 0x1a8", "mem:0x10:w". */
void event_attr_format_name(const struct event_attr *attr, struct buffer *out);
