/*
 * A program whose releases differ by known amounts. Usage: release faults|time PARSE LAYOUT PAINT
 * Each function takes that many page faults, or does that many units of arithmetic.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define PAGE 65536

static int counts_faults;

/* A macro, since an inlined function would own the time of all three. */
#define WORK(amount)                                                                               \
	char *pages =                                                                              \
		mmap(NULL, (amount + 1) * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);   \
	unsigned long state = 1;                                                                   \
                                                                                                   \
	madvise(pages, (amount + 1) * PAGE, MADV_NOHUGEPAGE);                                      \
	for (long i = 0; counts_faults && i < amount; i++)                                         \
		((volatile char *)pages)[i * PAGE] = 1;                                            \
	for (long i = 0; !counts_faults && i < amount * 500000; i++) {                             \
		state = state * 6364136223846793005 + 1;                                           \
		__asm__ volatile("" : "+r"(state));                                                \
	}

#ifdef SUFFIX
void parse(long amount) __asm__("parse" SUFFIX);
#endif

FRAME void parse(long amount)
{
	WORK(amount);
}

FRAME void layout(long amount)
{
	WORK(amount);
}

FRAME void paint(long amount)
{
	WORK(amount);
}

FRAME void render(char **amounts)
{
	layout(atol(amounts[0]));
	paint(atol(amounts[1]));
}

int main(int count, char **words)
{
	if (count != 5)
		return 2;
	counts_faults = !strcmp(words[1], "faults");
	parse(atol(words[2]));
	render(words + 3);
	return 0;
}
