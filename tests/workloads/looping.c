/* Functions whose first instruction, once optimised, is the head of a loop. Each is called 7 times.
 */
#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif

volatile long sink;

KEPT long simple(volatile long *counter, long tag)
{
	while (--*counter > 0)
		continue;
	sink = tag;
	return sink;
}

KEPT void countdown(long turns)
{
	do
		__asm__ volatile("" : "+r"(turns));
	while (--turns);
}

KEPT void pointed(long turns)
{
	do
		__asm__ volatile("" : "+r"(turns));
	while (--turns);
	__asm__ volatile("nop");
}

KEPT long finish(long value)
{
	sink = value;
	return value + 1;
}

/* One way out leads through a second loop to the other, and a third is a tail call. */
KEPT long exits(volatile long *counter)
{
	for (;;) {
		long left = --*counter;

		if (left == 100)
			return finish(sink);
		if (left == 200)
			break;
		if (left == 300)
			goto end;
	}
	while (--*counter > 190)
		continue;
end:
	sink = 1;
	return 5;
}

KEPT long interpret(const volatile unsigned char *code)
{
	for (;;) {
		unsigned char operation = *code++;

		if (operation & 8)
			continue;
		switch (operation) {
		case 0:
			return 10;
		case 1:
			sink += 3;
			break;
		case 2:
			sink ^= 5;
			break;
		case 3:
			sink *= 7;
			break;
		case 4:
			sink >>= 1;
			break;
		case 5:
			return sink;
		}
	}
}

static inline __attribute__((always_inline)) void inlined(volatile long *counter)
{
	while (--*counter > 0)
		continue;
}

KEPT void host(volatile long *counter)
{
	*counter = 10;
	inlined(counter);
}

void (*volatile pointer)(long) = pointed;

int main(void)
{
	for (long call = 1; call <= 7; call++) {
		volatile long counter = 10;

		sink = simple(&counter, call);
		countdown(10 + call);
		pointer(10);
		host(&counter);
		counter = 105 + 100 * (call % 3);
		sink = exits(&counter);
		sink = interpret((const unsigned char *)(call % 2 ? "\1\10\2\6\3" : "\4\10\1\5"));
	}
}
