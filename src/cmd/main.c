#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/os/fault.h"
#include "cli/config.h"
#include "cmd/commands.h"
#include "cmd/global_options.h"
#include "view/pager.h"

static struct error *perch_run(char **words, struct invocation *invocation)
{
	struct global_options options;
	const struct command *command;

	TRY(global_options_parse(&options, &words, invocation));
	if (!words)
		return NULL;
	if (!words[0]) {
		invocation->status = 1;
		return command_run(&help_command, words, invocation);
	}
	struct text first = text_of(*words++);

	if (text_is(first, "--help") || text_is(first, "-h"))
		return command_run(&help_command, words, invocation);
	if (text_is(first, "--version") || text_is(first, "-v"))
		return command_run(&version_command, words, invocation);
	if (text_is(first, "-vv"))
		return command_run(&version_command, (char *[]){ "--build-options", NULL },
				   invocation);
	if (text_starts(first, "-"))
		return error_new("there is no flag '%s'; see 'perch --help'", first.data);
	TRY(error_with_perfs_status(
		1, error_in_perfs_words(command_find(first.data, &command),
					"perf: '%s' is not a perf-command. See 'perf --help'.",
					first.data)));
	config_read(invocation->config, invocation->warnings);
	TRY(global_options_apply(&options, command, invocation));
	return command_run(command, words, invocation);
}

/* Shells tell death by a signal from an exit status: a loop ends only on the former. */
static void signal_pass_on(int number)
{
	sigset_t only;

	prctl(PR_SET_DUMPABLE, 0); /* a core of perch would replace the command's */
	sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	sigemptyset(&only);
	sigaddset(&only, number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	kill(getpid(), number);
}

int main(int count, char **words)
{
	CLEANUP(config_free) struct config config = { 0 };
	struct invocation invocation = { .command_line = words,
					 .warnings = warnings_new(),
					 .config = &config };

	fault_guard_install();
	struct error *error = perch_run(words + (count > 0), &invocation);

	pager_finish();
	command_warn(invocation.warnings);
	warnings_free(invocation.warnings);
	if (!error && invocation.signal)
		signal_pass_on(invocation.signal);
	if (!error)
		return invocation.status;
	if (error->perfs_words && invocation_is_as_perf(&invocation)) {
		command_say_as_perf("%s", error->perfs_words);
		invocation.status = error->perfs_status;
	}
	command_say("%s", error->message);
	error_free(error);
	return invocation.status ?: 1;
}
