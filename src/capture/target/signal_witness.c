#include "capture/target/signal_witness.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "capture/target/proc.h"

void witness_start(struct witness *witness)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all;
	int ends[2];

	*witness = (struct witness){ 0 };
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return;
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawnattr_setsigmask(&attributes, &all);
	posix_spawn_file_actions_init(&actions);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		posix_spawn_file_actions_adddup2(&actions, ends[1], fd);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
	int code = posix_spawn(&witness->pid, "/bin/cat", &actions, &attributes,
			       (char *[]){ "cat", NULL }, (char *[]){ NULL });

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	close(ends[1]);
	witness->line = ends[0];
	if (code) {
		close(ends[0]);
		witness->pid = 0;
	} else if (send(witness->line, "", 1, MSG_NOSIGNAL) == 1) {
		TEMP_FAILURE_RETRY(recv(witness->line, &(char){ 0 }, 1, 0));
	}
}

void witness_end(struct witness *witness)
{
	if (!witness->pid)
		return;
	close(witness->line);
	kill(witness->pid, SIGCONT);
	TEMP_FAILURE_RETRY(waitpid(witness->pid, NULL, 0));
	witness->pid = 0;
}

bool witness_saw(const struct witness *witness, int signal)
{
	return witness->pid && proc_lists_signal(witness->pid, "ShdPnd", signal);
}
