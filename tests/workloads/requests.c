/*
 * A server with a thread for each request. It prints the CPU time, in nanoseconds, that the kernel
 * counted for request() and for accepting(), and on standard error how much work each did.
 *
 * Usage: requests COUNT REQUEST_US ACCEPTING_US [BEFORE_MS [AFTER_MS [together|pool]]]
 * With "together", no thread ends until all have done their work. With "pool", they are also all
 * started first; it then prints an empty line, and waits for one.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static long request_length, request_sum, request_turns, accepting_turns, other_turns;
static sem_t asked, served;

static inline __attribute__((always_inline)) long thread_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Seldom enters the kernel, so that an ordinary user sees nearly all of it. */
static inline __attribute__((always_inline)) long burn(long length, long *turns)
{
	long start = thread_time(), spent;

	do {
		for (long i = 0, x = 1; i < 25000; i++)
			__asm__ volatile("" : "+r"(x) : "r"(x *= x + 3));
		++*turns;
		spent = thread_time() - start;
	} while (spent < length);
	return spent;
}

__attribute__((noipa)) static long request(void)
{
	return burn(request_length, &request_turns);
}

__attribute__((noipa)) static long accepting(long length)
{
	return burn(length, &accepting_turns);
}

__attribute__((noipa)) static long alone(long length)
{
	return length ? burn(length, &other_turns) : 0;
}

static void *serve(void *stays)
{
	request_sum += request();
	sem_post(&served);
	if (stays)
		pause();
	return NULL;
}

static void *serve_when_asked(void *stays)
{
	sem_wait(&asked);
	return serve(stays);
}

static void pool_start(long size)
{
	pthread_t thread;

	sem_init(&asked, 0, 0);
	while (size--)
		pthread_create(&thread, NULL, serve_when_asked, "stays");
	puts("");
	fflush(stdout);
	getchar();
}

int main(int count, char **words)
{
	long numbers[6] = { 0 }, accepting_sum = 0;
	char *stays = count > 6 ? words[6] : NULL;
	int is_pool = stays && !strcmp(stays, "pool");
	pthread_t thread;

	for (int i = 1; i < count && i < 6; i++)
		numbers[i] = atol(words[i]);
	request_length = 1000 * numbers[2];
	sem_init(&served, 0, 0);
	if (is_pool)
		pool_start(numbers[1]);
	alone(1000000 * numbers[4]);
	for (long i = 0; i < numbers[1]; i++) {
		accepting_sum += accepting(1000 * numbers[3]);
		if (is_pool)
			sem_post(&asked);
		else
			pthread_create(&thread, NULL, serve, stays);
		if (!stays)
			pthread_join(thread, NULL);
		sem_wait(&served);
	}
	alone(1000000 * numbers[5]);
	printf("%ld %ld\n", request_sum, accepting_sum);
	fprintf(stderr, "turns: %ld %ld\n", request_turns, accepting_turns);
	return 0;
}
