#include "pmu/topology.h"

#include "base/containers/hash.h"
#include "base/os/file.h"

#define KEY_BITS 21

struct cpu_place cpu_place_read(int cpu)
{
	static const char *const files[] = { "physical_package_id", "die_id", "core_id" };
	struct cpu_place place;

	for (size_t i = 0; i < LEVEL_COUNT; i++) {
		int64_t number = file_read_integer(0, "%s/devices/system/cpu/cpu%d/topology/%s",
						   sysfs_root(), cpu, files[i]);

		/* -1 means that the machine has no such level. */
		place.numbers[i] = number > 0 && !(number >> KEY_BITS) ? (int)number : 0;
	}
	return place;
}

uint64_t cpu_place_key(struct cpu_place place, enum topology_level level)
{
	uint64_t key = 0;

	for (unsigned i = 0; i <= level; i++)
		key = key << KEY_BITS | (uint64_t)place.numbers[i];
	return key;
}

static unsigned parts_count(const struct cpu_set *cpus, enum topology_level level)
{
	CLEANUP(map_free) struct map parts = { 0 };

	cpu_set_each(cpu, cpus)
		map_insert(&parts, cpu_place_key(cpu_place_read(cpu), level));
	unsigned count = (unsigned)parts.entries.count;

	return count;
}

unsigned topology_count(enum topology_level level)
{
	struct cpu_set online = cpu_set_read("online");

	return parts_count(&online, level);
}

bool topology_has_smt(void)
{
	return file_read_integer(0, "%s/devices/system/cpu/smt/active", sysfs_root()) > 0;
}

bool topology_is_core_wide(const struct cpu_set *cpus)
{
	struct cpu_set others = cpu_set_read("online");

	for (size_t i = 0; i < COUNT_OF(others.words); i++)
		others.words[i] &= ~cpus->words[i];
	/* A core that is in both halves would be counted twice. */
	return parts_count(cpus, LEVEL_CORE) + parts_count(&others, LEVEL_CORE) ==
	       topology_count(LEVEL_CORE);
}
