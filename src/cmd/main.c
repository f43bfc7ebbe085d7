#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fault.h"
#include "cmd/commands.h"

#define LIST_COMMAND(name) &name##_command,
static const struct command *const commands[] = { EACH_COMMAND(LIST_COMMAND) };

/* perf's commands. One that is also in the table above is found there first. */
static const char perf_commands[] =
	"annotate archive bench buildid-cache buildid-list c2c check config daemon data diff "
	"evlist ftrace inject iostat kallsyms kmem kvm kwork list lock mem probe record report "
	"sched script stat test timechart top trace";

static struct error *overview_print(void)
{
	AUTO_BUFFER struct buffer out = { 0 };

	buffer_add_string(&out, "Usage: perch COMMAND [OPTIONS]\n\nCommands:\n");
	for (size_t i = 0; i < COUNT_OF(commands); i++)
		buffer_format(&out, "  %-15s %s\n", commands[i]->syntax.command,
			      commands[i]->summary);
	buffer_add_string(&out, "\n'perch COMMAND --help' shows a command's options.\n");
	return command_print(&out);
}

static struct error *command_dispatch(const char *name, char **words, struct invocation *invocation)
{
	struct suggestion suggestion = { .word = text_of(name) };

	for (size_t i = 0; i < COUNT_OF(commands); i++) {
		if (!strcmp(name, commands[i]->syntax.command))
			return command_run(commands[i], words, invocation);
		suggestion_offer(&suggestion, commands[i]->syntax.command);
	}
	if (text_has_word(perf_commands, suggestion.word))
		return error_new("%s is a command of perf that perch does not have; see "
				 "'perch --help' for those that it has",
				 name);
	if (suggestion.best)
		return error_new("there is no command '%s'; did you mean %s?", name,
				 suggestion.best);
	return error_new("there is no %s '%s'; see 'perch --help'",
			 name[0] == '-' ? "flag" : "command", name);
}

static struct error *perch_run(char **words, struct invocation *invocation)
{
	/* perch never starts a pager, which is all that this flag asks. */
	while (words[0] && !strcmp(words[0], "--no-pager"))
		words++;
	if (!words[0]) {
		invocation->status = 1;
		return overview_print();
	}
	struct text first = text_of(words[0]);

	if (text_is(first, "help") || text_is(first, "--help") || text_is(first, "-h"))
		return words[1] ? command_dispatch(words[1], (char *[]){ "--help", NULL },
						   invocation) :
				  overview_print();
	if (text_is(first, "--version") || text_is(first, "-v"))
		return command_dispatch("version", words + 1, invocation);
	if (text_is(first, "-vv"))
		return command_dispatch("version", (char *[]){ "--build-options", NULL },
					invocation);
	return command_dispatch(words[0], words + 1, invocation);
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
