#include "capture/target/machine.h"

#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/arch.h"
#include "base/clock.h"
#include "base/os/file.h"
#include "capture/target/proc.h"
#include "config.h"
#include "pmu/capabilities.h"
#include "pmu/cpu_id.h"
#include "pmu/cpu_set.h"

#define CPU_FOLDER "%s/devices/system/cpu/cpu%d"
#define NODE_FOLDER "%s/devices/system/node"

/* Entries that are stored after their count. */
struct list {
	uint32_t count;
	struct buffer entries;
};

/* Leaves the list empty. */
static void list_move(struct list *list, struct buffer *out)
{
	buffer_add_u32(out, list->count);
	buffer_add_text(out, buffer_text(&list->entries));
	buffer_free(&list->entries);
	list->count = 0;
}

static void list_store(struct list *list, struct header *header, enum feature feature)
{
	if (list->count)
		list_move(list, header_set_feature(header, feature));
}

/* Takes `value`, which may be NULL. */
static void value_encode(struct buffer *out, char *value)
{
	feature_text_encode(out, text_of(value ? value : ""));
	free(value);
}

static void text_store(struct header *header, enum feature feature, struct text text)
{
	if (text.length)
		feature_text_encode(header_set_feature(header, feature), text);
}

static void system_describe(struct header *header)
{
	/* Only the first processor: the kernel is slow to list them all. */
	AUTO_CLOSE int fd = -1;
	char processor[1024] = { 0 };
	struct sysinfo memory = { 0 };
	struct utsname system;

	if (!uname(&system)) {
		text_store(header, FEATURE_HOSTNAME, text_of(system.nodename));
		text_store(header, FEATURE_OSRELEASE, text_of(system.release));
		text_store(header, FEATURE_ARCH, text_of(system.machine));
	}
	if (arch_host_address_mask())
		buffer_add_u64(header_set_feature(header, FEATURE_PERCH_ADDRESS_MASK),
			       arch_host_address_mask());
	text_store(header, FEATURE_VERSION, text_of("perch " PERCH_VERSION));
	error_free(file_open_regular("/proc/cpuinfo", &fd));
	if (fd >= 0 && read(fd, processor, sizeof(processor) - 1) > 0)
		text_store(header, FEATURE_CPUDESC, proc_field(processor, "model name"));
	if (!sysinfo(&memory))
		buffer_add_u64(header_set_feature(header, FEATURE_TOTAL_MEM),
			       memory.totalram * memory.mem_unit / KIB);
}

/* The distinct lists of CPUs that share a socket, a die or a core. */
static uint32_t siblings_encode(const struct cpu_set *online, const char *file, struct buffer *out)
{
	struct cpu_set seen = { 0 }, siblings;
	struct list lists = { 0 };

	cpu_set_each(cpu, online) {
		char *list = cpu_set_has(&seen, cpu) ? NULL :
						       file_read_value(CPU_FOLDER "/topology/%s",
								       sysfs_root(), cpu, file);

		if (!list)
			continue;
		error_free(cpu_set_parse(text_of(list), &siblings));
		cpu_set_each(sibling, &siblings)
			cpu_set_add(&seen, sibling);
		value_encode(&lists.entries, list);
		lists.count++;
	}
	uint32_t count = lists.count;

	list_move(&lists, out);
	return count;
}

static uint32_t topology_id(int cpu, const char *file)
{
	return (uint32_t)file_read_integer(-1, CPU_FOLDER "/topology/%s", sysfs_root(), cpu, file);
}

static void topology_describe(struct header *header, const struct cpu_set *online)
{
	struct buffer *out = header_set_feature(header, FEATURE_NRCPUS);
	struct cpu_set present = cpu_set_read("present");
	int count = 0;

	if (!cpu_set_count(&present))
		present = *online;
	cpu_set_each(cpu, &present)
		count = cpu + 1;
	buffer_add_u32(out, (uint32_t)count);
	buffer_add_u32(out, cpu_set_count(online));

	out = header_set_feature(header, FEATURE_CPU_TOPOLOGY);
	siblings_encode(online, "core_siblings_list", out);
	siblings_encode(online, "thread_siblings_list", out);
	for (int cpu = 0; cpu < count; cpu++) {
		buffer_add_u32(out, topology_id(cpu, "core_id"));
		buffer_add_u32(out, topology_id(cpu, "physical_package_id"));
	}
	if (!siblings_encode(online, "die_cpus_list", out)) {
		out->length -= sizeof(uint32_t);
		return;
	}
	for (int cpu = 0; cpu < count; cpu++)
		buffer_add_u32(out, topology_id(cpu, "die_id"));
}

/* Adds a cache if `cpu` is the first that shares it. False if there is no such cache. */
static bool cache_add(struct list *caches, int cpu, unsigned index)
{
	static const char *const numbers[] = { "level", "coherency_line_size", "number_of_sets",
					       "ways_of_associativity" };
	AUTO_FREE char *folder =
		string_format(CPU_FOLDER "/cache/index%u", sysfs_root(), cpu, index);
	AUTO_FREE char *sharers = file_read_value("%s/shared_cpu_list", folder);

	if (!sharers || strtol(sharers, NULL, 10) != cpu)
		return sharers;
	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		buffer_add_u32(&caches->entries,
			       (uint32_t)file_read_integer(0, "%s/%s", folder, numbers[i]));
	value_encode(&caches->entries, file_read_value("%s/type", folder));
	value_encode(&caches->entries, file_read_value("%s/size", folder));
	feature_text_encode(&caches->entries, text_of(sharers));
	caches->count++;
	return true;
}

