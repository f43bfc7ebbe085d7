#include "cmd/commands.h"

#define LIST_COMMAND(name) &name##_command,
const struct command *const all_commands[] = { EACH_COMMAND(LIST_COMMAND) NULL };

const char lacking_commands[] = "daemon iostat kwork";

struct error *command_find(const char *name, const struct command **command)
{
	struct suggestion suggestion = { .word = text_of(name) };

	for (const struct command *const *each = all_commands; (*command = *each); each++) {
		if (!strcmp(name, (*command)->syntax.command))
			return NULL;
		suggestion_offer(&suggestion, (*command)->syntax.command);
	}
	if (text_has_word(lacking_commands, suggestion.word))
		return error_new("%s is a command of perf that perch does not have; see "
				 "'perch --help' for those that it has",
				 name);
	if (suggestion.best)
		return error_new("there is no command '%s'; did you mean %s?", name,
				 suggestion.best);
	return error_new("there is no command '%s'; see 'perch --help'", name);
}

static void visit(const struct command *command, command_visitor *visitor, void *context)
{
	CLEANUP(whole_command_free) struct whole_command whole = { 0 };

	visitor(context, command_make_whole(command, &whole));
}

void command_visit(const struct command *command, command_visitor *visitor, void *context)
{
	visit(command, visitor, context);
	for (const struct command *const *each = command->subcommands; each && *each; each++)
		command_visit(*each, visitor, context);
}

void commands_visit(command_visitor *visitor, void *context)
{
	for (const struct command *const *each = all_commands; *each; each++)
		command_visit(*each, visitor, context);
}
