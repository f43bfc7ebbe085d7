#include "replay/recorded.h"

#include <sys/stat.h>
#include <unistd.h>

#include "binary/names/names.h"

static const char *feature_string(struct header *header, enum feature feature)
{
	struct text text = header_feature_text(header, feature);

	return text.length ? strings_intern(&header->strings, text) : NULL;
}

struct modules *recorded_modules_new(struct header *header, const char *path,
				     struct module_options options)
{
	struct stat status;

	if (!(strcmp(path, "-") ? stat(path, &status) : fstat(STDIN_FILENO, &status)) &&
	    S_ISREG(status.st_mode))
		options.recorded_before = status.st_mtime;
	/* The folder of `perf record --kcore` has the symbols of the kernel that ran. */
	AUTO_FREE char *symbols = string_format("%s/kcore_dir/kallsyms", path);

	if (!options.kallsyms && !options.vmlinux &&
	    !header->features[FEATURE_PERCH_NAMES].present && !access(symbols, R_OK))
		options.kallsyms = strings_intern(&header->strings, text_of(symbols));
	options.os_release = feature_string(header, FEATURE_OSRELEASE);
	options.hostname = feature_string(header, FEATURE_HOSTNAME);
	struct modules *modules = modules_new(&options);
	struct cursor names = header_feature(header, FEATURE_PERCH_NAMES);
	struct cursor plain = header_feature(header, FEATURE_SIMPLEPERF_FILES);
	struct cursor protobuf = header_feature(header, FEATURE_SIMPLEPERF_PROTOBUF_FILES);

	if (!names.overrun)
		modules_use_names(modules, names.at, names.left);
	else if (protobuf.left || plain.left)
		modules_use_simpleperf_names(modules, protobuf.left ? protobuf : plain,
					     protobuf.left);
	return modules;
}

void recorded_node_cpus(const struct header *header, struct cpu_set *nodes, size_t limit)
{
	struct cursor in = header_feature(header, FEATURE_NUMA_TOPOLOGY);

	for (uint32_t left = cursor_u32(&in); left && !in.overrun; left--) {
		uint32_t node = cursor_u32(&in);

		cursor_array(&in, 2, 8); /* its memory, and how much was free */
		struct text cpus = feature_text_decode(&in);

		if (node < limit)
			error_free(cpu_set_parse(cpus, &nodes[node]));
	}
}

static int rank_compare(const void *a, const void *b, void *ranks)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;

	return COMPARE(((uint64_t *)ranks)[left], ((uint64_t *)ranks)[right]) ?:
										COMPARE(left, right);
}

void recorded_cpu_order(const struct header *header, cpu_list *order)
{
	struct cursor in = header_feature(header, FEATURE_CPU_TOPOLOGY);
	AUTO_FREE uint64_t *ranks = memory_new(CPU_LIMIT, sizeof(*ranks));

	/* A list of the sockets' CPUs, and then one of the cores'. */
	for (int shift = 32; shift >= 0; shift -= 32)
		for (uint64_t count = cursor_u32(&in), i = 1; i <= count && !in.overrun; i++) {
			struct cpu_set cpus = { 0 };

			error_free(cpu_set_parse(feature_text_decode(&in), &cpus));
			cpu_set_each(cpu, &cpus)
				ranks[cpu] |= i << shift;
		}
	for (uint32_t cpu = 0; cpu < CPU_LIMIT; cpu++)
		if (ranks[cpu])
			vector_push(order, cpu);
	vector_sort_with(order, rank_compare, ranks);
}
