/*
 * Follows x86-64 code from a place to its function's return, and tracks on the way what becomes of
 * the registers. Any path will do, since all must leave the stack as the caller had it. This serves
 * lld's PLT, the start-up code in every library, and hand-written assembly such as GMP's.
 */
#include "base/hash.h"
#include "binary/cfi_infer.h"
#include "binary/instruction_x86.h"

#define INSTRUCTION_LIMIT 2048
#define BRANCH_LIMIT 32
#define STORE_LIMIT 12
#define FUNCTION_SIZE_LIMIT (16 * KIB)

/* DWARF numbers. */
#define REGISTER_COUNT 16
#define RBP 6
#define RSP 7
#define RETURN_ADDRESS 16
#define CALLEE_SAVED 0xf0c8 /* rbx, rbp, rsp, r12 to r15 */

/* In terms of the start of the walk: register `base` + `offset`, or the word that was there. */
struct value {
	enum {
		VALUE_UNKNOWN,
		VALUE_SUM,
		VALUE_LOADED
	} kind;
	uint8_t base;
	int64_t offset;
};

struct path {
	uint64_t pc;
	struct value registers[REGISTER_COUNT];
	struct value call_stack; /* rsp at the first call */
	struct value pushed; /* where the last push went */
	bool after_call;
	size_t store_count;
	struct store {
		struct value address, value;
	} stores[STORE_LIMIT];
};

struct decoded {
	ZydisDecodedInstruction head;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

enum progress {
	PATH_GOES_ON,
	PATH_FORKS,
	PATH_RETURNS,
	PATH_LOST
};

/* The general register that `name` is or is part of, or NULL. */
static struct value *register_of(struct path *path, ZydisRegister name)
{
	static const uint8_t numbers[] = { 0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15 };
	size_t index = (size_t)ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name) -
		       ZYDIS_REGISTER_RAX;

	return index < COUNT_OF(numbers) ? &path->registers[numbers[index]] : NULL;
}

static struct value value_plus(const struct value *value, int64_t amount)
{
	if (!value || value->kind != VALUE_SUM)
		return (struct value){ VALUE_UNKNOWN };
	return (struct value){ VALUE_SUM, value->base, value->offset + amount };
}

static struct value address_of(struct path *path, const ZydisDecodedOperand *operand)
{
	return value_plus(operand->mem.index ? NULL : register_of(path, operand->mem.base),
			  operand->mem.disp.value);
}

static struct store *store_find(struct path *path, struct value address)
{
	for (struct store *store = path->stores; store < path->stores + path->store_count; store++)
		if (store->address.base == address.base && store->address.offset == address.offset)
			return store;
	return NULL;
}

static struct value memory_read(struct path *path, struct value address)
{
	const struct store *store = store_find(path, address);

	if (address.kind != VALUE_SUM)
		return address;
	return store ? store->value : (struct value){ VALUE_LOADED, address.base, address.offset };
}

/* Only the saving of a register matters: no other store hits a word that the return depends on. */
static void memory_write(struct path *path, struct value address, struct value value)
{
	struct store *store = store_find(path, address);
	bool is_save = value.kind == VALUE_SUM && !value.offset && CALLEE_SAVED >> value.base & 1;

	if (!store && is_save && path->store_count < STORE_LIMIT)
		store = &path->stores[path->store_count];
	if (!store || address.kind != VALUE_SUM)
		return;
	*store = (struct store){ address, value };
	path->store_count += store == &path->stores[path->store_count];
}

static struct value operand_read(struct path *path, const ZydisDecodedOperand *operand)
{
	if (operand->size != 64)
		return (struct value){ VALUE_UNKNOWN };
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
		return memory_read(path, address_of(path, operand));
	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && register_of(path, operand->reg.value))
		return *register_of(path, operand->reg.value);
	return (struct value){ VALUE_UNKNOWN };
}

static void operand_write(struct path *path, const ZydisDecodedOperand *operand, struct value value)
{
	if (operand->size != 64)
		value.kind = VALUE_UNKNOWN;
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
		memory_write(path, address_of(path, operand), value);
	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && register_of(path, operand->reg.value))
		*register_of(path, operand->reg.value) = value;
}

static struct value path_pop(struct path *path)
{
	struct value top = value_plus(&path->registers[RSP], 0);

	path->registers[RSP] = value_plus(&top, 8);
	return memory_read(path, top);
}

