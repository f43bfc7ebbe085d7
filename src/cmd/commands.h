/* Every command, in the order of --help. Each is defined in the file of its name. */
#pragma once

#include "cli/command.h"

/* clang-format off */
#define EACH_COMMAND(X) \
	X(record) \
	X(stat) \
	X(trace) \
	X(list) \
	X(report) \
	X(flame) \
	X(annotate) \
	X(mem) \
	X(top) \
	X(script) \
	X(c2c) \
	X(diff) \
	X(export) \
	X(push) \
	X(sched) \
	X(timechart) \
	X(lock) \
	X(kmem) \
	X(ftrace) \
	X(kvm) \
	X(probe) \
	X(archive) \
	X(buildid_cache) \
	X(evlist) \
	X(buildid_list) \
	X(inject) \
	X(data) \
	X(repair) \
	X(config) \
	X(doctor) \
	X(check) \
	X(kallsyms) \
	X(test) \
	X(bench) \
	X(version) \
	X(help)
/* clang-format on */

#define DECLARE_COMMAND(name) extern const struct command name##_command;
EACH_COMMAND(DECLARE_COMMAND)

extern const struct command *const all_commands[]; /* ends with NULL */
extern const char lacking_commands[]; /* perf's, between spaces */

MUST_USE struct error *command_find(const char *name, const struct command **command);

typedef void command_visitor(void *context, const struct command *command);
/* Visits a command and then its subcommands, each made whole. */
void command_visit(const struct command *command, command_visitor *visitor, void *context);
void commands_visit(command_visitor *visitor, void *context);
