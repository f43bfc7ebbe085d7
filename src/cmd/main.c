#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/os/fault.h"
#include "cli/usage.h"
#include "cmd/commands.h"

/* Steps over the flags that come before the command. */
static struct error *flags_take(char ***words)
{
	for (char **word = *words; *word; *words = ++word) {
		struct text flag = text_of(*word), name;

		text_split(&flag, '=', &name);
		if (text_is(name, "--buildid-dir") && (flag.length || word[1]))
			setenv("PERF_BUILDID_DIR", flag.length ? flag.data : *++word, true);
		else if (text_is(name, "--buildid-dir"))
			return error_new("--buildid-dir needs a value: FOLDER");
		else if (text_has_word(
				 "-p --paginate --debug --debug-file --debugfs-dir --exec-path "
				 "--html-path --list-opts",
				 name))
			return error_new("%.*s is a flag of perf that perch does not have",
					 TEXT_ARGS(name));
		/* perch never starts a pager, which is all that this flag asks. */
		else if (!text_is(name, "--no-pager"))
			break;
	}
	return NULL;
}

static struct error *perch_run(char **words, struct invocation *invocation)
{
	AUTO_BUFFER struct buffer names = { 0 };
	const struct command *command;

	TRY(flags_take(&words));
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
	if (text_is(first, "--list-cmds")) {
		commands_list(all_commands, text_of(""), &names);
		buffer_add_char(&names, '\n');
		return command_print(&names);
	}
	if (text_starts(first, "-"))
		return error_new("there is no flag '%s'; see 'perch --help'", first.data);
	TRY(command_find(first.data, &command));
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
	struct invocation invocation = { .command_line = words, .warnings = warnings_new() };

	fault_guard_install();
	struct error *error = perch_run(words + (count > 0), &invocation);

	command_warn(invocation.warnings);
	warnings_free(invocation.warnings);
	if (!error && invocation.signal)
		signal_pass_on(invocation.signal);
	if (!error)
		return invocation.status;
	command_say("%s", error->message);
	error_free(error);
	return invocation.status ? invocation.status : 1;
}
