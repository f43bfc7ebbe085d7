#include "cli/usage.h"

#define HELP_COLUMN 30
#define LINE_WIDTH 80

void option_spell(const struct option *option, struct buffer *out)
{
	buffer_add_string(out, "  ");
	if (option->letter)
		buffer_format(out, "-%c%s", option->letter, option->name ? ", " : "");
	else
		buffer_add_string(out, "    ");
	if (option->name)
		buffer_format(out, "--%s", option->name);
	if (option->value && option->implied)
		buffer_format(out, option->takes_next_word ? " [%s]" : "[=%s]", option->value);
	else if (option->value)
		buffer_format(out, " %s", option->value);
}

static void option_format(const struct option *option, struct buffer *out)
{
	size_t line = out->length;
	struct text rest = text_of(option->help), word;

	option_spell(option, out);
	for (bool first = true; text_word(&rest, &word); first = false) {
		size_t used = out->length - line;

		if (first ? used + 2 > HELP_COLUMN : used + 1 + word.length > LINE_WIDTH) {
			buffer_add_char(out, '\n');
			line = out->length;
		}
		buffer_pad(out, line, -(HELP_COLUMN - 1));
		buffer_format(out, " %.*s", TEXT_ARGS(word));
	}
	buffer_add_char(out, '\n');
}

void usage_format_options(const struct syntax *syntax, struct buffer *out)
{
	for (const struct option_group *group = syntax->groups; group && group->options; group++) {
		buffer_format(out, "\n%s:\n", group->title);
		for (const struct option *option = group->options; option->type; option++)
			option_format(option, out);
	}
}

void usage_format(const struct command *command, struct buffer *out)
{
	struct text rest = text_of(command->examples ?: ""), line;

	buffer_format(out, "Usage: perch %s [OPTIONS]%s%s\n\n%s\n", command->syntax.command,
		      command->operands ? " " : "", command->operands ?: "", command->summary);
	usage_format_options(&command->syntax, out);
	for (const struct command *const *each = command->subcommands; each && *each; each++)
		buffer_format(out, "%s  %-19s %s\n",
			      each == command->subcommands ? "\nCommands:\n" : "",
			      (*each)->syntax.command, (*each)->summary);
	if (rest.length)
		buffer_add_string(out, "\nExamples:\n");
	while (text_line(&rest, &line))
		buffer_format(out, "  %.*s\n", TEXT_ARGS(line));
}

void flags_list(const struct command *command, bool letters, struct buffer *out)
{
	each_option(group, option, &command->syntax) {
		if (option->letter && letters)
			buffer_format(out, "-%c ", option->letter);
		if (option->name)
			buffer_format(out, "--%s ", option->name);
	}
}

void commands_list(const struct command *const *commands, struct text parent, struct buffer *out)
{
	AUTO_FREE char *start =
		string_format("%.*s%s", TEXT_ARGS(parent), parent.length ? " " : "");
	struct text last = text_of("");

	for (; commands && *commands; commands++) {
		struct text name = text_of((*commands)->syntax.command), word;

		if (!text_starts(name, start))
			continue;
		name = text_after(name, strlen(start));
		text_split(&name, ' ', &word);
		if (!text_equal(word, last))
			buffer_format(out, "%.*s ", TEXT_ARGS(word));
		last = word;
	}
}
