/* `c2c record` is `mem record`, with other letters and more in each sample. */
#pragma once

#include "cli/command.h"

extern const struct command c2c_record_command;
