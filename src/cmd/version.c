#include "cmd/commands.h"
#include "config.h"

static struct error *version_run(void *settings, struct invocation *invocation)
{
	AUTO_BUFFER struct buffer out = { 0 };

	(void)settings;
	(void)invocation;
	buffer_add_string(&out, "perch version " PERCH_VERSION "\n");
	return command_print(&out);
}

const struct command version_command = {
	.syntax = { .command = "version" },
	.summary = "Show the version of perch.",
	.run = version_run,
};
