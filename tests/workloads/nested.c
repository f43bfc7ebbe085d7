/*
 * Stacks that are known. Usage: nested ROUNDS. With 0 it makes a round for each line of its input,
 * and answers each. A round runs 20 ms in each of these, and sleeps 20 ms in the third:
 *   main > outer > middle > spin
 *   worker > middle > spin        in a new thread
 *   main > outer > nap
 * With -DREADS_CLOCK, spin() spends its time in the vDSO.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static long used(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

FRAME void spin(void)
{
	for (long end = used() + 20000; used() < end;)
#ifdef READS_CLOCK
		for (int i = 0; i < 1000; i++)
			clock_gettime(CLOCK_MONOTONIC, &(struct timespec){ 0 });
#else
		for (volatile int i = 0; i < 100000; i++)
			continue;
#endif
}

FRAME void middle(void)
{
	spin();
}

FRAME void nap(void)
{
	usleep(20000);
}

FRAME void *worker(void *unused)
{
	middle();
	return unused;
}

FRAME void outer(void)
{
	pthread_t thread;

	middle();
	pthread_create(&thread, NULL, worker, NULL);
	pthread_join(thread, NULL);
	nap();
}

FRAME int main(int count, char **words)
{
	int rounds = atoi(words[count - 1]);
	char line[8];

	for (int i = 0; i < rounds; i++)
		outer();
	while (!rounds && fgets(line, sizeof(line), stdin)) {
		outer();
		puts("done");
		fflush(stdout);
	}
	return 0;
}
