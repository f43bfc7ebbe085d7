/*
 * An aarch64 program that prints its own state, with VG, from a timer's signal while it runs
 * functions that keep SVE vectors on the stack. Runs under qemu-user, or without arguments spins.
 */
#include <arm_sve.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <ucontext.h>

#include "state.h"

#define FRAME __attribute__((noipa))

static volatile int wanted = 300;
static volatile long sink;
static const uint8_t *stack_top;

static void timer_start(void)
{
	setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 100 }, NULL);
}

static void on_timer(int number, siginfo_t *cause, void *context)
{
	const mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
	const uint8_t *sp = (const uint8_t *)machine->sp;
	uint64_t registers[34] = { [33] = svcntd() };

	memcpy(registers, machine->regs, 33 * sizeof(*registers));
	state_print(registers, 34, NULL, 0, sp, (size_t)(stack_top - sp));
	if (--wanted)
		timer_start();
}

/* It has no frame record. */
FRAME static long leaf(void)
{
	volatile svint64_t kept = svdup_s64(sink);

	for (int i = 0; i < 4; i++)
		sink++;
	return svaddv(svptrue_b64(), kept);
}

/* Its convention makes it save vectors, above its frame record. */
FRAME static svint64_t saving(svint64_t value)
{
	return svadd_x(svptrue_b64(), value, leaf());
}

FRAME static void holding(int depth)
{
	volatile svint64_t kept = svdup_s64(depth);

	if (depth)
		holding(depth - 1);
	else
		kept = saving(kept);
	sink += svaddv(svptrue_b64(), kept);
}

int main(int count, char **arguments)
{
	stack_top = (const uint8_t *)(arguments + count + 1);
	sigaction(SIGALRM, &(struct sigaction){ .sa_sigaction = on_timer, .sa_flags = SA_SIGINFO },
		  NULL);
	if (count > 1)
		timer_start();
	for (long i = 0; count > 1 ? wanted : i < 300000; i++)
		holding(1);
	if (count > 1)
		maps_print("/proc/self/maps");
	return 0;
}
