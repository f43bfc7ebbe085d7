/* aarch64 has two common kinds of code without unwind rules, and both are known by sight. */
#include "binary/cfi/cfi_infer.h"

#define INSTRUCTION_SIZE UINT64_C(4)
#define MOV_X8_SIGRETURN 0xd2801168
#define SVC_0 0xd4000001
#define BR_X17 0xd61f0220
#define PUSH_X16_X30 0xa9bf7bf0

#define LINK_REGISTER 30
#define STACK_POINTER 31
/* A row has no column for the pc, so it borrows that of x16, which no frame's rules use. */
#define SCRATCH_REGISTER 16
/* Where x0 to x30, sp and pc are in the kernel's signal frame. */
#define SAVED_REGISTERS 312
#define STUB_LENGTH_LIMIT 8

static uint32_t instruction_at(const struct section *code, uint64_t address)
{
	struct cursor in = section_cursor(code, address);

	return cursor_u32(&in);
}

static bool is_signal_return(const struct section *code, uint64_t start)
{
	return instruction_at(code, start) == MOV_X8_SIGRETURN &&
	       instruction_at(code, start + INSTRUCTION_SIZE) == SVC_0;
}

/* What PLT stubs and long-branch veneers do before they jump. None of it moves sp or x30. */
static bool is_stub_instruction(uint32_t instruction)
{
	return (instruction & 0x9f00001f) == 0x90000010 || /* adrp x16 */
	       (instruction & 0xffc003ff) == 0xf9400211 || /* ldr x17, [x16, #N] */
	       (instruction & 0xffc003ff) == 0x91000210 || /* add x16, x16, #N */
	       (instruction & 0xfffff01f) == 0xd503201f; /* nop, bti, autia1716 */
}

static bool stub_infer(const struct section *code, uint64_t pc, struct cfi_row *row)
{
	uint64_t end = pc, before = pc - INSTRUCTION_SIZE;

	for (size_t i = 0; i < STUB_LENGTH_LIMIT; i++) {
		uint32_t instruction = instruction_at(code, end);

		if (is_stub_instruction(instruction) || instruction == PUSH_X16_X30)
			end += INSTRUCTION_SIZE;
		if (is_stub_instruction(instruction_at(code, before)))
			before -= INSTRUCTION_SIZE;
	}
	/* The first stub of a PLT, which calls the dynamic linker, has pushed two registers. */
	if (instruction_at(code, before) == PUSH_X16_X30)
		row->cfa.offset = 16;
	return (instruction_at(code, end) | 0x20) == BR_X17; /* or br x16 */
}

bool cfi_infer_aarch64(const struct section *code, uint64_t pc, struct cfi_row *row)
{
	*row = (struct cfi_row){ .cfa = { CFI_IN_REGISTER, STACK_POINTER },
				 .return_address = LINK_REGISTER };
	if (!is_signal_return(code, pc) && !is_signal_return(code, pc - INSTRUCTION_SIZE))
		return stub_infer(code, pc, row);
	for (int32_t i = 0; i < ARCH_REGISTER_LIMIT; i++)
		row->registers[i] =
			(struct cfi_rule){ CFI_AT_OFFSET, .offset = SAVED_REGISTERS + 8 * i };
	row->registers[SCRATCH_REGISTER].offset = SAVED_REGISTERS + 8 * ARCH_REGISTER_LIMIT;
	row->return_address = SCRATCH_REGISTER;
	row->is_signal_frame = true;
	return true;
}
