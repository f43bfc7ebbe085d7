/*
 * Spins under a function that has no call frame information, leaves by a computed jump, and has no
 * name once it is stripped. Like V8's builtins it reads its caller's frame, so nothing shows where
 * it starts. HAS_RECORD says whether it keeps a frame record.
 */
#if HAS_RECORD
#define ENTER "mov %rsp, %rbp\n"
#else
#define ENTER ""
#endif

void nameless(void (*callee)(void));

__asm__(".text\n"
	"nameless: mov (%rbp), %rax\n"
	"push %rbp\n" ENTER "push %rdi\n"
	"push $0\n"
	"call *%rdi\n"
	"add $16, %rsp\n"
	"pop %rbp\n"
	"mov (%rsp), %rax\n"
	"add $8, %rsp\n"
	"jmp *%rax\n");

static volatile long count;

__attribute__((noinline, aligned(256))) void spin(void)
{
	while (count < 200000000)
		count++;
}

__attribute__((noinline)) void outer(void)
{
	nameless(spin);
	count++;
}

int main(void)
{
	outer();
	return 0;
}
