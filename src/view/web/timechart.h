/* A time chart as SVG: a lane for each CPU and each thread, with time running to the right. */
#pragma once

#include "analysis/events/timechart.h"
#include "base/os/file.h"

struct timechart_style {
	unsigned width; /* 0 for one that suits the recording's length */
	unsigned least_threads;
	bool only_power, only_tasks, follows_topology;
	VECTOR(const char *) processes; /* names or ids; if there are any, only these get lanes */
	/* Turns of this name, or that last longer, stand out. Each may be zero. */
	const char *highlight_name;
	uint64_t highlight_time;
	uint64_t least_call_time; /* a shorter call is drawn this long, as far as there is room */
} DESIGNATED;

/* Sorts the threads, and writes and publishes the file. */
MUST_USE struct error *timechart_write(struct timechart *chart, const struct timechart_style *style,
				       const struct header *header, struct atomic_file *file);
