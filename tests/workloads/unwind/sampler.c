/*
 * An aarch64 program that prints its own state from a timer's signal: first while it spins under
 * main(), then while it spins in a signal handler. Runs under qemu-user.
 */
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#include "state.h"

#define FRAME __attribute__((noipa))
#define RESTORER_FLAG 0x04000000

static volatile int wanted;
static volatile long sink;
static const uint8_t *stack_top;

static void timer_start(void)
{
	setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 300 }, NULL);
}

static void on_timer(int number, siginfo_t *cause, void *context)
{
	const mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
	const uint8_t *sp = (const uint8_t *)machine->sp;
	bool is_in_stub =
		(*(const uint32_t *)machine->pc & 0x9f00001f) == 0x90000010; /* adrp x16 */

	/* The last state is one in a PLT stub, unless the program is static. */
	if (wanted > 1 || is_in_stub || !getauxval(AT_BASE)) {
		/* x0 to x30, sp and pc lie in the order of sample_regs_user. */
		state_print((const uint64_t *)machine->regs, 33, NULL, 0, sp,
			    (size_t)(stack_top - sp));
		wanted--;
	}
	if (wanted)
		timer_start();
}

FRAME static void leaf(void)
{
	sink++;
}

FRAME static void middle(void)
{
	leaf();
	sink += labs(sink); /* through the PLT */
}

FRAME static void spin(long size)
{
	volatile char *grown = __builtin_alloca((size_t)size);

	wanted = 50;
	timer_start();
	for (grown[0] = 0; wanted;)
		middle();
}

FRAME static void on_signal(int number)
{
	spin(number);
	sink++;
}

/* As in the kernel's vDSO, which qemu-user lacks: no call frame information. */
void restorer(void);
/* Nor has this, but it keeps a frame record, with its other data above that. */
void bare(void (*callback)(void));
__asm__(".text\n"
	"	nop\n"
	".type restorer, @function\n"
	"restorer:\n"
	"	mov x8, #139\n"
	"	svc #0\n"
	".size restorer, . - restorer\n"
	".type bare, @function\n"
	"bare:	stp x29, x30, [sp, #-96]!\n"
	"	mov x29, sp\n"
	"	blr x0\n"
	"	ldp x29, x30, [sp], #96\n"
	"	ret\n"
	".size bare, . - bare\n");

/* A leaf: when the signal comes, its caller is known only to the link register. */
FRAME static void interrupted(long pid)
{
	register long x0 __asm__("x0") = pid, x1 __asm__("x1") = SIGUSR1;
	register long x8 __asm__("x8") = SYS_kill;

	__asm__ volatile("svc #0" : "+r"(x0) : "r"(x1), "r"(x8) : "memory");
}

FRAME static void signalling(void)
{
	const uintptr_t action[] = { (uintptr_t)on_signal, RESTORER_FLAG, (uintptr_t)restorer, 0 };

	syscall(SYS_rt_sigaction, SIGUSR1, action, NULL, sizeof(uint64_t));
	interrupted(getpid());
	sink++;
}

FRAME static void outer(void)
{
	spin(32);
	bare(signalling);
	sink++;
}

int main(int count, char **arguments)
{
	stack_top = (const uint8_t *)(arguments + count + 1);
	sigaction(SIGALRM, &(struct sigaction){ .sa_sigaction = on_timer, .sa_flags = SA_SIGINFO },
		  NULL);
	outer();
	maps_print("/proc/self/maps");
	return 0;
}
