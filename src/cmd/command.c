#include "cmd/command.h"

#include <unistd.h>

#include "base/file.h"
#include "cmd/help.h"

static struct error *command_start(const struct command *command, void *settings,
				   struct invocation *invocation)
{
	AUTO_BUFFER struct buffer help = { 0 };
	bool wants_help = false;

	TRY(options_parse(&command->syntax, invocation->operands, settings, &wants_help));
	if (wants_help) {
		help_format(command, &help);
		return command_print(&help);
	}
	if (invocation->operands[0] && !command->operands)
		return error_new("%s takes only flags, and '%s' is none; see 'perch %s --help'",
				 command->syntax.command, invocation->operands[0],
				 command->syntax.command);
	return command->run(settings, invocation);
}

struct error *command_run(const struct command *command, char **words,
			  struct invocation *invocation)
{
	AUTO_FREE void *settings = memory_new(command->settings_size, 1);
	size_t count = 1;

	while (words[count - 1])
		count++;
	AUTO_FREE char **operands = memory_new(count, sizeof(*operands));

	invocation->operands = memcpy(operands, words, count * sizeof(*operands));
	if (command->defaults)
		memcpy(settings, command->defaults, command->settings_size);
	struct error *error = command_start(command, settings, invocation);

	if (command->release)
		command->release(settings);
	invocation->operands = NULL;
	return error;
}

struct error *command_print(struct buffer *out)
{
	size_t length = out->length;

	out->length = 0;
	return file_write(STDOUT_FILENO, "standard output", out->data, length);
}

/* There is nowhere to report a failure to. */
static void standard_error_write(const struct buffer *out)
{
	error_free(file_write(STDERR_FILENO, "standard error", out->data, out->length));
}

void command_say(const char *format, ...)
{
	AUTO_BUFFER struct buffer message = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };
	struct text rest, line;

	BUFFER_ADD_ARGUMENTS(&message, format);
	buffer_add_string(&out, "perch: ");
	for (rest = buffer_text(&message); text_split(&rest, '\n', &line);) {
		buffer_add_printable(&out, line);
		buffer_add_char(&out, '\n');
	}
	standard_error_write(&out);
}

void command_warn(struct warnings *warnings)
{
	AUTO_BUFFER struct buffer out = { 0 };

	warnings_drain(warnings, "perch: warning: ", &out);
	standard_error_write(&out);
}
