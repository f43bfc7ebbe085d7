/* Where CPUs are in the machine. */
#pragma once

#include "pmu/cpu_set.h"

/* From the largest part to the smallest. */
enum topology_level {
	LEVEL_SOCKET,
	LEVEL_DIE,
	LEVEL_CORE,
	LEVEL_COUNT
};

/* A die's or a core's number is unique only within the part above it. */
struct cpu_place {
	int numbers[LEVEL_COUNT];
};

struct cpu_place cpu_place_read(int cpu);
/* A number that CPUs share if they share their part at `level`, and that sorts the parts. */
uint64_t cpu_place_key(struct cpu_place place, enum topology_level level);

/* How many sockets, dies or cores have a CPU online. */
unsigned topology_count(enum topology_level level);
bool topology_has_smt(void);
/* Whether `cpus` holds every thread of each core that it touches. */
bool topology_is_core_wide(const struct cpu_set *cpus);
