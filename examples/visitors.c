/*
 * Counts the different visitors in a made-up log. It is slow on purpose: docs/tutorial.md finds out
 * why, and fixes it.
 *
 *	cc -O2 -g visitors.c -o visitors
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define BATCHES 500
#define BATCH_SIZE 4000
#define ADDRESSES 50000
#define BUCKETS 512

struct visitor {
	uint32_t address;
	struct visitor *next;
};

static struct visitor *buckets[BUCKETS];

/* Stands for reading and parsing a part of the log. The addresses are the same in every run. */
static void read_batch(uint32_t *addresses)
{
	static uint64_t state = 1;

	for (int i = 0; i < BATCH_SIZE; i++) {
		for (int step = 0; step < 60; step++)
			state = state * 6364136223846793005u + 1442695040888963407u;
		addresses[i] = (uint32_t)(state >> 32) % ADDRESSES;
	}
}

static struct visitor *find_visitor(uint32_t address)
{
	struct visitor *visitor = buckets[address % BUCKETS];

	while (visitor && visitor->address != address)
		visitor = visitor->next;
	return visitor;
}

static void add_visitor(uint32_t address)
{
	struct visitor *visitor = malloc(sizeof(*visitor));

	if (!visitor)
		abort();
	visitor->address = address;
	visitor->next = buckets[address % BUCKETS];
	buckets[address % BUCKETS] = visitor;
}

int main(void)
{
	uint32_t addresses[BATCH_SIZE];
	int count = 0;

	for (int batch = 0; batch < BATCHES; batch++) {
		read_batch(addresses);
		for (int i = 0; i < BATCH_SIZE; i++) {
			if (!find_visitor(addresses[i])) {
				add_visitor(addresses[i]);
				count++;
			}
		}
	}
	printf("%d visitors in %d requests\n", count, BATCHES * BATCH_SIZE);
	return 0;
}
