/* Sets of CPU numbers. A set is a plain value, and a zeroed one is empty. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* The most that the kernel can be built for. */
#define CPU_LIMIT 8192

struct cpu_set {
	uint64_t words[CPU_LIMIT / 64];
};

static inline bool cpu_set_has(const struct cpu_set *set, int cpu)
{
	return cpu >= 0 && cpu < CPU_LIMIT && (set->words[cpu / 64] >> (cpu % 64) & 1);
}

static inline void cpu_set_add(struct cpu_set *set, int cpu)
{
	set->words[cpu / 64] |= UINT64_C(1) << (cpu % 64);
}

/* The lowest member from `cpu` up, or -1. */
int cpu_set_next(const struct cpu_set *set, int cpu);

/* Declares `cpu` as each member in turn. */
#define cpu_set_each(cpu, set)                                                                     \
	for (int cpu = cpu_set_next(set, 0); (cpu) >= 0; (cpu) = cpu_set_next(set, (cpu) + 1))

unsigned cpu_set_count(const struct cpu_set *set);
/* Keeps the members that `other` has too. */
void cpu_set_intersect(struct cpu_set *set, const struct cpu_set *other);

/* Lists such as "0-3,8". An empty text is the empty set. */
MUST_USE struct error *cpu_set_parse(struct text list, struct cpu_set *set);
void cpu_set_format(const struct cpu_set *set, struct buffer *out);

MUST_USE struct error *cpu_set_online(struct cpu_set *set);
/* The CPUs that are "online" or "present", or none if sysfs does not say. */
struct cpu_set cpu_set_read(const char *state);
/* The CPUs of a user's list, which must be online. With NULL, all that are. */
MUST_USE struct error *cpu_set_choose(const char *list, struct cpu_set *set);

/* Where sysfs is: SYSFS_PATH stands in for the machine's. */
const char *sysfs_root(void);