static void data_run(struct path *path, const struct decoded *instruction)
{
	const ZydisDecodedOperand *target = &instruction->operands[0], *source = target + 1;
	ZydisMnemonic mnemonic = instruction->head.mnemonic;
	struct value value;

	if (mnemonic == ZYDIS_MNEMONIC_PUSH) {
		value = operand_read(path, target);
		path->registers[RSP] = value_plus(&path->registers[RSP], -8);
		memory_write(path, path->registers[RSP], value);
		path->pushed = path->registers[RSP];
	} else if (mnemonic == ZYDIS_MNEMONIC_POP) {
		operand_write(path, target, path_pop(path));
	} else if (mnemonic == ZYDIS_MNEMONIC_LEAVE) {
		path->registers[RSP] = path->registers[RBP];
		path->registers[RBP] = path_pop(path);
	} else if (mnemonic == ZYDIS_MNEMONIC_MOV) {
		operand_write(path, target, operand_read(path, source));
	} else if (mnemonic == ZYDIS_MNEMONIC_LEA) {
		operand_write(path, target, address_of(path, source));
	} else if ((mnemonic == ZYDIS_MNEMONIC_ADD || mnemonic == ZYDIS_MNEMONIC_SUB) &&
		   source->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
		int64_t amount = source->imm.value.s;

		value = operand_read(path, target);
		operand_write(
			path, target,
			value_plus(&value, mnemonic == ZYDIS_MNEMONIC_ADD ? amount : -amount));
	} else {
		for (size_t i = 0; i < instruction->head.operand_count; i++)
			if (target[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
				operand_write(path, &target[i], (struct value){ VALUE_UNKNOWN });
	}
}

static void call_run(struct path *path)
{
	if (path->call_stack.kind == VALUE_UNKNOWN)
		path->call_stack = path->registers[RSP];
	for (size_t i = 0; i < REGISTER_COUNT; i++)
		if (!(CALLEE_SAVED >> i & 1))
			path->registers[i].kind = VALUE_UNKNOWN;
	path->after_call = true;
}

/* A jump through the GOT is a tail call. Any other indirect jump may stay in the function. */
static enum progress jump_run(const struct section *code, struct path *path,
			      const struct decoded *instruction)
{
	const ZydisDecodedOperand *target = &instruction->operands[0];
	struct cursor before = section_cursor(code, path->pc - instruction->head.length - 6);

	if (target->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
		path->pc += target->imm.value.u;
		return PATH_GOES_ON;
	}
	if (target->type != ZYDIS_OPERAND_TYPE_MEMORY || target->mem.base != ZYDIS_REGISTER_RIP)
		return PATH_LOST;
	/* After "push N(%rip)", a PLT is calling the dynamic linker, which drops two words. */
	if (cursor_u16(&before) == 0x35ff)
		path->registers[RSP] = value_plus(&path->registers[RSP], 16);
	return PATH_RETURNS;
}

static enum progress instruction_run(const struct section *code, struct path *path,
				     const struct decoded *instruction)
{
	ZydisMnemonic mnemonic = instruction->head.mnemonic;
	bool after_call = path->after_call;

	path->after_call = false;
	path->pc += instruction->head.length;
	switch (instruction->head.meta.category) {
	case ZYDIS_CATEGORY_RET:
		return PATH_RETURNS;
	case ZYDIS_CATEGORY_UNCOND_BR:
		return jump_run(code, path, instruction);
	case ZYDIS_CATEGORY_COND_BR:
		data_run(path, instruction);
		return instruction->operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE ? PATH_FORKS :
										       PATH_GOES_ON;
	case ZYDIS_CATEGORY_CALL:
		call_run(path);
		return PATH_GOES_ON;
	case ZYDIS_CATEGORY_SYSCALL:
		path->after_call = true;
		return PATH_GOES_ON;
	case ZYDIS_CATEGORY_NOP:
	case ZYDIS_CATEGORY_WIDENOP:
		/* Padding shows that the call does not return. */
		return after_call ? PATH_LOST : PATH_GOES_ON;
	case ZYDIS_CATEGORY_INTERRUPT:
		return PATH_LOST;
	default:
		data_run(path, instruction);
		return mnemonic == ZYDIS_MNEMONIC_HLT || mnemonic == ZYDIS_MNEMONIC_UD2 ?
			       PATH_LOST :
			       PATH_GOES_ON;
	}
}

static bool row_make(struct path *path, struct cfi_row *row)
{
	struct value cfa = value_plus(&path->registers[RSP], 8);

	if (cfa.kind != VALUE_SUM || cfa.offset != (int32_t)cfa.offset ||
	    (cfa.base == RSP ? cfa.offset < 8 : cfa.base != RBP))
		return false;
	/* Code that drops its arguments, as V8's does, moves the return address first. */
	if (store_find(path, path->registers[RSP]) ||
	    (path->pushed.kind == VALUE_SUM && path->pushed.base == cfa.base &&
	     path->pushed.offset == cfa.offset - 8))
		return false;
	/*
	 * The stack is aligned at every call. A path that runs on from a call that never returns,
	 * into the next function, arrives here out of step by one word.
	 */
	if (path->call_stack.kind == VALUE_SUM && path->call_stack.base == cfa.base &&
	    (cfa.offset - path->call_stack.offset) % 16)
		return false;
	*row = (struct cfi_row){ .cfa = { CFI_IN_REGISTER, cfa.base,
					  .offset = (int32_t)cfa.offset },
				 .registers[RETURN_ADDRESS] = { CFI_AT_OFFSET, .offset = -8 },
				 .return_address = RETURN_ADDRESS };
	for (size_t i = 0; i < REGISTER_COUNT; i++) {
		const struct value *value = &path->registers[i];
		struct cfi_rule *rule = &row->registers[i];
		int32_t offset = (int32_t)(value->offset - cfa.offset);

		if (i == RSP || !(CALLEE_SAVED >> i & 1) ||
		    (value->kind == VALUE_SUM && value->base == i && !value->offset))
			continue;
		if (value->kind == VALUE_LOADED && value->base == cfa.base)
			*rule = (struct cfi_rule){ CFI_AT_OFFSET, .offset = offset };
		else
			rule->how = CFI_UNDEFINED;
	}
	return true;
}

static bool decode_at(const struct section *code, uint64_t pc, struct decoded *out)
{
	struct cursor in = section_cursor(code, pc);

	return x86_decode((struct code){ in.at, in.left, INSTRUCTIONS_X86_64 }, &out->head,
			  out->operands);
}

static struct path path_start(uint64_t pc)
{
	struct path path = { .pc = pc };

	for (uint8_t i = 0; i < REGISTER_COUNT; i++)
		path.registers[i] = (struct value){ VALUE_SUM, i };
	return path;
}

bool cfi_infer_x86(const struct section *code, uint64_t pc, bool after_call, struct cfi_row *row)
{
	CLEANUP(map_free) struct map seen = { 0 };
	struct path paths[BRANCH_LIMIT];
	size_t count = 1;

	paths[0] = path_start(pc);
	if (after_call)
		call_run(&paths[0]);
	while (count && seen.entries.count < INSTRUCTION_LIMIT) {
		struct path *path = &paths[count - 1];
		enum progress progress = PATH_LOST;
		struct decoded instruction;

		if (!map_insert(&seen, path->pc)->number++ &&
		    decode_at(code, path->pc, &instruction))
			progress = instruction_run(code, path, &instruction);
		if (progress == PATH_RETURNS && row_make(path, row))
			return true;
		if (progress == PATH_FORKS && count < BRANCH_LIMIT) {
			paths[count++] = *path;
			path->pc += instruction.operands[0].imm.value.u;
		} else if (progress == PATH_RETURNS || progress == PATH_LOST) {
			count--;
		}
	}
	return false;
}

static bool value_is_on_stack(struct value value)
{
	return value.kind == VALUE_SUM && value.base == RSP;
}

/*
 * Reads the function from top to bottom, since a path through a jump table cannot be followed. Code
 * after a jump or a return has the frame of the last branch that had one.
 */
bool cfi_frame_size_x86(const struct section *code, uint64_t pc, uint64_t *size)
{
	struct path path = path_start(code->address), body = path;
	struct decoded instruction;
	bool is_found = false;

	for (uint64_t at = code->address; at - code->address < code->size;
	     at += instruction.head.length) {
		const ZydisDecodedOperand *operands = instruction.operands;
		bool has_frame = value_is_on_stack(path.registers[RBP]);

		/* alloca() or an alignment, wherever it lies, may have come first. */
		if (code->size > FUNCTION_SIZE_LIMIT || !value_is_on_stack(path.registers[RSP]) ||
		    !decode_at(code, at, &instruction))
			return false;
		ZydisInstructionCategory category = instruction.head.meta.category;
		bool leaves =
			category == ZYDIS_CATEGORY_RET || category == ZYDIS_CATEGORY_UNCOND_BR;

		if (pc - at < instruction.head.length) {
			*size = (uint64_t)(path.registers[RBP].offset - path.registers[RSP].offset);
			is_found = has_frame;
		}
		if (has_frame && (leaves || category == ZYDIS_CATEGORY_COND_BR))
			body = path;
		if (leaves)
			path = body;
		else if (category == ZYDIS_CATEGORY_CALL)
			call_run(&path);
		/* A loop that touches each page of a large frame ends when the two are equal. */
		else if (instruction.head.mnemonic == ZYDIS_MNEMONIC_CMP &&
			 operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
			 operands[0].reg.value == ZYDIS_REGISTER_RSP)
			path.registers[RSP] = operand_read(&path, &operands[1]);
		else
			data_run(&path, &instruction);
	}
	return is_found;
}
