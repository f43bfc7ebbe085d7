/* The flags that come before the command, and the variables that hold for every command. */
#pragma once

#include "cli/command.h"

struct global_options {
	enum choice pages;
	const char *cache_folder;
};

/* Only its table of options is set. */
extern const struct command global_flags;

/* Steps over the flags. If one asks a question, it prints the answer and sets `*words` to NULL. */
MUST_USE struct error *global_options_parse(struct global_options *options, char ***words,
					    struct invocation *invocation);
/* Sets up the build-id cache and the pager. */
MUST_USE struct error *global_options_apply(const struct global_options *options,
					    const struct command *command,
					    const struct invocation *invocation);
