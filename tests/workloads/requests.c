/*
 * A server with a thread for each request. It prints the CPU time, in nanoseconds, that the kernel
 * counted for request() and for accepting(), and on standard error how much work each did.
 *
 * Usage: requests COUNT REQUEST_US ACCEPTING_US [BEFORE_MS [AFTER_MS [together]]]
 * With "together", no thread ends until all have done their work.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long request_length, request_sum, request_turns, accepting_turns, other_turns;
static sem_t served;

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

int main(int count, char **words)
{
	long numbers[6] = { 0 }, accepting_sum = 0;
	char *stays = count > 6 ? words[6] : NULL;
	pthread_t thread;

	for (int i = 1; i < count && i < 6; i++)
		numbers[i] = atol(words[i]);
	request_length = 1000 * numbers[2];
	sem_init(&served, 0, 0);
	alone(1000000 * numbers[4]);
	for (long i = 0; i < numbers[1]; i++) {
		accepting_sum += accepting(1000 * numbers[3]);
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
