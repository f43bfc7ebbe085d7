/* The fields of `script` for the samples of an instruction trace, and the trace's errors. */
#pragma once

#include "binary/disasm/instruction.h"
#include "format/auxtrace.h"
#include "view/script/script_hardware.h"

/* The fields before the sample's addresses: flags, synth and callindent. */
void trace_add_kind(const struct hardware_line *line);
/* A branch's target, after its source. */
void trace_add_target(const struct hardware_line *line);
/* The fields after them: insnlen, insn and disasm. The disassembler is made when it is needed. */
void trace_add_instruction(const struct hardware_line *line, struct disassembler **disassembler);

/* The line for an AUXTRACE_ERROR record. */
void trace_error_format(const struct record *record, struct buffer *out);
