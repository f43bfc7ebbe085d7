/*
 * A program whose page faults are known in advance, so that a profile of them is nearly exact.
 *
 *   main > left > touch              400
 *   main > right > touch             200
 *   main > right                     100, in the inlined poke()
 *   main > recurse (5 times) > touch 150
 *   the thread "worker" > touch       80
 *   the process "child" > touch       40
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static inline __attribute__((always_inline)) void poke(long pages)
{
	long size = getpagesize();
	volatile char *memory =
		mmap(0, pages * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise((void *)memory, pages * size, MADV_NOHUGEPAGE);
	for (long i = 0; i < pages; i++)
		memory[i * size] = 1; /* faults */
}

FRAME static void touch(long pages)
{
	poke(pages);
}

FRAME static void left(void)
{
	touch(400);
}

FRAME static void right(void)
{
	touch(200);
	poke(100);
}

FRAME static void recurse(int depth)
{
	if (depth > 1)
		recurse(depth - 1);
	else
		touch(150);
}

FRAME static void *worker(void *unused)
{
	prctl(PR_SET_NAME, "worker");
	touch(80);
	return unused;
}

FRAME static void child(void)
{
	prctl(PR_SET_NAME, "child");
	touch(40);
	_exit(0);
}

FRAME int main(void)
{
	pthread_t thread;

	left();
	right();
	recurse(5);
	pthread_create(&thread, NULL, worker, NULL);
	pthread_join(thread, NULL);
	if (!fork())
		child();
	wait(NULL);
	return 0;
}
