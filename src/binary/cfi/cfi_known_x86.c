/* x86 code that leaves its frame in no usual way, and is known by sight. */
#include "binary/cfi/cfi_infer.h"
#include "binary/disasm/instruction_x86.h"

#define BYTES(string)                                                                              \
	{                                                                                          \
		string, sizeof(string) - 1                                                         \
	}

/* How far apart clone()'s system call, the clearing of ebp and the new thread's last call lie. */
#define CLONE_STEP_SIZE 24
/* For how many instructions a return is sought, and how many bytes a branch may skip on the way. */
#define RETURN_DISTANCE_LIMIT 128
#define BRANCH_DISTANCE_LIMIT 512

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

/* Whether the call that ends at `pc` is seen to return, within `budget` instructions. */
static bool call_returns(const struct section *code, uint64_t pc, bool is_64bit, unsigned *budget)
{
	struct cursor call = section_cursor(code, pc - 5);
	ZydisDecodedInstruction head;

	if (cursor_u8(&call) != 0xe8)
		return false;
	uint64_t entry = pc + (uint64_t)(int32_t)cursor_u32(&call);

	/* The function goes on at least as far as its branches reach. */
	for (uint64_t at = 0, reach = 0; at <= reach && *budget; at += head.length) {
		struct cursor in = section_cursor(code, entry + at);

		--*budget;
		if (!x86_decode(
			    (struct code){ in.at, in.left,
					   is_64bit ? INSTRUCTIONS_X86_64 : INSTRUCTIONS_X86_32 },
			    &head, NULL) ||
		    head.mnemonic == ZYDIS_MNEMONIC_HLT || head.mnemonic == ZYDIS_MNEMONIC_UD2)
			return false;
		enum flow flow = x86_flow(&head);
		uint64_t next = at + head.length, target = next + head.raw.imm[0].value.u;
		bool branches = (flow == FLOW_JUMP || flow == FLOW_CONDITIONAL) &&
				head.raw.imm[0].is_relative;

		if (flow != FLOW_NEXT && !branches &&
		    !(flow == FLOW_CALL && head.length == 5 &&
		      call_returns(code, entry + next, is_64bit, budget)))
			return flow == FLOW_RETURN;
		if (flow != FLOW_JUMP)
			reach = MAX_OF(reach, next);
		if (branches && target < BRANCH_DISTANCE_LIMIT)
			reach = MAX_OF(reach, target);
	}
	return false;
}

bool cfi_call_returns_x86(const struct section *code, uint64_t pc, bool is_64bit)
{
	return call_returns(code, pc, is_64bit, &(unsigned){ RETURN_DISTANCE_LIMIT });
}
