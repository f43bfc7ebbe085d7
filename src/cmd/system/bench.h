/* What the benchmarks of `perch bench` share. */
#pragma once

#include "cli/command.h"

/* A number is 0 unless it was given. */
struct bench_settings {
	bool is_simple;
	uint64_t repeats, loops, size, threads, wakes, groups, seconds, futexes;
	const char *function, *cgroups, *buckets;
	bool is_threaded, is_shared, is_silent, uses_pipes, counts_cycles, locks_memory;
	bool has_own_locks, broadcasts, inherits_priority;
} DESIGNATED;

#define BENCH_NUMBER(field, limit) OPTION_UP_TO(limit, struct bench_settings, field)

#define BENCH_FIELD(field) OPTION_FIELD(struct bench_settings, field)
/* The one group of a benchmark's options, from its rows. */
/* clang-format off */
#define BENCH_OPTIONS(...) \
	(const struct option_group[]){ { "Options", (const struct option[]){ __VA_ARGS__, { 0 } } }, { 0 } }
/* clang-format on */

/* Prints the time as the style asks, after `heading`, whose lines the simple style leaves out. */
MUST_USE struct error *bench_time_print(const struct bench_settings *settings, const char *heading,
					uint64_t ns, uint64_t operations);

extern const struct command memcpy_command, memset_command, messaging_command;
extern const struct command futex_hash_command, futex_wake_command, futex_parallel_command,
	futex_requeue_command, futex_lock_command;
