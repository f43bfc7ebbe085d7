/*
 * Faults pages in touch(), under callers that are known. Usage: places PLACE [DEPTH]
 *
 *	plain		main > descend, DEPTH times > touch; each descend() takes FRAME_SIZE bytes
 *	thread		the same from worker(), in a new thread
 *	signal		main > interrupted > raise ... handler > touch
 *	alternate	the same, with the handler on a stack of its own
 *	callback	main > descend ... > sorting > qsort ... compare > touch
 */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#ifndef FRAME_SIZE
#define FRAME_SIZE 64
#endif
#define FRAME __attribute__((noinline))
#define PAGES 40
#define PAGE_SIZE 65536

static volatile char fresh[PAGES][PAGE_SIZE];
static char alternate[4 * PAGE_SIZE];
static int depth = 3;
static void (*volatile innermost)(void);

FRAME void nothing(void)
{
	__asm__ volatile("");
}

FRAME void touch(void)
{
	/* With a call, it has a frame. */
	for (int i = 0; i < PAGES; i++) {
		nothing();
		fresh[i][0] = 1;
	}
}

FRAME int descend(int left)
{
	volatile char room[FRAME_SIZE];

	for (int i = 0; i < FRAME_SIZE; i++)
		room[i] = 0;
	if (left > 1)
		descend(left - 1);
	else
		innermost();
	return room[0];
}

FRAME void *worker(void *unused)
{
	descend(depth);
	nothing();
	return unused;
}

FRAME void handler(int number)
{
	(void)number;
	touch();
	nothing();
}

FRAME void interrupted(void)
{
	raise(SIGUSR1);
	nothing();
}

FRAME int compare(const void *a, const void *b)
{
	touch();
	return *(const int *)a - *(const int *)b;
}

FRAME void sorting(void)
{
	int numbers[] = { 2, 1 };

	qsort(numbers, 2, sizeof(*numbers), compare);
	nothing();
}

int main(int count, char **words)
{
	struct sigaction action = { .sa_handler = handler };
	pthread_t thread;

	if (count > 2)
		depth = (int)strtol(words[2], NULL, 10);
	innermost = strcmp(words[1], "callback") ? touch : sorting;
	sigaltstack(&(stack_t){ .ss_sp = alternate, .ss_size = sizeof(alternate) }, NULL);
	action.sa_flags = strcmp(words[1], "alternate") ? 0 : SA_ONSTACK;
	sigaction(SIGUSR1, &action, NULL);
	if (!strcmp(words[1], "thread")) {
		pthread_create(&thread, NULL, worker, NULL);
		pthread_join(thread, NULL);
	} else if (action.sa_flags || !strcmp(words[1], "signal")) {
		interrupted();
	} else {
		descend(depth);
	}
	nothing();
	return 0;
}
