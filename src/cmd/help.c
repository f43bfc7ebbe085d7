#include "cli/usage.h"
#include "cli/viewer.h"
#include "cmd/commands.h"
#include "cmd/global_options.h"

struct settings {
	bool wants_manual, wants_lacking, wants_all, wants_man, wants_info, wants_browser;
	const char *shell;
} DESIGNATED;

static const struct option options[] = {
	{ 'a', "all", NULL, "List all commands, as without this flag.", SETTING(wants_all) },
	{ 'm', "man", NULL, "Show the man page, through man.", SETTING(wants_man) },
	{ 'i', "info", NULL, "Show the help through info.", SETTING(wants_info) },
	{ 'w', "web", NULL, "Show the help in a web browser, through xdg-open.",
	  SETTING(wants_browser) },
	{ 0, "roff", NULL, "Print the source of the man page.", SETTING(wants_manual) },
	{ 0, "completion", "SHELL", "Print the completion for bash, zsh or fish.", SETTING(shell) },
	{ 0, "lacking", NULL, "List what perf has and perch refuses.", SETTING(wants_lacking) },
	{ 0 },
};

static void overview_format(struct buffer *out)
{
	buffer_add_string(out, "Usage: perch COMMAND [OPTIONS]\n\nCommands:\n");
	for (const struct command *const *each = all_commands; *each; each++)
		buffer_format(out, "  %-15s %s\n", (*each)->syntax.command, (*each)->summary);
	usage_format_options(&global_flags.syntax, out);
	buffer_add_string(out, "\n'perch COMMAND --help' shows a command's options.\n");
}

static void lacking_add(void *out, const struct command *command)
{
	if (command->syntax.lacking && !command->base)
		buffer_format(out, "%s: %s\n", command->syntax.command, command->syntax.lacking);
}

static void usage_add(void *out, const struct command *command)
{
	usage_format(command, out);
	buffer_add_char(out, '\n');
}

/* A menu of the commands, and a node for each. */
static void info_format(struct buffer *out)
{
	buffer_add_string(out, "\037\nFile: perch.info,  Node: Top\n\n* Menu:\n\n");
	for (const struct command *const *each = all_commands; *each; each++)
		buffer_format(out, "* %s::  %s\n", (*each)->syntax.command, (*each)->summary);
	for (const struct command *const *each = all_commands; *each; each++) {
		buffer_format(out, "\n\037\nFile: perch.info,  Node: %s,  Up: Top\n\n",
			      (*each)->syntax.command);
		command_visit(*each, usage_add, out);
	}
}

/* The subcommand that the next one or two words name, or else the command. */
static const struct command *part_find(const struct command *command, char **words)
{
	AUTO_BUFFER struct buffer name = { 0 };

	buffer_add_string(&name, command->syntax.command);
	for (; command->subcommands && *words; words++) {
		buffer_format(&name, " %s", *words);
		for (const struct command *const *each = command->subcommands; *each; each++)
			if (text_is(buffer_text(&name), (*each)->syntax.command))
				return part_find(*each, words + 1);
	}
	return command;
}

static struct error *help_run(void *context, struct invocation *invocation)
{
	const struct settings *settings = context;
	char **words = invocation->operands;
	const struct command *command = NULL;
	AUTO_BUFFER struct buffer out = { 0 };

	if (*words)
		TRY(command_find(*words, &command));
	if (settings->shell) {
		TRY(completion_format(settings->shell, &out));
	} else if (settings->wants_man && !settings->wants_all) {
		manual_format(command, &out);
		return viewer_show_manual(buffer_text(&out));
	} else if (settings->wants_info && !settings->wants_all) {
		info_format(&out);
		return viewer_show_info(buffer_text(&out),
					command ? command->syntax.command : "Top");
	} else if (settings->wants_browser && !settings->wants_all) {
		if (command)
			command_visit(command, usage_add, &out);
		else
			overview_format(&out);
		return viewer_show_page(buffer_text(&out));
	} else if (settings->wants_manual) {
		manual_format(command, &out);
	} else if (settings->wants_lacking && command) {
		command_visit(command, lacking_add, &out);
	} else if (settings->wants_lacking) {
		buffer_format(&out, "commands: %s\n", lacking_commands);
		commands_visit(lacking_add, &out);
	} else if (command) {
		return command_run(part_find(command, words + 1), (char *[]){ "--help", NULL },
				   invocation);
	} else {
		overview_format(&out);
	}
	return command_print(&out);
}

const struct command help_command = {
	.syntax = { .command = "help",
		    .groups = (const struct option_group[]){ { "Options", options }, { 0 } } },
	.summary = "Show the commands, or the options of one.",
	.operands = "[COMMAND]",
	.examples = "perch help record\nperch help --lacking report\n",
	.settings_size = sizeof(struct settings),
	.run = help_run,
};
