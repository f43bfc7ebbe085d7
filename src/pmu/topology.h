/* Where CPUs are in the machine. */
#pragma once

#include "format/header.h"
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
	int cluster, node; /* -1 if unknown */
	int cache_level; /* 0 if it has no such cache */
	int cache; /* the first CPU that shares it */
};

/* Only the socket, the die and the core. */
struct cpu_place cpu_place_read(int cpu);
/* All of it, for the cache of a level, or with 0 for the last one. */
struct cpu_place cpu_place_read_all(int cpu, unsigned cache_level);
/*
 * The same for each CPU of a recording, up to CPU_LIMIT. The caller frees them. A recording has no
 * clusters, and what else it lacks is -1.
 */
struct cpu_place *cpu_places_decode(const struct header *header, unsigned cache_level);
/* A number that CPUs share if they share their part at `level`, and that sorts the parts. */
uint64_t cpu_place_key(struct cpu_place place, enum topology_level level);

/* How many sockets, dies or cores have a CPU online. */
unsigned topology_count(enum topology_level level);
bool topology_has_smt(void);
/* Whether `cpus` holds every thread of each core that it touches. */
bool topology_is_core_wide(const struct cpu_set *cpus);
