#include "cmd/global_options.h"

#include "cli/config.h"
#include "cli/usage.h"
#include "cmd/commands.h"
#include "view/pager.h"

/* These print tables or lists that are read from the top, and nothing while a program runs. */
#define PAGED_COMMANDS                                                                             \
	"annotate buildid-list c2c diff evlist help kmem list lock mem report sched script"
#define VERBOSITY_LIMIT 10

struct settings {
	struct global_options global;
	bool never_pages, lists_commands, lists_options;
	const char *exec_path, *debugfs;
	unsigned verbosity;
} DESIGNATED;

static struct error *debug_parse(void *context, const char *list)
{
	for (struct text rest = text_of(list), value, name; text_split(&rest, ',', &value);) {
		uint64_t level = 1;

		text_split(&value, '=', &name);
		if (!text_is(name, "verbose"))
			return error_new("perch has only the variable verbose, and not '%.*s'",
					 TEXT_ARGS(name));
		if (value.length && (!text_number(value, 10, &level) || level > VERBOSITY_LIMIT))
			return error_new("'%.*s' is not a level from 0 to %d", TEXT_ARGS(value),
					 VERBOSITY_LIMIT);
		((struct settings *)context)->verbosity = (unsigned)level;
	}
	return NULL;
}

static const struct option options[] = {
	{ 'p', "paginate", NULL, "On a terminal, page the output of any command.",
	  OPTION_AS(OPTION_CHOICE, struct settings, global.pages) },
	{ 0, "no-pager", NULL, "Never page it.", SETTING(never_pages) },
	{ 0, "buildid-dir", "FOLDER", "The build-id cache. The default is ~/.debug.",
	  SETTING(global.cache_folder) },
	{ 0, "debugfs-dir", "FOLDER", "Where debugfs is mounted, with tracefs in it.",
	  SETTING(debugfs) },
	{ 0, "exec-path", "FOLDER", "Set the folder of perf's scripts, or without one show it.",
	  SETTING(exec_path), .implied = "" },
	{ 0, "debug", "verbose[=N]", "Give the command -v, N times, if it has that flag.",
	  OPTION_PARSER(debug_parse) },
	{ 0, "list-cmds", NULL, "List the commands on one line.", SETTING(lists_commands) },
	{ 0, "list-opts", NULL, "List these flags on one line.", SETTING(lists_options) },
	{ 0 },
};

const struct command global_flags = {
	.syntax.groups = (const struct option_group[]){ { "Before the command", options }, { 0 } },
};

/* How many words the flag at `word` takes: 0 if it is none of these. */
static size_t flag_length(char *const *word)
{
	struct text flag = { *word, strcspn(*word, "=") };

	each_option(group, option, &global_flags.syntax)
		if ((text_starts(flag, "--") && text_is(text_after(flag, 2), option->name)) ||
		    (option->letter && text_is(flag, (char[]){ '-', option->letter, 0 })))
			return 1 + (option->value && !option->implied && !(*word)[flag.length] &&
				    word[1]);
	return 0;
}

/* Leaves `out` empty if nothing was asked. */
static void questions_answer(const struct settings *settings, struct buffer *out)
{
	if (settings->lists_commands) {
		commands_list(all_commands, text_of(""), out);
	} else if (settings->lists_options) {
		buffer_add_string(out, "--help --version ");
		flags_list(&global_flags, false, out);
	} else if (settings->exec_path && !*settings->exec_path) {
		buffer_add_string(out, getenv("PERF_EXEC_PATH") ?: "/usr/lib/perf-core");
	}
	buffer_fill(out, '\n', out->length > 0);
}

struct error *global_options_parse(struct global_options *global, char ***words,
				   struct invocation *invocation)
{
	struct settings settings = {};
	AUTO_BUFFER struct buffer answer = { 0 };

	for (size_t length; **words && (length = flag_length(*words)); *words += length)
		TRY(options_parse(&global_flags.syntax,
				  (char *[]){ (*words)[0], length > 1 ? (*words)[1] : NULL, NULL },
				  &settings, &(bool){ false }));
	struct text next = { **words ?: "", strcspn(**words ?: "", "=") };

	if (text_has_word("--debug-file --html-path", next))
		return error_new("%.*s is a flag of perf that perch does not have",
				 TEXT_ARGS(next));
	*global = settings.global;
	global->pages = settings.never_pages ? CHOICE_NO : global->pages;
	invocation->verbosity = settings.verbosity;
	if (settings.exec_path && *settings.exec_path)
		setenv("PERF_EXEC_PATH", settings.exec_path, true);
	if (settings.debugfs) {
		AUTO_FREE char *tracefs = string_format("%s/tracing", settings.debugfs);

		setenv("TRACEFS_PATH", tracefs, true);
	}
	questions_answer(&settings, &answer);
	*words = answer.length ? NULL : *words;
	return command_print(&answer);
}

static void cache_choose(const struct global_options *global, const struct config *config)
{
	const struct variable *variable = config_find(config, text_of("buildid.dir"));

	if (global->cache_folder) {
		setenv("PERF_BUILDID_DIR", global->cache_folder, true);
	} else if (variable) {
		bool is_at_home = text_starts(text_of(variable->value), "~/");
		AUTO_FREE char *folder =
			string_format("%s%s", is_at_home ? getenv("HOME") ?: "" : "",
				      variable->value + is_at_home);

		setenv("PERF_BUILDID_DIR", folder, false);
	}
}

struct error *global_options_apply(const struct global_options *global,
				   const struct command *command,
				   const struct invocation *invocation)
{
	AUTO_FREE char *name = string_format("pager.%s", command->syntax.command);
	const struct variable *variable = config_find(invocation->config, text_of(name));
	bool pages = text_has_word(PAGED_COMMANDS, text_of(command->syntax.command));

	cache_choose(global, invocation->config);
	if (global->pages)
		pages = global->pages == CHOICE_YES;
	else if (variable)
		TRY(error_prefix(variable_truth(variable, &pages), "%s:%u: %s", variable->path,
				 variable->line, name));
	if (pages)
		pager_allow();
	return NULL;
}
