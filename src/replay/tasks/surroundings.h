/*
 * What was true around a sample, beyond its task's name and maps. Few reports ask for it, so it is
 * followed only for SINK_SURROUNDINGS. The tracker is for the sequencing thread.
 */
#pragma once

#include "format/sample.h"
#include "replay/tasks/tasks.h"

/* It never changes, and lasts as long as its tracker. */
struct surroundings {
	const char *cgroup; /* its path, or NULL */
	const char *process_name; /* that of the main thread, or NULL */
	struct cgroup_namespace {
		uint64_t device, inode;
	} namespace; /* zeros if it is not known */
	uint64_t parallelism; /* how many of the recorded threads were on a CPU; at least 1 */
};

/* Zeroed, it is empty. */
struct surroundings_tracker {
	struct map states; /* by thread */
	uint64_t running;
	struct map cgroups, namespaces; /* by id, and by thread */
	struct strings store;
};

/* Takes a record that is no sample, with the fields of its trailer. */
void surroundings_apply(struct surroundings_tracker *tracker, const struct record *record,
			const struct sample *trailer);
const struct surroundings *surroundings_find(struct surroundings_tracker *tracker,
					     const struct header *header, const struct tasks *tasks,
					     const struct event *event,
					     const struct record *record);
void surroundings_free(struct surroundings_tracker *tracker);

/* Fails unless the recording has the context switches that tell the parallelism. */
MUST_USE struct error *header_check_switches(const struct header *header);
