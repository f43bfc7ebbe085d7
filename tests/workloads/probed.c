/* Calls functions a known number of times, with known arguments, for probes. Usage: probed N */
#define _SDT_HAS_SEMAPHORES 1
#include <stdlib.h>
#include <sys/sdt.h>

struct item {
	long id;
	const char *name;
	struct {
		short sizes[3];
		unsigned low : 3, high : 7;
	};
	struct item *next;
};

unsigned short shop_sold_semaphore __attribute__((section(".probes")));
volatile long total;
int stock = 42;

static inline __attribute__((always_inline)) void tally(int amount)
{
	total += amount;
}

__attribute__((noinline)) int weigh(struct item *item, double factor, int bonus)
{
	volatile int weight = item->sizes[1] * bonus;

	total += (long)factor;
	tally(weight); /* weighed */
	return -weight;
}

int main(int count, char **words)
{
	struct item last = { 9, "last" }, first = { 7, "first", { { 1, -2, 3 }, 5, 99 }, &last };
	volatile char touch = *first.name + *last.name;

	for (int i = 0; i < atoi(words[count - 1]); i++) {
		tally(weigh(&first, 1.5, i) + touch);
		if (shop_sold_semaphore)
			DTRACE_PROBE3(shop, sold, i, first.id, -5);
	}
	return 0;
}
