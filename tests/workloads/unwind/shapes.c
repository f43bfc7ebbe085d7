/* Every shape of stack frame that is hard to unwind, once each. For stepper.c to run. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define FRAME __attribute__((noinline))

static volatile long sink;
static volatile int is_marked;

FRAME static void touch(volatile char *bytes)
{
	sink += bytes[0];
}

/* gcc finds this frame by an expression, and clang by the frame pointer. */
FRAME static void realigned(long size)
{
	_Alignas(64) volatile char aligned[64] = { 1 };
	volatile char *grown = __builtin_alloca((size_t)size);

	grown[0] = 1;
	touch(aligned);
	touch(grown);
	sink++;
}

/* Its frame can be found only if its callees give the frame pointer back. */
FRAME static void growing(long size)
{
	volatile char *grown = __builtin_alloca((size_t)size);

	grown[0] = 1;
	realigned(size);
	touch(grown);
	sink++;
}

/* Like GMP's assembly, this has no call frame information, and uses rbp for data. */
void bare(void (*callback)(long));
#ifdef __i386__
__asm__(".text\n"
	".type bare, @function\n"
	"bare:	push %esi\n"
	"	push %ebp\n"
	"	sub $20, %esp\n"
	"	mov 32(%esp), %esi\n"
	"	mov $2, %ebp\n"
	"1:	movl $100, (%esp)\n"
	"	call *%esi\n"
	"	dec %ebp\n"
	"	jnz 1b\n"
	"	add $20, %esp\n"
	"	pop %ebp\n"
	"	pop %esi\n"
	"	ret\n"
	".size bare, . - bare\n");
#else
__asm__(".text\n"
	".type bare, @function\n"
	"bare:	push %rbx\n"
	"	push %rbp\n"
	"	sub $24, %rsp\n"
	"	mov %rdi, %rbx\n"
	"	mov $2, %ebp\n"
	"1:	mov $100, %edi\n"
	"	call *%rbx\n"
	"	dec %ebp\n"
	"	jz 2f\n"
	"	jmp 1b\n"
	"2:	add $24, %rsp\n"
	"	pop %rbp\n"
	"	pop %rbx\n"
	"	ret\n"
	".size bare, . - bare\n");
#endif

FRAME static void on_signal(int number)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	sink += number;
}

FRAME _Noreturn static void leave(void)
{
	if (is_marked)
		__asm__ volatile("int3");
	exit(0);
}

/* The return address of its call lies beyond its last byte. */
FRAME _Noreturn static void ends_in_call(void)
{
	sink++;
	leave();
}

FRAME static void shapes(long size)
{
	volatile char *grown = __builtin_alloca((size_t)size);

	grown[0] = 1;
	bare(growing);
	/* In a 32-bit program, the two get different frames. */
	for (int i = 0; i < 2; i++) {
		sigaction(
			SIGUSR1,
			&(struct sigaction){ .sa_handler = on_signal, .sa_flags = i * SA_SIGINFO },
			NULL);
		raise(SIGUSR1);
	}
	touch(grown);
	ends_in_call();
}

int main(int count, char **arguments)
{
	is_marked = !strcmp(arguments[count - 1], "marked");
	if (is_marked)
		__asm__ volatile("int3");
	shapes(count * 16L);
}
