/*
 * A tree that never stops forking: a process, its child and its grandchild each keep a brood of
 * waiting tasks, and replace the oldest as fast as they can. The grandchild's are threads. A line
 * of input stops that, and then every task of a brood writes `hit` and calls getppid() ten times.
 * It prints a line when it is under way, and at the end how many tasks did so.
 */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define BROOD 40

volatile long hit;
static int orders[2], answers[2];
static struct {
	_Atomic int ready, stops, workers;
} * shared;

__attribute__((noipa)) static void *member_run(void *unused)
{
	char order = 0;

	if (read(orders[0], &order, 1) == 1 && order == 'w') {
		for (int i = 0; i < 10; i++)
			hit = getppid();
		shared->workers++;
	}
	return write(answers[1], "", 1) == 1 ? unused : NULL;
}

static void member_start(int generation)
{
	pthread_t thread;

	if (generation == 2) {
		pthread_create(&thread, NULL, member_run, NULL);
		pthread_detach(thread);
	} else if (!fork()) {
		member_run(NULL);
		_exit(0);
	}
}

static void member_end(int generation, char order)
{
	if (write(orders[1], &order, 1) != 1 || read(answers[0], &order, 1) != 1)
		_exit(1);
	if (generation < 2)
		wait(NULL);
}

int main(void)
{
	int generation = 0, has_announced = 0;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	while (generation < 2 && !fork())
		generation++;
	if (pipe(orders) || pipe(answers))
		return 1;
	for (int i = 0; i < BROOD; i++)
		member_start(generation);
	for (shared->ready++; !shared->stops;) {
		member_start(generation);
		member_end(generation, 'x');
		if (generation)
			continue;
		if (shared->ready == 3 && !has_announced++)
			dprintf(STDOUT_FILENO, "ready\n");
		shared->stops = poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, 0);
	}
	for (int i = 0; i < BROOD; i++)
		member_end(generation, 'w');
	while (wait(NULL) > 0)
		continue;
	if (!generation)
		printf("%d\n", shared->workers);
	return 0;
}
