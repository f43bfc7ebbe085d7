#include "cli/command.h"

#include "base/containers/vector.h"
#include "base/os/rescue.h"
#include "cli/presets.h"
#include "cli/usage.h"
#include "view/spool.h"

/* Before a subcommand, these are followed by their value. */
#define VALUED_FLAGS                                                                               \
	"-i --input -o --output -t --type -C --cpu -x --field-separator -s --sort -l "             \
	"--line --time --kallsyms --vmlinux --guestmount --guestkallsyms --guestmodules "          \
	"--guestvmlinux"

static bool is_help(const char *word)
{
	return word && (!strcmp(word, "--help") || !strcmp(word, "-h"));
}

static struct error *lacking_refuse(const struct command *command, const char *word)
{
	if (!text_has_word(command->syntax.lacking ?: "", text_of(word)))
		return NULL;
	return error_new("%s %s is a command of perf that perch does not have",
			 command->syntax.command, word);
}

char **words_skip_flags(char **word)
{
	while (*word && **word == '-')
		word += word[1] && text_has_word(VALUED_FLAGS, text_of(*word)) ? 2 : 1;
	return word;
}

/* As in perf, flags may come before a subcommand, and three letters of its name are enough. */
static struct error *subcommand_run(const struct command *command, struct invocation *invocation)
{
	const char *name = command->syntax.command;
	char **words = invocation->operands, **word = words_skip_flags(words);

	if (!*word)
		return error_new("%s needs a subcommand%s%s; see 'perch %s --help'", name,
				 *words ? " to go with " : "", *words ?: "", name);
	for (const struct command *const *each = command->subcommands; *each; each++) {
		if (strlen(*word) < 3 ||
		    !text_starts(text_of((*each)->syntax.command + strlen(name) + 1), *word))
			continue;
		memmove(words + 1, words, (size_t)(word - words) * sizeof(*words));
		return command_run(*each, words + 1, invocation);
	}
	TRY(lacking_refuse(command, *word));
	return error_new("there is no command '%s %s'; see 'perch %s --help'", name, *word, name);
}

static struct error *command_start(const struct command *command, void *settings,
				   struct invocation *invocation)
{
	AUTO_BUFFER struct buffer help = { 0 };
	bool wants_help = is_help(invocation->operands[0]);
	const char *first = invocation->operands[0] ?: "";

	/* perf's scripts for completion ask for these. */
	if (!strcmp(first, "--list-opts") || !strcmp(first, "--list-cmds")) {
		if (!strcmp(first, "--list-opts"))
			flags_list(command, false, &help);
		else
			commands_list(command->subcommands, text_of(command->syntax.command),
				      &help);
		buffer_add_char(&help, '\n');
		return command_print(&help);
	}
	if (!command->run && !wants_help)
		return subcommand_run(command, invocation);
	if (!command->operands && *first != '-')
		TRY(lacking_refuse(command, first));
	if (!command->passes_flags_on)
		TRY(presets_parse(command, invocation, settings, &wants_help));
	if (wants_help) {
		usage_format(command, &help);
		return command_print(&help);
	}
	if (invocation->operands[0] && !command->operands)
		return error_new("%s takes only flags, and '%s' is none; see 'perch %s --help'",
				 command->syntax.command, invocation->operands[0],
				 command->syntax.command);
	return presets_explain(command, invocation, command->run(settings, invocation));
}

const struct command *command_make_whole(const struct command *command, struct whole_command *whole)
{
	const struct command *base = command->base;

	if (!base)
		return command;
	const struct option_group *lists[] = { command->syntax.groups, base->syntax.groups };

	for (size_t i = 0; i < COUNT_OF(lists); i++)
		for (const struct option_group *group = lists[i]; group && group->options; group++)
			vector_push(&whole->groups, *group);
	vector_push(&whole->groups, (struct option_group){ 0 });
	whole->command = *command;
	whole->command.syntax.groups = whole->groups.items;
	whole->command.syntax.lacking = base->syntax.lacking;
	whole->command.syntax.runs_command = base->syntax.runs_command;
	whole->command.operands = base->operands;
	whole->command.release = base->release;
	whole->command.error_status = base->error_status;
	return &whole->command;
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
	if (command->base && command->base->defaults)
		memcpy(settings, command->base->defaults, command->base->settings_size);
	CLEANUP(whole_command_free) struct whole_command whole = { 0 };

	command = command_make_whole(command, &whole);
	struct error *error = command_start(command, settings, invocation);

	if (command->release)
		command->release(settings);
	if (error && command->error_status)
		invocation->status = command->error_status;
	invocation->operands = NULL;
	return error;
}

struct error *command_run_with(const struct command *command, const char *const *presets,
			       struct invocation *invocation)
{
	AUTO_VECTOR VECTOR(char *) words = { 0 };
	char **operands = invocation->operands;

	while (*presets)
		vector_push(&words, (char *)*presets++);
	for (char **word = operands; *word; word++)
		vector_push(&words, *word);
	vector_push(&words, NULL);
	struct error *error = command_run(command, words.items, invocation);

	invocation->operands = operands;
	return error;
}

struct error *command_print(struct buffer *out)
{
	return spool_print(out);
}

static void lines_remark(const char *prefix, struct text rest)
{
	AUTO_BUFFER struct buffer out = { 0 };

	buffer_add_string(&out, prefix);
	for (struct text line; text_split(&rest, '\n', &line);) {
		buffer_add_printable(&out, line);
		buffer_add_char(&out, '\n');
	}
	spool_remark(&out);
}

void command_say(const char *format, ...)
{
	AUTO_BUFFER struct buffer message = { 0 };

	BUFFER_ADD_ARGUMENTS(&message, format);
	lines_remark("perch: ", buffer_text(&message));
}

void command_say_as_perf(const char *format, ...)
{
	AUTO_BUFFER struct buffer message = { 0 };

	BUFFER_ADD_ARGUMENTS(&message, format);
	lines_remark("", buffer_text(&message));
}

struct error *command_rescue(struct atomic_file *file, const char *wanted)
{
	const char *expected = wanted ?: file->path;

	TRY(atomic_file_rescue(file, wanted));
	if (file->name && strcmp(file->name, expected) != 0)
		command_say("%s was taken, moved or deleted meanwhile, so this output is in %s",
			    expected, file->name);
	return NULL;
}

void command_warn(struct warnings *warnings)
{
	AUTO_BUFFER struct buffer out = { 0 };

	warnings_drain(warnings, "perch: warning: ", &out);
	spool_remark(&out);
}
