#include "base/os/desktop.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"

/* xdg-open may last as long as the browser, so only an early failure is noticed. */
#define WAIT_STEPS 100
#define WAIT_STEP_MICROSECONDS 10000

static int opener_start(char *path, pid_t *pid)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none, all;

	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK |
						      POSIX_SPAWN_SETSIGDEF);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	/* Whoever reads perch's output must not have to wait for the browser. */
	posix_spawn_file_actions_init(&actions);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
	int code = posix_spawnp(pid, "xdg-open", &actions, &attributes,
				(char *[]){ (char *)"xdg-open", path, NULL }, environ);

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return code;
}

struct error *desktop_open(const char *path)
{
	/* It then cannot be taken for a flag or a URL. */
	AUTO_FREE char *absolute = realpath(path, NULL);
	int status = 0;
	pid_t pid;

	if (!absolute)
		return error_system(errno, "cannot open %s", path);
	int code = opener_start(absolute, &pid);

	if (code)
		return error_system(code, "cannot open %s with xdg-open, from xdg-utils", path);
	for (int step = 0; step < WAIT_STEPS && !waitpid(pid, &status, WNOHANG); step++)
		usleep(WAIT_STEP_MICROSECONDS);
	return status ?
		       error_new(
			       "xdg-open found no browser for %s; open it yourself, or set BROWSER",
			       path) :
		       NULL;
}
