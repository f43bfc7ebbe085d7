#include "pmu/cpu_set.h"

#include "base/os/file.h"

const char *sysfs_root(void)
{
	const char *root = getenv("SYSFS_PATH");

	return root && *root ? root : "/sys";
}

int cpu_set_next(const struct cpu_set *set, int cpu)
{
	for (; cpu < CPU_LIMIT; cpu = (cpu | 63) + 1) {
		uint64_t rest = set->words[cpu / 64] >> (cpu % 64);

		if (rest)
			return cpu + __builtin_ctzll(rest);
	}
	return -1;
}

unsigned cpu_set_count(const struct cpu_set *set)
{
	unsigned count = 0;

	for (size_t i = 0; i < COUNT_OF(set->words); i++)
		count += (unsigned)__builtin_popcountll(set->words[i]);
	return count;
}

void cpu_set_intersect(struct cpu_set *set, const struct cpu_set *other)
{
	for (size_t i = 0; i < COUNT_OF(set->words); i++)
		set->words[i] &= other->words[i];
}

struct error *cpu_set_parse(struct text list, struct cpu_set *set)
{
	struct text rest = text_trim(list), range;

	*set = (struct cpu_set){ 0 };
	while (text_split(&rest, ',', &range)) {
		struct text end = range, start = range;
		uint64_t first, last;

		text_split(&end, '-', &start);
		if (!text_number(text_trim(start), 10, &first) ||
		    !text_number(text_trim(start.length < range.length ? end : start), 10, &last) ||
		    first > last || last >= CPU_LIMIT)
			return error_new("'%.*s' is not a list of CPUs below %d, such as 0,2-5",
					 TEXT_ARGS(list), CPU_LIMIT);
		for (uint64_t cpu = first; cpu <= last; cpu++)
			cpu_set_add(set, (int)cpu);
	}
	return NULL;
}

void cpu_set_format(const struct cpu_set *set, struct buffer *out)
{
	const char *separator = "";

	cpu_set_each(cpu, set) {
		if (!cpu_set_has(set, cpu - 1))
			buffer_format(out, "%s%d", separator, cpu);
		else if (!cpu_set_has(set, cpu + 1))
			buffer_format(out, "-%d", cpu);
		separator = ",";
	}
}

struct error *cpu_set_online(struct cpu_set *set)
{
	AUTO_FREE char *path = string_format("%s/devices/system/cpu/online", sysfs_root());
	AUTO_BUFFER struct buffer list = { 0 };

	TRY(error_advise(file_read(path, MIB, &list), "mount sysfs, or correct SYSFS_PATH"));
	return error_prefix(cpu_set_parse(buffer_text(&list), set), "%s", path);
}

struct cpu_set cpu_set_read(const char *state)
{
	AUTO_FREE char *list = file_read_value("%s/devices/system/cpu/%s", sysfs_root(), state);
	struct cpu_set set;

	error_free(cpu_set_parse(text_of(list ?: ""), &set));
	return set;
}

struct error *cpu_set_choose(const char *list, struct cpu_set *set)
{
	AUTO_BUFFER struct buffer choices = { 0 };
	struct cpu_set online;

	TRY(cpu_set_online(&online));
	if (!list) {
		*set = online;
		return NULL;
	}
	TRY(cpu_set_parse(text_of(list), set));
	cpu_set_format(&online, &choices);
	if (!cpu_set_count(set))
		return error_new("the list of CPUs is empty; choose from %s",
				 buffer_string(&choices));
	cpu_set_each(cpu, set) {
		if (!cpu_set_has(&online, cpu))
			return error_new("CPU %d is not online; choose from %s", cpu,
					 buffer_string(&choices));
	}
	return NULL;
}
