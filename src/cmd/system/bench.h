/* What the benchmarks of `perch bench` share. */
#pragma once

#include "cli/command.h"

/* A number is 0 unless it was given. */
struct bench_settings {
	bool is_simple;
	uint64_t repeats, loops, size, threads, wakes;
	const char *function;
	bool is_threaded, is_shared, is_silent;
} DESIGNATED;

#define BENCH_NUMBER(field, limit) OPTION_UP_TO(limit, struct bench_settings, field)

extern const struct command memcpy_command, memset_command;
