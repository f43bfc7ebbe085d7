/* The text of --help, from a command's option tables. */
#pragma once

#include "cmd/command.h"

void help_format(const struct command *command, struct buffer *out);
