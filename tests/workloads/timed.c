/*
 * Usage: timed FILE COMMAND...
 * Runs a command, and writes to FILE the nanoseconds of CPU time that the kernel has booked for it
 * and all its descendants.
 */
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words)
{
	struct rusage used;
	int status, result = 1;
	pid_t command, ended;

	prctl(PR_SET_CHILD_SUBREAPER, 1);
	if (count < 3 || (command = fork()) < 0)
		return 1;
	if (!command) {
		execvp(words[2], words + 2);
		perror(words[2]);
		return 127;
	}
	while ((ended = wait(&status)) > 0)
		if (ended == command)
			result = !!status;
	getrusage(RUSAGE_CHILDREN, &used);
	fprintf(fopen(words[1], "w"), "%ld000\n",
		(used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000 + used.ru_utime.tv_usec +
			used.ru_stime.tv_usec);
	return result;
}
