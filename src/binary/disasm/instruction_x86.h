/* x86 instructions as Zydis decodes them. */
#pragma once

#include <Zydis/Zydis.h>

#include "binary/disasm/instruction.h"

/* `operands` is NULL, or has room for ZYDIS_MAX_OPERAND_COUNT. */
bool x86_decode(struct code code, ZydisDecodedInstruction *head, ZydisDecodedOperand *operands);
enum flow x86_flow(const ZydisDecodedInstruction *head);

#define X86_NO_REGISTER 0xff

/* The DWARF number on x86-64 of the general register that `name` is or is part of. */
static inline uint8_t x86_register_number(ZydisRegister name)
{
	static const uint8_t numbers[] = { 0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15 };
	size_t index = (size_t)ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name) -
		       ZYDIS_REGISTER_RAX;

	return index < COUNT_OF(numbers) ? numbers[index] : X86_NO_REGISTER;
}
