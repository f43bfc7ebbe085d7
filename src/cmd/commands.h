/* Every command, in the order of --help. Each is defined in the file of its name. */
#pragma once

#include "cmd/command.h"

/* clang-format off */
#define EACH_COMMAND(X) \
	X(record) \
	X(stat) \
	X(trace) \
	X(list) \
	X(report) \
	X(flame) \
	X(annotate) \
	X(mem) \
	X(top) \
	X(script) \
	X(c2c) \
	X(diff) \
	X(export) \
	X(push) \
	X(sched) \
	X(lock) \
	X(probe) \
	X(archive) \
	X(buildid_cache) \
	X(evlist) \
	X(buildid_list) \
	X(inject) \
	X(repair) \
	X(version)
/* clang-format on */

#define DECLARE_COMMAND(name) extern const struct command name##_command;
EACH_COMMAND(DECLARE_COMMAND)
