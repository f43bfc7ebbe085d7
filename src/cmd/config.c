#include "cli/config.h"
#include "cmd/commands.h"

struct settings {
	bool lists, is_user, is_system;
} DESIGNATED;

static void variable_add(const struct variable *variable, struct buffer *out)
{
	buffer_add_printable(out, text_of(variable->name));
	buffer_add_char(out, '=');
	buffer_add_printable(out, text_of(variable->value));
	buffer_add_char(out, '\n');
}

static struct text section_of(const struct variable *variable)
{
	return (struct text){ variable->name, strcspn(variable->name, ".") };
}

/* The variables of a section come together, where its first stands. */
static void variables_list(const struct config *config, struct buffer *out)
{
	AUTO_FREE bool *is_listed = memory_new(config->variables.count + 1, sizeof(bool));
	const struct variable *all = config->variables.items;

	for (size_t first = 0; first < config->variables.count; first++) {
		for (size_t i = first; i < config->variables.count; i++) {
			if (is_listed[i] ||
			    !text_equal(section_of(&all[i]), section_of(&all[first])))
				continue;
			variable_add(&all[i], out);
			is_listed[i] = true;
		}
	}
}

/* A word is NAME, which is shown, or NAME=VALUE, which is set in the file at `path`. */
static struct error *word_take(const struct config *config, const char *path, const char *word,
			       struct buffer *out)
{
	struct text value = text_of(word), name = value;
	const struct variable *variable;

	text_split(&value, '=', &name);
	if (!word[name.length] && !strchr(word, '.'))
		return error_new("'%s' is not a name of the form section.name", word);
	if (!word[name.length]) {
		if ((variable = config_find(config, name)))
			variable_add(variable, out);
		return NULL;
	}
	if (!value.length)
		return error_new("%s has no value after its =", word);
	if (!path)
		return error_new("there is no ~/.perfconfig to write: set HOME or PERF_CONFIG");
	return config_write(path, name, value);
}

static struct error *config_run(void *context, struct invocation *invocation)
{
	const struct settings *settings = context;
	AUTO_FREE char *path =
		settings->is_system ? string_copy(SYSTEM_CONFIG) : config_user_path();
	CLEANUP(config_free) struct config chosen = { 0 };
	const struct config *config = invocation->config;
	AUTO_BUFFER struct buffer out = { 0 };

	if (settings->is_user && settings->is_system)
		return error_new("--user and --system are different files; choose one");
	if (settings->lists && invocation->operands[0])
		return error_new("-l lists all variables; leave it out to see %s",
				 invocation->operands[0]);
	if (settings->is_user || settings->is_system) {
		config_read_file(&chosen, path, invocation->warnings);
		config = &chosen;
	}
	if (!invocation->operands[0])
		variables_list(config, &out);
	for (char **word = invocation->operands; *word; word++)
		TRY(word_take(config, path, *word, &out));
	return command_print(&out);
}

static const struct option options[] = {
	{ 'l', "list", NULL, "List every variable that is set, as without operands.",
	  SETTING(lists) },
	{ 0, "user", NULL, "Read only ~/.perfconfig, which is also the default for writing.",
	  SETTING(is_user) },
	{ 0, "system", NULL, "Read and write only " SYSTEM_CONFIG ".", SETTING(is_system) },
	{ 0 },
};

const struct command config_command = {
	.syntax = { .command = "config",
		    .groups = (const struct option_group[]){ { "Options", options }, { 0 } } },
	.summary = "Show or set the variables of ~/.perfconfig.",
	.operands = "[SECTION.NAME[=VALUE]...]",
	.examples = "perch config report.children=false call-graph.order=callee\nperch config -l\n",
	.settings_size = sizeof(struct settings),
	.run = config_run,
};
