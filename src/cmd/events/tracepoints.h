/* What the commands that analyse tracepoints share: recording them, and listing their hits. */
#pragma once

#include "cmd/record/record.h"

/*
 * Adds those of `wanted` that this kernel has to `list`, between commas. `wanted` has
 * "SYSTEM:NAME" between spaces. Fails with `remedy` if it has none.
 */
MUST_USE struct error *tracepoints_choose(const char *wanted, const char *remedy,
					  struct buffer *list);
/* Records every hit of the tracepoints in such a list, beside what `settings` asks for. */
MUST_USE struct error *tracepoints_record(struct record_settings *settings, const char *list,
					  struct invocation *invocation);

MUST_USE struct error *script_alias_run(void *settings, struct invocation *invocation);

/* The subcommand "PARENT script". */
#define SCRIPT_ALIAS(parent)                                                                       \
	&(const struct command)                                                                    \
	{                                                                                          \
		.syntax.command = parent " script", .summary = "The same as 'perch script'.",      \
		.run = script_alias_run, .operands = "", .passes_flags_on = true,                  \
	}
