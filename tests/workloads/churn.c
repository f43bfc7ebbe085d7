/*
 * Processes that come and go until it is killed: each from a binary of its own in the current
 * folder, with a name of its own, and with some anonymous code. An argument pads the binaries to
 * that many bytes.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

__attribute__((noipa)) static void visit(void)
{
	mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	while (clock() < CLOCKS_PER_SEC / 100)
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

int main(int count, char **words)
{
	char name[32];

	if (getenv("CHURN_CHILD"))
		return visit(), 0;
	for (long number = 0;; number++) {
		snprintf(name, sizeof(name), "./churn-%ld", number);
		int self = open("/proc/self/exe", O_RDONLY), copy = creat(name, 0700);

		if (sendfile(copy, self, NULL, 1 << 30) < 0 ||
		    (count > 1 && ftruncate(copy, atol(words[1]))))
			return 1;
		close(self);
		close(copy);
		if (!fork())
			_exit(execle(name, name, NULL, (char *[]){ "CHURN_CHILD=1", NULL }));
		wait(NULL);
		snprintf(name, sizeof(name), "./churn-%ld", number - 100);
		unlink(name);
	}
}
