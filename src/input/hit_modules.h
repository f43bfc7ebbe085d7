/* Finds which modules the samples of a recording fall in: for inject and buildid-list. */
#pragma once

#include "input/input.h"

/* Everything runs on the calling thread, in time order. */
struct hit_sink {
	void *context;
	/* Every module that is mapped counts, as it does anyway once there is trace data. */
	bool takes_all;
	/* Once for each module, before the first record that needs it. */
	void (*take_module)(void *context, struct module *module, unsigned mode);
	/*
	 * Optional: every record, and the pauses of a pipe. For a sample, the worker holds its
	 * stack. For another record, `sample` has only the trailer's fields.
	 */
	struct error *(*take_record)(void *context, struct worker *worker,
				     const struct sample_context *record,
				     const struct sample *sample);
	struct error *(*pause)(void *context);
} DESIGNATED;

MUST_USE struct error *hit_modules_find(struct input *input, const struct hit_sink *sink);
