/* The numbers in the records of `stat record`. docs/internals/file-format.md has their layout. */
#pragma once

#include "analysis/stat/counter_table.h"

enum {
	CPU_MAP_LIST,
	CPU_MAP_MASK,
	CPU_MAP_RANGE
};
enum {
	STAT_TERM_AGGREGATION,
	STAT_TERM_INTERVAL,
	STAT_TERM_SCALE,
	STAT_TERM_CACHE_LEVEL
};
enum {
	STAT_ROUND_INTERVAL,
	STAT_ROUND_FINAL
};

#define THREAD_NAME_SIZE 16
/* perf's records have no place for an event's cgroup, so it follows the name after this. */
#define CGROUP_MARK " in cgroup "

/* The values of STAT_TERM_AGGREGATION since perf 6.9. The ninth means that none was chosen. */
static const enum aggregation stored_aggregations[] = {
	BY_CPU,   BY_NOTHING, BY_SOCKET, BY_DIE,     BY_CLUSTER,
	BY_CACHE, BY_CORE,    BY_THREAD, BY_NOTHING, BY_NODE,
};

/* From this one on they had other numbers in files without STAT_TERM_CACHE_LEVEL. */
#define FIRST_RENUMBERED 4
