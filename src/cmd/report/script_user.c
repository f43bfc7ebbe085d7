#include "cmd/report/script_user.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/config.h"
#include "cmd/report/script_library.h"
#include "view/scripting/dlfilter.h"
#include "view/scripting/python.h"
#include "view/scripting/starter.h"
#include "view/spool.h"

#define FIELD_OF(field) OPTION_FIELD(struct user_settings, field)

const struct option user_options[] = {
	{ 's', "script", "FILE",
	  "Give the samples to a Python script, in place of printing them. The operands are its "
	  "arguments.",
	  FIELD_OF(script) },
	{ 'g', "gen-script", "python|FILE",
	  "Write a script to start from, with a handler for each event: perf-script.py, or FILE.",
	  FIELD_OF(starter) },
	{ 'l', "list", NULL, "List the scripts that 'record' and 'report' know by name.",
	  FIELD_OF(lists_scripts) },
	{ 'a', "all-cpus", NULL, "Have a script that is run by name record the whole machine.",
	  FIELD_OF(all_cpus) },
	{ 0, "dlfilter", "FILE", "Keep the samples that this shared object, built for perf, keeps.",
	  FIELD_OF(dlfilter) },
	{ 0, "dlarg", "TEXT", "An argument for that filter. Give it once for each.",
	  FIELD_OF(dlfilter_arguments) },
	{ 0, "list-dlfilters", NULL, "List the filters in this folder and in perf's.",
	  FIELD_OF(lists_dlfilters) },
	{ 0 },
};

void user_settings_free(struct user_settings *settings)
{
	vector_free(&settings->dlfilter_arguments);
}

static bool language_is_python(struct text name)
{
	return text_is_any_case(name, "python") || text_is_any_case(name, "py");
}

static bool language_is_perl(struct text name)
{
	return text_is_any_case(name, "perl") || text_is_any_case(name, "pl");
}

/* The file of "[LANGUAGE:]FILE". Without the first part, its extension must be a language's. */
static struct error *file_choose(const char *given, const char **file)
{
	struct text rest = text_of(given), language = { 0 };
	const char *dot = strrchr(given, '.');

	text_split(&rest, ':', &language);
	*file = rest.data;
	if (!rest.length || !(language_is_python(language) || language_is_perl(language))) {
		language = text_of(dot ? dot + 1 : given);
		*file = given;
	}
	if (language_is_perl(language))
		return perl_refuse(given);
	if (!language_is_python(language))
		return error_new("the language of '%s' is not known; name the script FILE.py, or "
				 "write python:FILE",
				 given);
	return NULL;
}

static char *dlfilter_folder(void)
{
	return string_format("%s/dlfilters", exec_path_find());
}

struct error *user_run_early(const struct user_settings *settings, bool is_verbose,
			     struct invocation *invocation, bool *is_done)
{
	AUTO_BUFFER struct buffer out = { 0 };
	const char *file;

	if (settings->lists_scripts) {
		script_library_list(&out);
	} else if (settings->lists_dlfilters) {
		AUTO_FREE char *folder = dlfilter_folder();

		buffer_add_string(&out, "List of available dlfilters:\n");
		dlfilters_list(".", is_verbose, &out);
		dlfilters_list(folder, is_verbose, &out);
	} else if (settings->script && !strcmp(settings->script, "lang")) {
		buffer_format(&out,
			      "\nScripting language extensions (used in perf script -s "
			      "[spec:]script.[spec]):\n\n  %-42s [Python]\n  %-42s [Python]\n\n",
			      "Python", "py");
	} else if (settings->dlfilter_arguments.count && !settings->dlfilter) {
		return error_new("--dlarg is for a filter; name that with --dlfilter");
	} else if (settings->script || settings->starter) {
		return file_choose(settings->starter ?: settings->script, &file);
	} else if (invocation->operands[0]) {
		return script_library_run(invocation, settings->all_cpus);
	}
	*is_done = out.length;
	return command_print(&out);
}

static struct error *starter_write(const char *given, const struct input *input)
{
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };
	const char *path;

	TRY(file_choose(given, &path));
	path = language_is_python(text_of(path)) ? "perf-script.py" : path;
	TRY(input_check_output(input, path));
	starter_format(input->header, input->warnings, &out);
	TRY(atomic_file_open(&file, path, 0666));
	TRY(spool_publish(&file, &out));
	buffer_format(&out, "generated Python script: %s\n", path);
	spool_remark(&out);
	return NULL;
}

