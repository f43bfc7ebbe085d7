/* Writes the readings of counters as perf.data, for `stat record`. */
#pragma once

#include "analysis/stat/counter_table.h"
#include "format/io/writer.h"

/* Set the first group of fields, and zero the rest. All are borrowed. */
struct stat_writer {
	const struct counter_table *table; /* attached to the counters */
	const struct counters *counters;
	const struct target *target;
	char *const *command_line;
	const char *tracefs; /* its folder, if there are tracepoints */
	unsigned interval; /* in milliseconds, or 0 */

	struct header header;
	struct writer *writer;
	struct map threads; /* from a tid to its position, in `number` */
	VECTOR(uint64_t) levels; /* by source: the sum of a snapshot's readings */
	uint64_t tools[TOOL_SYSTEM_TIME + 1];
};

MUST_USE struct error *stat_writer_start(struct stat_writer *out,
					 const struct writer_options *options);
/* Adds the table's one measurement, which ended so many nanoseconds after the start. */
MUST_USE struct error *stat_writer_add(struct stat_writer *out, uint64_t time);
MUST_USE struct error *stat_writer_finish(struct stat_writer *out);
void stat_writer_free(struct stat_writer *out);
