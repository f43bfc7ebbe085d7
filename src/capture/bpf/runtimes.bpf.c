/*
 * Runs at each sample of the profiled tasks, and sends what the sample cannot hold: the callers of
 * a goroutine whose stack Go is growing. It does nothing but on x86-64.
 *
 * It is told nothing about the program, so that it serves a new process from its first sample.
 * Instead it checks that the structures point to each other as only those of Go's runtime do.
 */
#include "capture/bpf/common.h"
#include "format/reading.h"

#define X86_CALL 0xe8
#define X86_CALL_SIZE 5
/* Where `curg` may be in Go's "m", in words. From Go 1.18 to 1.26 it is at 23 or 24. */
#define CURRENT_FIRST 22
#define CURRENT_PLACES 5
/* One read serves many frames. Blocks are aligned, so none has a part in another page. */
#define BLOCK_WORDS 128
#define HEAD_WORDS 3 /* of a reading, before those from frame pointers */

/* The start of what the kernel saves as a thread enters it, in the order of ptrace's ABI. */
struct registers {
	__u64 r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, call, rip,
		cs, flags, rsp;
};

/* The start of Go's "g". From `sp` on, this is the state that it resumes with. */
struct goroutine {
	__u64 stack_start, stack_end, guards[2], panic, defer, thread;
	__u64 sp, pc, self, context, result;
	/* Go 1.25 has moved it one word down. While a stack grows, the other word is 0. */
	__u64 fp[2];
};

struct chain {
	struct reading reading;
	__u64 fp, count;
	__u64 block_start, block[BLOCK_WORDS]; /* what was last read of the stack */
};

/* The kernel never runs this program within itself. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct chain));
} scratch SEC(".maps");

/* It has room for more readings of an ordinary depth than the rings have for samples. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 21);
} readings SEC(".maps");

#define FETCH(object, address) (!bpf_probe_read_user(&(object), sizeof(object), (void *)(address)))

/* `running` may be any of the thread's: Go has a "g" for each of its stacks. */
static bool current_find(__u64 running, struct goroutine *current)
{
	__u64 places[CURRENT_PLACES];

	if (!FETCH(*current, running) || current->self != running)
		return false;
	__u64 thread = current->thread;

	if (!FETCH(places, thread + CURRENT_FIRST * sizeof(__u64)))
		return false;
	for (int i = 0; i < CURRENT_PLACES; i++)
		if (places[i] && FETCH(*current, places[i]) && current->self == places[i] &&
		    current->thread == thread)
			return true;
	return false;
}

static bool word_read(struct chain *chain, __u64 address, __u64 *word)
{
	__u64 start = address - address % sizeof(chain->block);

	if (!start || address % sizeof(*word) ||
	    (start != chain->block_start && !FETCH(chain->block, start)))
		return false;
	chain->block_start = start;
	*word = chain->block[address / sizeof(*word) % BLOCK_WORDS];
	return true;
}

/*
 * While Go moves a stack, some frame pointers lead into the old one and some into the new. Both
 * hold the same return addresses, and the old one is freed only when none leads there any more.
 */
static long chain_extend(__u32 index, struct chain **context)
{
	struct chain *chain = *context;
	__u64 fp = chain->fp, count = chain->count;

	(void)index;
	if (count >= READING_WORD_LIMIT || !word_read(chain, fp, &chain->fp) ||
	    !word_read(chain, fp + sizeof(fp), &chain->reading.words[count]))
		return 1;
	chain->count = count + 1;
	return 0;
}

static void goroutine_send(const struct registers *user)
{
	struct goroutine current;
	__u32 zero = 0;
	__u8 opcode;

	/* The other switches keep the frame pointer, and leave a pc that follows no call. */
	if (!current_find(user->r14, &current) || !current.sp ||
	    user->rsp - current.stack_start <= current.stack_end - current.stack_start ||
	    !FETCH(opcode, current.pc - X86_CALL_SIZE) || opcode != X86_CALL)
		return;
	struct chain *chain = bpf_map_lookup_elem(&scratch, &zero);

	if (!chain)
		return;
	struct reading *reading = &chain->reading;

	chain->block_start = 0;
	if (!word_read(chain, current.sp, &reading->words[2]))
		return;
	reading->time = bpf_ktime_get_ns();
	reading->registers = 0;
#define MIX(name, bit) reading->registers = reading_mix(reading->registers, user->name);
	READING_REGISTERS(MIX)
	reading->words[0] = READING_GOROUTINE;
	reading->words[1] = current.pc;
	chain->fp = current.fp[0] ?: current.fp[1];
	chain->count = HEAD_WORDS;
	bpf_loop(READING_WORD_LIMIT, chain_extend, &chain, 0);
	__u64 count = chain->count;

	if (count <= READING_WORD_LIMIT)
		bpf_ringbuf_output(&readings, reading,
				   offsetof(struct reading, words) + count * sizeof(__u64),
				   BPF_RB_NO_WAKEUP);
}

SEC("perf_event")
int perch_runtimes(void)
{
	struct registers user;

	if (!bpf_probe_read_kernel(&user, sizeof(user),
				   (void *)bpf_task_pt_regs(bpf_get_current_task_btf())))
		goroutine_send(&user);
	return 1; /* keeps the sample */
}
