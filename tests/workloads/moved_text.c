/*
 * Moves the code of a program or library to other memory at the same address, as helpers for huge
 * pages do, or puts new code there. With LIBRARY defined, it is only the code that is moved.
 *
 *     moved_text HOW SECONDS [LIBRARY]
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define HOT __attribute__((noipa, section("moved")))
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED)

extern char __start_moved[], __stop_moved[];

HOT __attribute__((aligned(PAGE))) static void leaf(long count)
{
	for (volatile long i = 0; i < count; i++)
		continue;
}

HOT static void middle(long count)
{
	leaf(count);
	__asm__ volatile("");
}

/* Nothing else shares its last page. */
__asm__(".pushsection moved, 1, \"ax\"; .balign 4096; .popsection");

struct hot {
	char *start, *end;
	void (*run)(long);
} hot = { __start_moved, __stop_moved, middle };

#ifndef LIBRARY
/* dec %rdi; jnz back; ret */
static const char loop[] = "\x48\xff\xcf\x75\xfb\xc3";

int main(int argc, char **argv)
{
	void *library = argc > 3 ? dlopen(argv[3], RTLD_NOW) : NULL;
	struct hot code = library ? *(struct hot *)dlsym(library, "hot") : hot;
	size_t size = (size_t)(code.end - code.start);
	char *copy = memcpy(malloc(size), code.start, size), *how = argv[1];
	int runs = PROT_READ | PROT_EXEC, writes = PROT_READ | PROT_WRITE;

	if (!strcmp(how, "memfd")) {
		int fd = memfd_create("text", 0);

		if (write(fd, copy, size) < 0 ||
		    mmap(code.start, size, runs, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
			return 1;
	} else {
		if (library && !strcmp(how, "new"))
			dlclose(library);
		if (mmap(code.start, size, writes | (strcmp(how, "writable") ? 0 : runs), ANONYMOUS,
			 -1, 0) == MAP_FAILED)
			return 1;
		usleep(30000);
		memcpy(code.start, copy, size);
		if (!strcmp(how, "replaced")) {
			mprotect(code.start, size, runs);
			usleep(30000);
			mprotect(code.start, size, writes);
		}
		if (!strcmp(how, "new") || !strcmp(how, "replaced"))
			code.run = memcpy(code.start, loop, sizeof(loop));
		if (strcmp(how, "writable") != 0)
			mprotect(code.start, size, runs);
	}
	puts("ready");
	fflush(stdout);
	while (clock() < atof(argv[2]) * CLOCKS_PER_SEC)
		code.run(1000000);
	/* The recorder compares while the process lives, however busy the machine is. */
	return getchar() > 0;
}
#endif