static void caches_describe(struct header *header, const struct cpu_set *online)
{
	struct list caches = { 0 };
	bool has_more = true;

	for (unsigned index = 0; has_more; index++) {
		has_more = false;
		cpu_set_each(cpu, online)
			has_more |= cache_add(&caches, cpu, index);
	}
	if (!caches.count)
		return;
	struct buffer *out = header_set_feature(header, FEATURE_CACHE);

	buffer_add_u32(out, 1); /* the version */
	list_move(&caches, out);
}

static uint64_t node_memory(const char *meminfo, uint32_t node, const char *name)
{
	AUTO_FREE char *label = string_format("Node %u %s", node, name);

	return proc_number(meminfo, label);
}

/* A bit for each block of physical memory that belongs to the node. */
static void node_blocks_encode(uint32_t node, struct buffer *out)
{
	AUTO_VECTOR number_list blocks = { 0 };

	folder_numbers(&blocks, "memory", NODE_FOLDER "/node%u", sysfs_root(), node);
	uint64_t bits = blocks.count ? *vector_last(&blocks) + UINT64_C(1) : 0;

	buffer_add_u64(out, node);
	buffer_add_u64(out, bits);
	buffer_add_u64(out, bits);
	size_t start = out->length;

	buffer_fill(out, 0, align_up(bits, 64) / 8);
	vector_each(block, &blocks)
		((uint8_t *)out->data)[start + *block / 8] |= 1U << *block % 8;
}

static void nodes_describe(struct header *header)
{
	AUTO_FREE char *block =
		file_read_value("%s/devices/system/memory/block_size_bytes", sysfs_root());
	AUTO_VECTOR number_list nodes = { 0 };
	struct list list = { 0 };
	uint64_t block_size;

	folder_numbers(&nodes, "node", NODE_FOLDER, sysfs_root());
	vector_each(node, &nodes) {
		AUTO_FREE char *meminfo =
			file_read_value(NODE_FOLDER "/node%u/meminfo", sysfs_root(), *node);

		buffer_add_u32(&list.entries, *node);
		buffer_add_u64(&list.entries, node_memory(meminfo, *node, "MemTotal"));
		buffer_add_u64(&list.entries, node_memory(meminfo, *node, "MemFree"));
		value_encode(&list.entries,
			     file_read_value(NODE_FOLDER "/node%u/cpulist", sysfs_root(), *node));
		list.count++;
	}
	list_store(&list, header, FEATURE_NUMA_TOPOLOGY);
	if (!nodes.count || !block || !text_number(text_of(block), 16, &block_size))
		return;
	struct buffer *out = header_set_feature(header, FEATURE_MEM_TOPOLOGY);

	buffer_add_u64(out, 1); /* the version */
	buffer_add_u64(out, block_size);
	buffer_add_u64(out, nodes.count);
	vector_each(node, &nodes)
		node_blocks_encode(*node, out);
}

/* A header has x86's "GenuineIntel-6-55-4" as "GenuineIntel,6,85,4". */
static void model_describe(struct header *header)
{
	AUTO_FREE char *id = cpu_id_read(NULL);
	AUTO_BUFFER struct buffer model = { 0 };
	struct text rest = text_of(id), part;
	uint64_t number;

	for (unsigned i = 0; text_split(&rest, '-', &part); i++) {
		buffer_add_string(&model, i ? "," : "");
		if (i >= 2 && text_number(part, 16, &number))
			buffer_format(&model, "%lu", number);
		else
			buffer_add_text(&model, part);
	}
	text_store(header, FEATURE_CPUID, buffer_text(&model));
}

void machine_describe(struct header *header)
{
	struct cpu_set online = cpu_set_read("online");

	system_describe(header);
	model_describe(header);
	topology_describe(header, &online);
	caches_describe(header, &online);
	nodes_describe(header);
	pmus_describe(header);
}

void machine_describe_clock(struct header *header, int clock)
{
	struct buffer *out = header_set_feature(header, FEATURE_CLOCK_DATA);
	struct timespec resolution = { 0 };

	buffer_add_u32(out, 1); /* the version */
	buffer_add_u32(out, (uint32_t)clock);
	buffer_add_u64(out, clock_now(CLOCK_REALTIME));
	buffer_add_u64(out, clock_now_unshifted(clock));
	clock_getres(clock, &resolution);
	buffer_add_u64(header_set_feature(header, FEATURE_CLOCKID), (uint64_t)resolution.tv_nsec);
}

void machine_describe_command(struct header *header, char *const *words)
{
	struct list list = { 0 };

	for (; *words; words++, list.count++)
		feature_text_encode(&list.entries, text_of(*words));
	list_store(&list, header, FEATURE_CMDLINE);
}
