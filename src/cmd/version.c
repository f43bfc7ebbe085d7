#include "cmd/commands.h"
#include "config.h"

struct settings {
	bool build_options;
} DESIGNATED;

static struct error *version_run(void *settings, struct invocation *invocation)
{
	AUTO_BUFFER struct buffer out = { 0 };
	struct text rest = text_of(PERCH_LIBRARIES), library, name;

	/* Scripts choose flags by perf's version: this is the one whose output perch follows. */
	buffer_add_string(&out, invocation_is_as_perf(invocation) ?
					"perf version 6.12.0-perch-" PERCH_VERSION "\n" :
					"perch version " PERCH_VERSION "\n");
	while ((((struct settings *)settings)->build_options || invocation->verbosity) &&
	       text_word(&rest, &library) && text_split(&library, '=', &name))
		buffer_format(&out, "%22.*s: [ %s ]%s%.*s\n", TEXT_ARGS(name),
			      library.length ? "on " : "OFF", library.length ? "  # " : "",
			      TEXT_ARGS(library));
	return command_print(&out);
}

static const struct option options[] = {
	{ 0, "build-options", NULL, "Also list the libraries that perch was built with.",
	  SETTING(build_options) },
	{ 0 },
};

const struct command version_command = {
	.syntax = { .command = "version",
		    .groups = (const struct option_group[]){ { "Options", options }, { 0 } } },
	.summary = "Show the version of perch.",
	.examples = "perch version --build-options",
	.settings_size = sizeof(struct settings),
	.run = version_run,
};
