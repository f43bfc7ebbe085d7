#include "view/pager.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"

static struct {
	bool is_allowed;
	volatile sig_atomic_t pid, fd, signal;
} pager = { .fd = STDOUT_FILENO };

void pager_allow(void)
{
	pager.is_allowed = true;
}

/* A line for the shell, or NULL. A terminal that cannot move its cursor gets none by default. */
static const char *pager_choose(void)
{
	static const char *const usual[] = { "/usr/bin/pager", "/usr/bin/less" };
	const char *chosen = getenv("PERF_PAGER") ?: getenv("PAGER"), *terminal = getenv("TERM");

	if (chosen)
		return *chosen && strcmp(chosen, "cat") != 0 ? chosen : NULL;
	for (size_t i = 0; terminal && strcmp(terminal, "dumb") != 0 && i < COUNT_OF(usual); i++)
		if (!access(usual[i], X_OK))
			return usual[i];
	return NULL;
}

/* Safe in a signal handler. */
void pager_finish(void)
{
	pid_t pid = pager.pid;

	pager.is_allowed = false;
	if (!pid)
		return;
	int fd = pager.fd;

	pager.fd = -1; /* after a signal, another thread may still be printing */
	close(fd);
	TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	pager.pid = 0;
	if (pager.signal)
		kill(getpid(), pager.signal);
}

/* The pager has the terminal, so the shell must not take that back before it ends. */
static void interruption_take(int number)
{
	pager.signal = number;
	pager_finish();
}

static void pager_start(const char *command)
{
	/*
	 * The shell outlasts an interrupt, which less takes as a key.
	 * In less: end if all fits on the screen, show colours, cut long lines, and leave the text.
	 */
	AUTO_FREE char *line =
		string_format("trap : INT QUIT; export LESS=\"${LESS-FRSX}\"; %s", command);
	posix_spawn_file_actions_t actions;
	struct sigaction old;
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC))
		return;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
	bool has_started = !posix_spawn(&pid, "/bin/sh", &actions, NULL,
					(char *[]){ "sh", "-c", line, NULL }, environ);

	posix_spawn_file_actions_destroy(&actions);
	close(ends[0]);
	if (!has_started) {
		close(ends[1]);
		return;
	}
	pager.fd = ends[1];
	pager.pid = pid;
	for (const int *number = (const int[]){ SIGINT, SIGQUIT, SIGTERM, 0 }; *number; number++)
		if (!sigaction(*number, NULL, &old) && old.sa_handler == SIG_DFL)
			sigaction(*number,
				  &(struct sigaction){ .sa_handler = interruption_take,
						       .sa_flags = (int)SA_RESETHAND },
				  NULL);
}

/* Only the first call can give one. */
static const char *pager_take(void)
{
	const char *command = pager.is_allowed && isatty(STDOUT_FILENO) ? pager_choose() : NULL;

	pager.is_allowed = false;
	return command;
}

void pager_filter(const char *command)
{
	const char *after = pager_take();
	AUTO_FREE char *line = string_format("%s%s%s", command, after ? " | " : "", after ?: "");

	pager_start(line);
}

int pager_descriptor(void)
{
	const char *command = pager_take();

	if (command)
		pager_start(command);
	return pager.fd;
}
