/* Lengths and branches, without text: this is all that following a trace needs. */
#include "binary/disasm/instruction_x86.h"

#define AARCH64_LENGTH 4
/* Functions that come without a size are written by hand, and short. */
#define UNSIZED_LIMIT (4 * KIB)
/* A jump that goes further leaves the function, unless it has a condition. */
#define NEAR_JUMP_LIMIT 128

bool x86_decode(struct code code, ZydisDecodedInstruction *head, ZydisDecodedOperand *operands)
{
	bool is_long = code.set == INSTRUCTIONS_X86_64;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder,
			 is_long ? ZYDIS_MACHINE_MODE_LONG_64 : ZYDIS_MACHINE_MODE_LONG_COMPAT_32,
			 is_long ? ZYDIS_STACK_WIDTH_64 : ZYDIS_STACK_WIDTH_32);
	return ZYAN_SUCCESS(
		operands ?
			ZydisDecoderDecodeFull(&decoder, code.bytes, code.size, head, operands) :
			ZydisDecoderDecodeInstruction(&decoder, NULL, code.bytes, code.size, head));
}

/* Not by Zydis's categories, in which xbegin, xend and xabort are branches too. */
enum flow x86_flow(const ZydisDecodedInstruction *head)
{
	switch (head->mnemonic) {
	case ZYDIS_MNEMONIC_JMP:
		return FLOW_JUMP;
	case ZYDIS_MNEMONIC_CALL:
		return FLOW_CALL;
	case ZYDIS_MNEMONIC_RET:
		return FLOW_RETURN;
	case ZYDIS_MNEMONIC_SYSCALL:
	case ZYDIS_MNEMONIC_SYSENTER:
		return FLOW_SYSCALL;
	case ZYDIS_MNEMONIC_SYSRET:
	case ZYDIS_MNEMONIC_SYSEXIT:
		return FLOW_SYSRET;
	case ZYDIS_MNEMONIC_INT:
	case ZYDIS_MNEMONIC_INT1:
	case ZYDIS_MNEMONIC_INT3:
	case ZYDIS_MNEMONIC_INTO:
		return FLOW_INTERRUPT;
	case ZYDIS_MNEMONIC_IRET:
	case ZYDIS_MNEMONIC_IRETD:
	case ZYDIS_MNEMONIC_IRETQ:
	case ZYDIS_MNEMONIC_UIRET:
		return FLOW_INTERRUPT_RETURN;
	case ZYDIS_MNEMONIC_VMLAUNCH:
	case ZYDIS_MNEMONIC_VMRESUME:
		return FLOW_VM_ENTRY;
	case ZYDIS_MNEMONIC_XBEGIN:
	case ZYDIS_MNEMONIC_XEND:
		return FLOW_NEXT;
	default:
		return head->meta.category == ZYDIS_CATEGORY_COND_BR ? FLOW_CONDITIONAL : FLOW_NEXT;
	}
}

static bool x86_describe(struct code code, uint64_t address, struct instruction *out)
{
	ZydisDecodedInstruction head;

	if (!x86_decode(code, &head, NULL))
		return false;
	out->length = head.length;
	out->flow = x86_flow(&head);
	out->is_direct = out->flow != FLOW_NEXT && head.raw.imm[0].is_relative;
	out->names_data = (head.attributes & ZYDIS_ATTRIB_IS_RELATIVE) && head.raw.disp.size;
	if (out->is_direct || out->names_data)
		out->target =
			address + head.length +
			(uint64_t)(out->is_direct ? head.raw.imm[0].value.s : head.raw.disp.value);
	if (code.set == INSTRUCTIONS_X86_32)
		out->target &= UINT32_MAX;
	return true;
}

/* From the Arm Architecture Reference Manual. A distance counts instructions, and has a sign. */
static const struct aarch64_branch {
	uint32_t mask, value;
	uint8_t flow, distance_shift, distance_bits;
} aarch64_branches[] = {
	{ 0xfc000000, 0x14000000, FLOW_JUMP, 0, 26 }, /* b */
	{ 0xfc000000, 0x94000000, FLOW_CALL, 0, 26 }, /* bl */
	{ 0xff000000, 0x54000000, FLOW_CONDITIONAL, 5, 19 }, /* b.cond */
	{ 0x7e000000, 0x34000000, FLOW_CONDITIONAL, 5, 19 }, /* cbz, cbnz */
	{ 0x7e000000, 0x36000000, FLOW_CONDITIONAL, 5, 14 }, /* tbz, tbnz */
	{ 0xfeff0000, 0xd61f0000, FLOW_JUMP }, /* br, also with pointer authentication */
	{ 0xfeff0000, 0xd63f0000, FLOW_CALL }, /* blr */
	{ 0xffff0000, 0xd65f0000, FLOW_RETURN },
	{ 0xffff0000, 0xd69f0000, FLOW_INTERRUPT_RETURN },
	{ 0xffe0001f, 0xd4000001, FLOW_SYSCALL },
};

static bool aarch64_describe(struct code code, uint64_t address, struct instruction *out)
{
	if (code.size < AARCH64_LENGTH)
		return false;
	uint32_t word = load_u32(code.bytes);

	out->length = AARCH64_LENGTH;
	for (size_t i = 0; i < COUNT_OF(aarch64_branches); i++) {
		const struct aarch64_branch *branch = &aarch64_branches[i];
		uint64_t range = UINT64_C(1) << branch->distance_bits;
		uint64_t distance = word >> branch->distance_shift & (range - 1);

		if ((word & branch->mask) != branch->value)
			continue;
		out->flow = branch->flow;
		out->is_direct = branch->distance_bits;
		if (out->is_direct)
			out->target =
				address + ((distance ^ range / 2) - range / 2) * AARCH64_LENGTH;
	}
	return true;
}

bool instruction_decode(struct code code, uint64_t address, struct instruction *out)
{
	*out = (struct instruction){ .length = 1 };
	if (code.set == INSTRUCTIONS_AARCH64)
		return aarch64_describe(code, address, out);
	return code.set != INSTRUCTIONS_UNKNOWN && x86_describe(code, address, out);
}

size_t function_size(struct code code)
{
	struct instruction each;
	size_t reached = 0;

	for (size_t at = 0;
	     at < UNSIZED_LIMIT && instruction_decode(code_after(code, at), at, &each);) {
		at += each.length;
		if (each.is_direct && each.flow != FLOW_CALL &&
		    each.target - at < (each.flow == FLOW_JUMP ? NEAR_JUMP_LIMIT : UNSIZED_LIMIT))
			reached = MAX_OF(reached, each.target);
		if ((each.flow == FLOW_JUMP || each.flow == FLOW_RETURN) && reached < at)
			return at;
	}
	return 0;
}
