/* The flags that a command gets from outside its own words: from the configuration and --debug. */
#pragma once

#include "cli/command.h"

/* options_parse() of the invocation's operands, with those flags as the defaults. */
MUST_USE struct error *presets_parse(const struct command *command, struct invocation *invocation,
				     void *settings, bool *wants_help);
/* If the error is about a flag that a variable stands for, adds where that is set. */
MUST_USE struct error *presets_explain(const struct command *command,
				       const struct invocation *invocation, struct error *error);
