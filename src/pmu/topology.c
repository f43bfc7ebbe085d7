#include "pmu/topology.h"

#include "base/containers/hash.h"
#include "base/os/file.h"
#include "base/os/folder.h"
#include "base/warnings.h"

#define KEY_BITS 21

struct cpu_place cpu_place_read(int cpu)
{
	static const char *const files[] = { "physical_package_id", "die_id", "core_id" };
	struct cpu_place place = { .cluster = -1, .node = -1 };

	for (size_t i = 0; i < LEVEL_COUNT; i++) {
		int64_t number = file_read_integer(0, "%s/devices/system/cpu/cpu%d/topology/%s",
						   sysfs_root(), cpu, files[i]);

		/* -1 means that the machine has no such level. */
		place.numbers[i] = number > 0 && !(number >> KEY_BITS) ? (int)number : 0;
	}
	return place;
}

static void cache_offer(struct cpu_place *place, unsigned wanted, int64_t level, int first_cpu)
{
	if (first_cpu < 0 || level > UINT8_MAX || level <= place->cache_level ||
	    (wanted && level != wanted))
		return;
	place->cache_level = (int)level;
	place->cache = first_cpu;
}

/* Empty if the list is damaged. */
static struct cpu_set cpus_of(struct text list)
{
	struct cpu_set cpus;

	return warnings_absorb(NULL, cpu_set_parse(list, &cpus)) ? (struct cpu_set){ 0 } : cpus;
}

struct cpu_place cpu_place_read_all(int cpu, unsigned cache_level)
{
	AUTO_FREE char *folder = string_format("%s/devices/system/cpu/cpu%d", sysfs_root(), cpu);
	struct cpu_place place = cpu_place_read(cpu);
	AUTO_VECTOR struct names names = { 0 };
	CLEANUP(arena_free) struct arena arena = { 0 };
	uint64_t node;

	place.cluster = (int)file_read_integer(-1, "%s/topology/cluster_id", folder);
	place.node = 0; /* a kernel without NUMA names none */
	folder_list(&names, &arena, "%s", folder);
	vector_each(name, &names.all) {
		if (text_starts(text_of(*name), "node") &&
		    text_number(text_of(*name + 4), 10, &node))
			place.node = (int)node;
	}
	for (unsigned i = 0;; i++) {
		AUTO_FREE char *list =
			file_read_value("%s/cache/index%u/shared_cpu_list", folder, i);

		if (!list)
			return place;
		struct cpu_set sharers = cpus_of(text_of(list));

		cache_offer(&place, cache_level,
			    file_read_integer(0, "%s/cache/index%u/level", folder, i),
			    cpu_set_next(&sharers, 0));
	}
}

static int number_decode(struct cursor *in)
{
	uint32_t number = cursor_u32(in);

	return number >> KEY_BITS ? 0 : (int)number;
}

static void cores_decode(const struct header *header, struct cpu_place *places)
{
	struct cursor counts = header_feature(header, FEATURE_NRCPUS);
	struct cursor in = header_feature(header, FEATURE_CPU_TOPOLOGY);
	uint64_t count = cursor_u32(&counts);

	feature_texts_skip(&in); /* the CPUs of each socket */
	feature_texts_skip(&in); /* and of each core */
	struct cursor cores = cursor_part(&in, 8 * count);

	feature_texts_skip(&in); /* and of each die, which an old recording lacks */
	for (size_t cpu = 0; cores.left && cpu < CPU_LIMIT; cpu++) {
		places[cpu].numbers[LEVEL_CORE] = number_decode(&cores);
		places[cpu].numbers[LEVEL_SOCKET] = number_decode(&cores);
		places[cpu].numbers[LEVEL_DIE] = number_decode(&in);
	}
}

struct cpu_place *cpu_places_decode(const struct header *header, unsigned cache_level)
{
	struct cpu_place *places = memory_new(CPU_LIMIT, sizeof(*places));
	struct cursor in = header_feature(header, FEATURE_NUMA_TOPOLOGY);

	for (size_t cpu = 0; cpu < CPU_LIMIT; cpu++)
		places[cpu] = (struct cpu_place){ { -1, -1, -1 }, .cluster = -1, .node = -1 };
	cores_decode(header, places);
	for (uint32_t left = cursor_u32(&in); left && !in.overrun; left--) {
		int node = number_decode(&in);

		cursor_array(&in, 2, 8); /* its memory, and how much was free */
		struct cpu_set cpus = cpus_of(feature_text_decode(&in));

		cpu_set_each(cpu, &cpus)
			places[cpu].node = node;
	}
	in = header_feature(header, FEATURE_CACHE);
	cursor_u32(&in); /* the version */
	for (uint32_t left = cursor_u32(&in); left && !in.overrun; left--) {
		uint32_t level = cursor_u32(&in);

		cursor_array(&in, 3, 4); /* its lines, sets and ways */
		feature_text_decode(&in); /* its type */
		feature_text_decode(&in); /* and size */
		struct cpu_set cpus = cpus_of(feature_text_decode(&in));

		cpu_set_each(cpu, &cpus)
			cache_offer(&places[cpu], cache_level, level, cpu_set_next(&cpus, 0));
	}
	return places;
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
