#include <pthread.h>
#include <time.h>

void Callback(void);

static volatile int sum;

__attribute__((noipa)) static void spin_c(void)
{
	for (int i = 0; i < 100000; i++)
		sum += i;
}

void inner_c(void)
{
	spin_c();
	sum++;
}

__attribute__((noipa)) static void middle_c(void)
{
	spin_c();
	Callback();
	sum++;
}

__attribute__((noipa)) void outer_c(void)
{
	for (clock_t end = clock() + CLOCKS_PER_SEC / 8; clock() < end;)
		middle_c();
}

static void *start_c(void *argument)
{
	outer_c();
	return argument;
}

void thread_c(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, start_c, NULL);
	pthread_join(thread, NULL);
}
