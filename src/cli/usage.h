/* What perch says about itself. All of it comes from the commands' option tables. */
#pragma once

#include "cli/command.h"

/* usage.c: the text of --help. */
void usage_format(const struct command *command, struct buffer *out);
/* Only its tables of options. */
void usage_format_options(const struct syntax *syntax, struct buffer *out);
/* "-o, --output FILE" */
void option_spell(const struct option *option, struct buffer *out);
/* Each long flag, and with `letters` each short one too, followed by a space. */
void flags_list(const struct command *command, bool letters, struct buffer *out);
/* The same for the words that follow `parent` in the names of a list, which ends in or is NULL. */
void commands_list(const struct command *const *commands, struct text parent, struct buffer *out);

/* manual.c: a man page; for NULL, perch's own. */
void manual_format(const struct command *command, struct buffer *out);

/* completion.c: a script for bash, zsh or fish. */
MUST_USE struct error *completion_format(const char *shell, struct buffer *out);
