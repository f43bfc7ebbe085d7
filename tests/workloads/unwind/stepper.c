/*
 * Runs an x86 program one instruction at a time, and prints its state the first time that it
 * reaches each address. The true callers come from watching its calls, so no unwinder has a say.
 *
 *	stepper all|marked PROGRAM	with "marked", steps only from one int3 to the next
 */
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "state.h"

#define DEPTH_LIMIT 64
#define SEEN_SIZE (1 << 18)
#define CODE_SEGMENT_32 0x23

/* Outermost first. A caller is gone once the stack pointer has passed its slot. */
static uint64_t callers[DEPTH_LIMIT], slots[DEPTH_LIMIT];
static size_t depth;
static uint64_t stack_top;

static void caller_push(uint64_t address, uint64_t slot)
{
	callers[depth] = address;
	slots[depth++] = slot;
}

static bool is_first_visit(uint64_t pc)
{
	static uint64_t seen[SEEN_SIZE];
	size_t at = pc * 31 % SEEN_SIZE;

	for (; seen[at]; at = (at + 1) % SEEN_SIZE)
		if (seen[at] == pc)
			return false;
	seen[at] = pc;
	return true;
}

static void state_take(int memory, const struct user_regs_struct *r)
{
	/* In the order of sample_regs_user. */
	const uint64_t registers[] = { r->rax, r->rbx, r->rcx,    r->rdx, r->rsi, r->rdi, r->rbp,
				       r->rsp, r->rip, r->eflags, r->cs,  r->ss,  r->r8,  r->r9,
				       r->r10, r->r11, r->r12,    r->r13, r->r14, r->r15 };
	static uint8_t stack[STACK_LIMIT];
	ssize_t size = pread(memory, stack, MIN(stack_top - r->rsp, sizeof(stack)), (off_t)r->rsp);

	state_print(registers, 20, callers, depth, stack, size > 0 ? (size_t)size : 0);
}

/* Returns at the next int3, or as the program exits. */
static void steps_run(pid_t child, int memory)
{
	struct user_regs_struct before = { 0 }, now;
	long delivered = 0;

	for (int status;; before = now) {
		uint64_t top = 0;
		siginfo_t cause;

		ptrace(PTRACE_GETREGS, child, NULL, &now);
		size_t word = now.cs == CODE_SEGMENT_32 ? 4 : 8;

		pread(memory, &top, word, (off_t)now.rsp);
		while (depth && now.rsp > slots[depth - 1])
			depth--;
		if (delivered) {
			/* The trampoline of a 32-bit program pops the signal's number. */
			caller_push(before.rip, now.rsp + word + (word == 4 ? word : 0));
			caller_push(top, now.rsp);
		} else if (now.rsp == before.rsp - word && top - before.rip - 2 < 7 &&
			   (now.rip != top || word == 8)) {
			caller_push(top, now.rsp);
		}
		if (is_first_visit(now.rip))
			state_take(memory, &now);
		for (delivered = 0;; delivered = WSTOPSIG(status)) {
			ptrace(PTRACE_SINGLESTEP, child, NULL, delivered);
			waitpid(child, &status, 0);
			if (!WIFSTOPPED(status) || WSTOPSIG(status) == SIGTRAP)
				break;
		}
		ptrace(PTRACE_GETSIGINFO, child, NULL, &cause);
		if (!WIFSTOPPED(status) || status >> 16 || cause.si_code == SI_KERNEL)
			return;
	}
}

int main(int count, char **arguments)
{
	pid_t child = count == 3 ? fork() : -1;
	struct user_regs_struct first;
	char path[64];
	int status;

	if (!child) {
		if (!ptrace(PTRACE_TRACEME, 0, NULL, NULL))
			execle(arguments[2], arguments[2], arguments[1], NULL, (char *[]){ NULL });
		_exit(1);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || !WIFSTOPPED(status))
		return 1;
	ptrace(PTRACE_SETOPTIONS, child, NULL, (long)(PTRACE_O_TRACEEXIT | PTRACE_O_EXITKILL));
	ptrace(PTRACE_GETREGS, child, NULL, &first);
	stack_top = first.rsp + 64; /* past the arguments */
	if (!strcmp(arguments[1], "marked")) {
		ptrace(PTRACE_CONT, child, NULL, NULL);
		waitpid(child, &status, 0);
	}
	snprintf(path, sizeof(path), "/proc/%d/mem", child);
	steps_run(child, open(path, O_RDONLY | O_CLOEXEC));
	snprintf(path, sizeof(path), "/proc/%d/maps", child);
	maps_print(path);
	return 0;
}