static struct error *filtered_replay(const struct user_settings *settings, struct input *input,
				     struct sink *sink, bool prints)
{
	if (!settings->dlfilter)
		return input_replay(input, sink);
	AUTO_FREE char *folder = dlfilter_folder();
	struct dlfilter_options options = { .file = settings->dlfilter,
					    .folder = folder,
					    .arguments =
						    (char **)settings->dlfilter_arguments.items,
					    .argument_count = settings->dlfilter_arguments.count,
					    .filter = &input->filter,
					    .joins_text = prints };
	struct dlfilter *filter;
	struct error *error = dlfilter_open(&options, &filter);

	if (!error) {
		dlfilter_link(filter, &input->filters, sink);
		error = input_replay(input, sink);
	}
	return error_first(error, dlfilter_close(filter));
}

struct error *user_replay(const struct user_settings *settings, struct input *input,
			  struct sink *sink)
{
	return filtered_replay(settings, input, sink, true);
}

static void signal_ignore(int number)
{
	(void)number;
}

/*
 * Ctrl-C ends a recorder that feeds perch, and the script should get the rest of its samples, and
 * report. A second Ctrl-C ends perch. The host of the script does the same.
 */
static void interrupt_outlast(void)
{
	setenv("PERCH_READS_PIPE", "1", true);
	sigaction(SIGINT,
		  &(struct sigaction){ .sa_handler = signal_ignore,
				       .sa_flags = SA_RESETHAND | SA_RESTART },
		  NULL);
}

static struct error *samples_give(const struct user_settings *settings, const char *letters,
				  struct input *input, struct python *python)
{
	struct sink sink = python_sink(python);

	TRY(input_decode_trace(input, python_itrace_letters(python) ?: letters));
	TRY(filtered_replay(settings, input, &sink, false));
	warnings_absorb(input->warnings, input_check_samples(input));
	return NULL;
}

/* The script's status becomes perch's. It has said why it failed, if it did. */
static struct error *status_pass_on(int status, const char *path, struct invocation *invocation)
{
	int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

	invocation->status = signal ? 128 + signal : WEXITSTATUS(status);
	if (signal && signal != SIGPIPE && signal != SIGINT)
		return error_new("Python died while it ran %s: %s", path, strsignal(signal));
	invocation->signal = signal;
	return NULL;
}

static const char *variable_find(const void *config, struct text name)
{
	const struct variable *variable = config_find(config, name);

	return variable ? variable->value : NULL;
}

struct error *user_run_script(const struct user_settings *settings, const char *letters,
			      struct input *input, struct invocation *invocation)
{
	AUTO_VECTOR VECTOR(char *) words = { 0 };
	AUTO_CLOSE int fd = -1;
	const char *path;

	if (settings->starter)
		return starter_write(settings->starter, input);
	TRY(file_choose(settings->script, &path));
	AUTO_FREE char *installed = string_format("%s/scripts/python/%s", exec_path_find(), path);

	path = access(path, F_OK) && !access(installed, F_OK) ? installed : path;
	TRY(file_open_regular(path, &fd));
	vector_push(&words, (char *)path);
	for (char **word = invocation->operands; *word; word++)
		vector_push(&words, *word);
	vector_push(&words, NULL);
	if (reader_layout(input->reader).is_pipe)
		interrupt_outlast();
	input->hides_progress = true;

	struct python_options options = { .words = words.items,
					  .shares_input = strcmp(input->path, "-") != 0,
					  .inlines = !input->settings->no_inline,
					  .max_stack = input->max_stack,
					  .warnings = input->warnings,
					  .variable_find = variable_find,
					  .config = invocation->config };
	struct python *python;
	struct error *error = python_start(&options, input->header, &python);

	if (!error && python_is_running(python)) {
		error = samples_give(settings, letters, input, python);
		if (!python_is_running(python)) {
			error_free(error);
			error = NULL;
		}
	}
	return error_first(error, status_pass_on(python_finish(python, !error), path, invocation));
}
