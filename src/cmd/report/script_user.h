/* The flags of `script` that run the user's code: Python scripts, and dlfilters. */
#pragma once

#include "cli/command.h"
#include "input/input.h"

struct user_settings {
	const char *script, *starter, *dlfilter;
	option_list dlfilter_arguments;
	bool lists_scripts, lists_dlfilters, all_cpus;
} DESIGNATED;

extern const struct option user_options[];

void user_settings_free(struct user_settings *settings);

/* Does what needs no recording: the lists, and scripts that are run by name. */
MUST_USE struct error *user_run_early(const struct user_settings *settings, bool is_verbose,
				      struct invocation *invocation, bool *is_done);
/* Does -g or -s, one of which must be set. `letters` are the default for an instruction trace. */
MUST_USE struct error *user_run_script(const struct user_settings *settings, const char *letters,
				       struct input *input, struct invocation *invocation);
/* input_replay() of a sink that prints text, behind the dlfilter if there is one. */
MUST_USE struct error *user_replay(const struct user_settings *settings, struct input *input,
				   struct sink *sink);
