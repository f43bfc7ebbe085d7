/* A module's machine code, and the instructions in it. */
#pragma once

#include "binary/module.h"

enum instruction_set {
	INSTRUCTIONS_UNKNOWN,
	INSTRUCTIONS_X86_64,
	INSTRUCTIONS_X86_32,
	INSTRUCTIONS_AARCH64,
};

enum instruction_set instruction_set_of(unsigned elf_machine);

/* Borrowed bytes of code. Make one yourself for bytes that are not a module's. */
struct code {
	const uint8_t *bytes;
	size_t size;
	enum instruction_set set;
	uint64_t address; /* where the linker or the JIT put them */
};

static inline struct code code_after(struct code code, size_t count)
{
	count = MIN_OF(count, code.size);
	return (struct code){ count ? code.bytes + count : code.bytes, code.size - count, code.set,
			      code.address + count };
}

/*
 * The bytes from `offset` to the end of their segment, where they are mapped; the size is 0 if they
 * are not at hand. They last as long as the set. Serves binaries, the vDSO, vmlinux, kernel modules
 * and jitdumps. Thread-safe, and but for a jitdump takes no lock after the module's first use.
 */
struct code module_code(struct module *module, uint64_t offset);
/* Why module_code() gave nothing, with the remedy. */
MUST_USE struct error *module_code_error(struct module *module);
/*
 * Without a build-id, a recording's own names keep its binary from being asked for more. This
 * lifts that, if the binary has `symbol` in the same place. Call it after module_code().
 */
MUST_USE struct error *module_confirm(struct module *module, const struct symbol *symbol);
/* When the binary was last changed. Zero if there is none. A language's has the recording's. */
struct timespec module_time(struct module *module);

/* The symbol that holds an address in the code, or NULL. Also gives the address as an offset. */
const struct symbol *module_symbol_at(struct module *module, uint64_t address, uint64_t *offset);
/* For a slot of the GOT: the name, not demangled, of what it points to. Otherwise NULL. */
const char *module_slot_name(struct module *module, uint64_t address);

/* Where control goes after an instruction. */
enum flow {
	FLOW_NEXT, /* it is no branch */
	FLOW_JUMP,
	FLOW_CONDITIONAL, /* also loop and jrcxz */
	FLOW_CALL,
	FLOW_RETURN,
	FLOW_SYSCALL, /* also sysenter and svc */
	FLOW_SYSRET, /* also sysexit */
	FLOW_INTERRUPT, /* int, int1, int3 and into */
	FLOW_INTERRUPT_RETURN,
	FLOW_VM_ENTRY,
};

struct instruction {
	uint8_t length;
	uint8_t flow; /* enum flow */
	bool is_direct; /* it branches to `target` */
	bool names_data; /* `target` is an operand's address, relative to the instruction's */
	uint64_t target;
};

/*
 * Decodes the first instruction, as if it lay at `address`. False if it is invalid or cut short;
 * `length` is then how much to skip. Thread-safe, and needs no disassembler.
 */
bool instruction_decode(struct code code, uint64_t address, struct instruction *out);

/* The size of the function at the start of `code`, by its branches. 0 if that is not plain. */
size_t function_size(struct code code);

/* Turns instructions into text. For one thread at a time. */
struct disassembler *disassembler_new(bool intel_syntax);
void disassembler_free(struct disassembler *disassembler);
/* Fails if the set is unknown, or its library is missing. That is loaded here, on first use. */
MUST_USE struct error *disassembler_prepare(struct disassembler *disassembler,
					    enum instruction_set set);
/* Adds the first instruction, as "mov    %rsp,%rbp", or "(bad)" if it cannot. */
void disassembler_format(struct disassembler *disassembler, struct code code, uint64_t address,
			 struct buffer *out);
