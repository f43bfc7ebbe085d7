/*
 * Contention that is known. Usage:
 *   locks futex ROUNDS   in each round, a thread waits once for `big_lock`, for at least 5 ms;
 *                        prints the nanoseconds that it waited in all
 *   locks kernel ROUNDS  threads change one address space at once, and fight over its lock
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

pthread_mutex_t big_lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static atomic_int held, taken, waiter;
static int rounds;
static long waited;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

__attribute__((noinline)) void queue_up(void)
{
	waited -= now();
	pthread_mutex_lock(&big_lock);
	waited += now();
	pthread_mutex_unlock(&big_lock);
}

static void *customer(void *unused)
{
	waiter = gettid();
	while (taken < rounds) {
		while (held == taken)
			usleep(100);
		queue_up();
		taken++;
	}
	return unused;
}

static int is_in_futex(void)
{
	char path[64], line[256] = "", address[32];

	sprintf(path, "/proc/self/task/%d/syscall", waiter);
	sprintf(address, " %p ", (void *)&big_lock);
	FILE *file = fopen(path, "r");

	if (file && fgets(line, sizeof(line), file))
		line[255] = 0;
	if (file)
		fclose(file);
	return !!strstr(line, address);
}

static void *mapper(void *unused)
{
	for (int i = 0; i < rounds; i++)
		munmap(mmap(NULL, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), 1 << 20);
	return unused;
}

int main(int count, char **words)
{
	int is_kernel = !strcmp(words[1], "kernel"), thread_count = is_kernel ? 4 : 1;
	pthread_t threads[4];

	rounds = atoi(words[count - 1]);
	for (int i = 0; i < thread_count; i++)
		pthread_create(&threads[i], NULL, is_kernel ? mapper : customer, NULL);
	while (!is_kernel && held < rounds) {
		pthread_mutex_lock(&big_lock);
		held++;
		while (!is_in_futex())
			usleep(100);
		usleep(5000);
		pthread_mutex_unlock(&big_lock);
		while (taken < held)
			usleep(100);
	}
	for (int i = 0; i < thread_count; i++)
		pthread_join(threads[i], NULL);
	printf("%ld\n", waited);
	return 0;
}
