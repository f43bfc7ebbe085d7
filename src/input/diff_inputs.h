/* Reads the runs that diff and `flame --diff` compare into one profile. */
#pragma once

#include "analysis/diff/regression_gate.h"
#include "analysis/diff/renames.h"
#include "input/input.h"

#define RUN_LIMIT 1000

struct diff_input_options {
	const struct input_settings *settings;
	struct profile_options profile; /* `credits_inlined` holds only if the runs allow it */
	const char
		*event; /* NULL for all that can be compared, or with `is_one_event` the busiest */
	bool is_one_event;
	bool joins_inlined; /* see struct renames */
	bool states_losses; /* the command prints `about` */
	bool needs_every_event; /* it is an error if only some can be compared */
	const char *output; /* which must be none of the recordings; or NULL */
	struct warnings *warnings;
	const struct progress_ops *progress;
} DESIGNATED;

struct diff_input {
	struct input input;
	struct input_settings settings;
	char *times;
};

/* Start zeroed. */
struct diff_inputs {
	VECTOR(const char *) sources; /* of each run: its recording, or with --from its label */
	VECTOR(uint32_t) numbers; /* of each run's side */

	struct run_layout layout;
	struct header header; /* of the profile */
	struct profile *profile;
	VECTOR(uint32_t) events; /* those of which every run has samples; see run_event() */
	VECTOR(struct run_losses) losses; /* of each run */
	struct buffer about; /* printable lines: each run's quality, and the renamed binaries */

	struct diff_input first;
	VECTOR(uint32_t) compared; /* for each event of the first run, its number or INDEX_NONE */
	struct renames renames;
	struct profile_merge *merge;
};

/* Add the sides in order. */
void diff_inputs_add(struct diff_inputs *inputs, uint32_t side, const char *source);
MUST_USE struct error *diff_inputs_read(struct diff_inputs *inputs,
					const struct diff_input_options *options);
void diff_inputs_free(struct diff_inputs *inputs);
