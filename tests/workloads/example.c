/* Stands for every program in the manual's examples. It works for a moment, and waits for a lock. */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct request {
	const char *path;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((noipa)) unsigned checksum(int size)
{
	unsigned sum = 0;

	for (int i = 0; i < size; i++)
		sum = sum * 31 + (i ^ sum >> 3);
	return sum;
}

__attribute__((noipa)) void handle(struct request *request, int size)
{
	for (int i = 0; i < 10000; i++) {
		char *volatile block = malloc(64);

		free(block);
	}
	checksum(size + *request->path);
}

static void *worker(void *unused)
{
	pthread_setname_np(pthread_self(), "worker");
	pthread_mutex_lock(&lock);
	for (clock_t end = clock() + CLOCKS_PER_SEC / 20; clock() < end;)
		handle(&(struct request){ "/" }, 100000);
	pthread_mutex_unlock(&lock);
	return unused;
}

/* With EXAMPLE_ROUNDS it lasts long enough to be attached to. */
int main(void)
{
	for (int rounds = atoi(getenv("EXAMPLE_ROUNDS") ?: "1"); rounds; rounds--) {
		pthread_t thread;

		pthread_mutex_lock(&lock);
		pthread_create(&thread, NULL, worker, NULL);
		usleep(5000);
		pthread_mutex_unlock(&lock);
		pthread_join(thread, NULL);
	}
}
