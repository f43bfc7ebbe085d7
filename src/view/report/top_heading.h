/* The lines with which perf starts each refresh of `top --stdio`. */
#pragma once

#include "capture/target/target.h"
#include "replay/replay.h"

/* Counts the samples since the last refresh. Start zeroed. */
struct top_heading {
	uint64_t samples, kernel_samples, exact_samples;
	uint64_t since; /* set it as sampling starts */
	uint64_t lost; /* until the last refresh */
};

/* Drops no sample. For one worker. */
struct sample_filter top_heading_counter(struct top_heading *heading);
/* Starts the next interval too. `lost` counts from the start. */
void top_heading_format(struct top_heading *heading, const struct header *header,
			const struct target_options *asked, const struct target *target,
			uint64_t lost, struct buffer *out);
