/* What the scheduler's counters gained between two snapshots. */
#pragma once

#include "analysis/events/schedstat_format.h"
#include "pmu/cpu_set.h"

/* Each line's `jiffies` is the time between the snapshots. */
struct schedstat_gains {
	schedstat_lines lines; /* of each CPU, and after it of its domains */
	schedstat_lines means; /* over the CPUs, and then over each kind of domain */
};

/*
 * `snapshots` has the lines of the first, and then those of the second. With `cpus`, only those
 * count. The gains borrow the names of domains from the header.
 */
MUST_USE struct error *schedstat_subtract(const schedstat_lines *snapshots,
					  const struct header *header, const struct cpu_set *cpus,
					  struct schedstat_gains *gains);
void schedstat_gains_free(struct schedstat_gains *gains);

/*
 * The line among `means` that is of the same kind, or NULL. Domains are told by their names if they
 * have any, since the levels of a machine with two kinds of core differ between its CPUs.
 */
struct schedstat_line *schedstat_find(const schedstat_lines *means,
				      const struct schedstat_line *line);
