/* `sched stats`, which reads the scheduler's own counters and traces nothing. */
#pragma once

#include "cli/command.h"

extern const struct command sched_stats_command;
