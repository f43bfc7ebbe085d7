/* --per-event-dump: a file for each event's samples. For one worker. */
#pragma once

#include "base/os/file.h"
#include "format/header.h"

struct event_dump {
	char *path;
	struct atomic_file file; /* opened by the first write */
	struct buffer text; /* that is not written yet */
	uint64_t samples, size;
};

/* Start zeroed, but for `prefix`. */
struct event_dumps {
	const char *prefix;
	struct strings paths;
	VECTOR(struct event_dump *) all; /* beside `paths` */
	struct map by_event;
} DESIGNATED;

/* Events of the same name share one. */
struct event_dump *event_dumps_get(struct event_dumps *dumps, const struct event *event);
MUST_USE struct error *event_dumps_write(struct event_dumps *dumps);
/* Gives each file its name, and says so. */
MUST_USE struct error *event_dumps_publish(struct event_dumps *dumps);
void event_dumps_free(struct event_dumps *dumps);
