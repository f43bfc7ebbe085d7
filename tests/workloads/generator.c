/*
 * A tiny JIT compiler for x86-64, which names its code in a perf map or a jitdump.
 *
 *     generator map|dump|ticks|silent private|memfd|private-memfd STEP...
 *
 * Each step is one of these:
 *   N=NAME    puts a function that keeps a frame pointer in slot N, and names it
 *   N+NAME    the same without a frame pointer, and with an unwind record
 *   N~NAME    the same without either, as a stub that calls spin()
 *   N         runs slot N for a while, under run_N(); "N/M" runs it under run_M()
 *   fork      goes on in a child, while the parent waits; "exit" ends the child
 *   open      starts a map or a dump of this process's own
 *   protect   announces the code's memory again
 *   wait      prints the pid, and runs slot 0 until it is killed
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SLOT 128
#define SIZE 4096
#define LE32(n) (n) & 255, (n) >> 8 & 255, (n) >> 16 & 255, (n) >> 24 & 255
#define KEEP __attribute__((noipa))

/* push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
static const uint8_t framed[16] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";
/* sub $40,%rsp; 1: dec %rdi; jnz 1b; nops; add $40,%rsp; ret. It is too long to be taken for a
 * stub. */
static const uint8_t frameless[32] =
	"\x48\x83\xec\x28\x48\xff\xcf\x75\xfb"
	"\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90"
	"\x48\x83\xc4\x28\xc3";
/* sub $8,%rsp; call *%rsi; add $8,%rsp; ret */
static const uint8_t stub[16] = "\x48\x83\xec\x08\xff\xd6\x48\x83\xc4\x08\xc3";
/* The .eh_frame and .eh_frame_hdr of `frameless`, as if they followed it. */
/* clang-format off */
static const uint8_t tables[72] = {
	LE32(20), LE32(0), 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0,
	LE32(20), LE32(28), LE32(-64), LE32(32), 0, 0x44, 0x0e, 48, 0x59, 0x0e, 8, 0,
	LE32(0),
	1, 0x1b, 0x03, 0x3b, LE32(-56), LE32(1), LE32(-84), LE32(-28),
};
/* clang-format on */

static const char *format;
static char *code, *writable;
static int fd = -1;

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return strcmp(format, "ticks") ? time.tv_sec * 1000000000ull + time.tv_nsec :
					 __builtin_ia32_rdtsc();
}

static void put(const void *bytes, size_t size)
{
	if (write(fd, bytes, size) != (ssize_t)size)
		exit(1);
}

static void names_open(void)
{
	struct {
		uint32_t magic, version, size, machine, padding, pid;
		uint64_t time, flags;
	} header = {
		0x4a695444, 1, sizeof(header), 62, 0, getpid(), now(), !strcmp(format, "ticks")
	};
	int is_map = !strcmp(format, "map");
	char path[64];

	sprintf(path, is_map ? "/tmp/perf-%d.map" : "jit-%d.dump", getpid());
	fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_APPEND, 0644);
	if (is_map) {
		puts(path);
		fflush(stdout);
		return;
	}
	put(&header, sizeof(header));
	mmap(NULL, SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);
}

static void compile(int slot, char kind, const char *name)
{
	const uint8_t *bytes = kind == '=' ? framed : kind == '+' ? frameless : stub;
	uint64_t address = (uintptr_t)code + slot * SLOT, size = kind == '+' ? 32 : 16;
	static uint64_t index;
	struct {
		uint32_t type, size;
		uint64_t time, length, header_length, mapped;
	} unwind = { 4, sizeof(unwind) + sizeof(tables), now(), sizeof(tables), 20 };
	struct {
		uint32_t type, size;
		uint64_t time;
		uint32_t pid, tid;
		uint64_t vma, address, length, index;
	} load = { 0,        sizeof(load) + strlen(name) + 1 + size,
		   now(),    getpid(),
		   getpid(), address,
		   address,  size,
		   ++index };

	memcpy(writable + slot * SLOT, bytes, size);
	if (!strcmp(format, "map"))
		dprintf(fd, "%lx %lx %s\n", address, size, name);
	if (!strcmp(format, "map") || fd < 0)
		return;
	if (kind == '+') {
		put(&unwind, sizeof(unwind));
		put(tables, sizeof(tables));
	}
	put(&load, sizeof(load));
	put(name, strlen(name) + 1);
	put(bytes, size);
}

KEEP static void spin(long count)
{
	for (volatile long i = 0; i < count; i++)
		continue;
}

/* Each run has a caller of its own, so that a test knows which name is right. */
#define RUN(n)                                                                                     \
	KEEP static void run_##n(int slot)                                                         \
	{                                                                                          \
		for (clock_t end = clock() + CLOCKS_PER_SEC / 12; clock() < end;)                  \
			((void (*)(long, void *))(code + slot * SLOT))(1000000, spin);             \
	}
RUN(0)
RUN(1)
RUN(2)
RUN(3)

int main(int argc, char **argv)
{
	void (*const runs[])(int) = { run_0, run_1, run_2, run_3 };
	int all = PROT_READ | PROT_WRITE | PROT_EXEC, is_private = !strncmp(argv[2], "private", 7);
	int memory = strcmp(argv[2], "private") ? memfd_create("doublemapper", 0) : -1;

	format = argv[1];
	if (strcmp(format, "silent") != 0)
		names_open();
	if (memory >= 0 && ftruncate(memory, SIZE))
		return 1;
	writable = code =
		mmap((void *)0x200000000, SIZE, is_private ? all : PROT_READ | PROT_EXEC,
		     (is_private ? MAP_PRIVATE : MAP_SHARED) | (memory < 0 ? MAP_ANONYMOUS : 0),
		     memory, 0);
	if (!is_private)
		writable = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	for (char **step = argv + 3; step < argv + argc; step++) {
		int slot = **step - '0';

		if (!strcmp(*step, "fork") && fork()) {
			wait(NULL);
			while (step + 1 < argv + argc && strcmp(*step, "exit") != 0)
				step++;
		} else if (!strcmp(*step, "exit")) {
			return 0;
		} else if (!strcmp(*step, "open")) {
			names_open();
		} else if (!strcmp(*step, "protect")) {
			mprotect(code, SIZE, PROT_READ);
			mprotect(code, SIZE, all);
		} else if (!strcmp(*step, "wait")) {
			printf("%d\n", getpid());
			for (fflush(stdout);;)
				run_0(0);
		} else if (slot < 4 && (*step)[1] && (*step)[1] != '/') {
			compile(slot, (*step)[1], *step + 2);
		} else if (slot < 4) {
			runs[(*step)[1] ? (*step)[2] - '0' : slot](slot);
		}
	}
	return 0;
}
