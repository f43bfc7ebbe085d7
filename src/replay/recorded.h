/* What every replay of a recording needs from its header. */
#pragma once

#include "binary/module.h"
#include "format/header.h"
#include "pmu/cpu_set.h"

/*
 * Modules that know the recorded machine and time, and the names that are stored. `path` is the
 * recording's, as for reader_open(). Free them before the header.
 */
struct modules *recorded_modules_new(struct header *header, const char *path,
				     struct module_options options);

/* Sets the CPUs of each NUMA node whose number is below `limit`. */
void recorded_node_cpus(const struct header *header, struct cpu_set *nodes, size_t limit);

typedef VECTOR(uint32_t) cpu_list;

/* Adds each CPU once, by socket and then by core. Adds none if the recording does not say. */
void recorded_cpu_order(const struct header *header, cpu_list *order);
