/* x86 code that leaves its frame in no usual way, and is known by sight. */
#include "binary/cfi_infer.h"

#define BYTES(string)                                                                              \
	{                                                                                          \
		string, sizeof(string) - 1                                                         \
	}

/* How far apart clone()'s system call, the clearing of ebp and the new thread's last call lie. */
#define CLONE_STEP_SIZE 24

/* Where the kernel's signal frames keep each register, in words, by its DWARF number. */
static const uint8_t wide_places[] = { 13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16 };
static const uint8_t narrow_places[] = { 11, 10, 9, 8, 7, 6, 5, 4, 14 };

/* Each loads the number of sigreturn() or rt_sigreturn(), and makes the system call. */
static const struct trampoline {
	struct text code;
	uint8_t word_size;
	uint8_t registers; /* how far above the stack pointer they start */
	bool pops_first;
} trampolines[] = {
	{ BYTES("\x48\xc7\xc0\x0f\0\0\0\x0f\x05"), 8, 40 },
	{ BYTES("\xb8\x0f\0\0\0\x0f\x05"), 8, 40 },
	{ BYTES("\xb8\xad\0\0\0\xcd\x80"), 4, 160 },
	{ BYTES("\x58\xb8\x77\0\0\0\xcd\x80"), 4, 0, true },
};

static bool code_has(const struct section *code, uint64_t address, struct text bytes)
{
	struct cursor in = section_cursor(code, address);

	return in.left >= bytes.length && !memcmp(in.at, bytes.data, bytes.length);
}

static void trampoline_row(const struct trampoline *trampoline, const struct arch *arch,
			   bool is_at_start, struct cfi_row *row)
{
	const uint8_t *places = arch->word_size == 8 ? wide_places : narrow_places;
	int32_t first = trampoline->registers + (trampoline->pops_first && is_at_start ? 4 : 0);

	*row = (struct cfi_row){ .cfa = { CFI_IN_REGISTER, arch->stack_pointer },
				 .return_address = arch->return_address,
				 .is_signal_frame = true };
	for (size_t i = 0; i < arch->register_count; i++)
		row->registers[i] =
			(struct cfi_rule){ CFI_AT_OFFSET,
					   .offset = first + places[i] * arch->word_size };
}

bool cfi_signal_frame_x86(const struct section *code, const struct arch *arch, uint64_t pc,
			  struct cfi_row *row)
{
	/* During the system call the pc lies past the end, where another trampoline may start. */
	for (size_t done = 0; done <= trampolines[0].code.length; done++) {
		for (size_t i = 0; i < COUNT_OF(trampolines); i++) {
			const struct trampoline *each = &trampolines[i];

			if (each->word_size == arch->word_size && done <= each->code.length &&
			    code_has(code, pc - done, each->code)) {
				trampoline_row(each, arch, !done, row);
				return true;
			}
		}
	}
	return false;
}

/* Whether a system call, whose result is then tested, ends at `address`. */
static bool follows_system_call(const struct section *code, uint64_t address)
{
	static const struct text forms[] = { BYTES("\x0f\x05\x85\xc0"),
					     BYTES("\x0f\x05\x48\x85\xc0"),
					     BYTES("\xcd\x80\x85\xc0") };

	for (size_t i = 0; i < COUNT_OF(forms); i++)
		if (code_has(code, address - 2, forms[i]))
			return true;
	return false;
}

/*
 * A new thread clears ebp, as the ABI asks of an outermost frame, and calls its function. Whether
 * that is what follows a system call shortly before `pc`. Gives where it starts.
 */
static bool clone_find(const struct section *code, uint64_t pc, uint64_t *start)
{
	for (uint64_t call = pc; pc - call <= 2 * CLONE_STEP_SIZE; call--) {
		if (!follows_system_call(code, call))
			continue;
		for (*start = call; *start - call < CLONE_STEP_SIZE; ++*start)
			if (code_has(code, *start, (struct text)BYTES("\x31\xed")))
				return true;
	}
	return false;
}

bool cfi_is_in_new_thread_x86(const struct section *code, uint64_t pc)
{
	uint64_t start;

	return clone_find(code, pc, &start) && pc - start < CLONE_STEP_SIZE;
}

bool cfi_is_after_clone_x86(const struct section *code, uint64_t pc)
{
	uint64_t start;

	return clone_find(code, pc, &start) && pc <= start;
}
