/* x86 instructions as Zydis decodes them. Private to this folder. */
#pragma once

#include <Zydis/Zydis.h>

#include "binary/disasm/instruction.h"

/* `operands` is NULL, or has room for ZYDIS_MAX_OPERAND_COUNT. */
bool x86_decode(struct code code, ZydisDecodedInstruction *head, ZydisDecodedOperand *operands);
enum flow x86_flow(const ZydisDecodedInstruction *head);
