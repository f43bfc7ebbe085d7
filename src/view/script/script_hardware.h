/* The fields of `script` that tell of memory accesses, registers and branch stacks. */
#pragma once

#include "format/branch.h"
#include "replay/replay.h"
#include "view/script/script_frame.h"

/* What the workers share. */
struct hardware_text {
	struct text registers[64]; /* by their bits */
	VECTOR(struct branch_counters) counters; /* by event, if they are shown */
	VECTOR(unsigned) letters; /* by event: how many before it log branch counters */
	struct buffer legend; /* of those letters */
	struct warnings *warnings;
	size_t source_width; /* of the widest data_src so far; see hardware_text_align() */
};

void hardware_text_prepare(struct hardware_text *text, const struct header *header,
			   bool shows_counters, struct warnings *warnings);
void hardware_text_free(struct hardware_text *text);

/* One sample on its way to `worker->out`. */
struct hardware_line {
	const struct hardware_text *text;
	struct arena *frame_texts;
	struct worker *worker;
	const struct sample_context *context;
	const struct sample *sample;
	uint64_t fields;
};

/* The fields before the sample's place, and those after it. */
void hardware_add_costs(const struct hardware_line *line);
void hardware_add_details(const struct hardware_line *line);
/* Among the latter: the instructions that ran from the oldest branch to the sample. */
void hardware_add_path(const struct hardware_line *line);

/* Adds the events that were counted before a branch: as "EVENT=N ", or as a letter each time. */
void hardware_add_counters(const struct hardware_line *line, size_t branch, bool as_letters);

/*
 * perf pads each data_src to the widest so far, which no worker knows. So that leaves a mark.
 * This replaces the marks; give it all text in order.
 */
void hardware_text_align(struct hardware_text *text, struct buffer *lines);
