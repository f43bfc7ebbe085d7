/* The form of report that `mem report` runs. */
#pragma once

#include "cmd/command.h"

extern const struct command mem_report_command;
