/*
 * Follows x86 code from a place to its function's return, and tracks on the way what becomes of
 * the registers. Any path will do, since all must leave the stack as the caller had it. This serves
 * lld's PLT, the start-up code in every library, and hand-written assembly such as GMP's.
 * A function that never returns is followed from its start instead.
 */
#include "base/containers/hash.h"
#include "binary/cfi/cfi_infer.h"
#include "binary/disasm/instruction_x86.h"

#define INSTRUCTION_LIMIT 2048
#define BRANCH_LIMIT 32
#define STORE_LIMIT 20
#define FUNCTION_SIZE_LIMIT (16 * KIB)

/* How far back the start of a function is sought, and how soon a sweep falls into step. */
#define SWEEP_SIZE_LEAST 128
#define SWEEP_SIZE_MOST (8 * KIB)
#define SWEEP_MARGIN 32
/* In a larger segment, a search for the calls of one function would take too long. */
#define CALLS_SOUGHT_LIMIT (4 * MIB)
#define STACK_ALIGNMENT 16

/* The DWARF numbers of x86-64, which paths through 32-bit code use too. */
#define REGISTER_COUNT 16
#define RCX 2
#define RBP 6
#define RSP 7
#define CALLEE_SAVED 0xf0c8 /* rbx, rbp, rsp, r12 to r15 */
#define CALLEE_SAVED_32 0xf8 /* ebx, esi, edi, ebp, esp */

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
	int64_t word; /* its size */
	uint64_t pc;
	struct value registers[REGISTER_COUNT];
	struct value call_stack; /* rsp at the first call that must be aligned */
	struct value pushed; /* where the last push went */
	bool after_call;
	bool is_from_entry; /* see entry_run() */
	bool may_have_left; /* its function, past a call that may not return */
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

static bool register_is_preserved(const struct path *path, size_t number)
{
	return (path->word == 8 ? CALLEE_SAVED : CALLEE_SAVED_32) >> number & 1;
}

/* Whether it is what a function must give back to its caller. */
static bool value_is_preserved(const struct path *path, const struct value *value)
{
	return value && value->kind == VALUE_SUM && !value->offset &&
	       register_is_preserved(path, value->base);
}

static bool value_is_on_stack(struct value value)
{
	return value.kind == VALUE_SUM && value.base == RSP;
}

/* The general register that `name` is or is part of, or NULL. */
static struct value *register_of(struct path *path, ZydisRegister name)
{
	uint8_t number = x86_register_number(name);

	return number == X86_NO_REGISTER ? NULL : &path->registers[number];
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

/*
 * Only the saving of a register matters: no other store hits a word that the return depends on.
 * After a tail call, that may be a register which the path has restored.
 */
static void memory_write(struct path *path, struct value address, struct value value, bool is_push)
{
	struct store *store = store_find(path, address);
	bool is_save = value_is_preserved(path, &value) || (is_push && value.kind == VALUE_LOADED);

	if (!store && is_save && path->store_count < STORE_LIMIT)
		store = &path->stores[path->store_count];
	if (!store || address.kind != VALUE_SUM)
		return;
	*store = (struct store){ address, value };
	path->store_count += store == &path->stores[path->store_count];
}

static struct value operand_read(struct path *path, const ZydisDecodedOperand *operand)
{
	if (operand->size != 8 * path->word)
		return (struct value){ VALUE_UNKNOWN };
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
		return memory_read(path, address_of(path, operand));
	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && register_of(path, operand->reg.value))
		return *register_of(path, operand->reg.value);
	return (struct value){ VALUE_UNKNOWN };
}

static void operand_write(struct path *path, const ZydisDecodedOperand *operand, struct value value)
{
	if (operand->size != 8 * path->word)
		value.kind = VALUE_UNKNOWN;
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
		memory_write(path, address_of(path, operand), value, false);
	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && register_of(path, operand->reg.value))
		*register_of(path, operand->reg.value) = value;
}

static struct value path_pop(struct path *path)
{
	struct value top = value_plus(&path->registers[RSP], 0);

	path->registers[RSP] = value_plus(&top, path->word);
	return memory_read(path, top);
}

static void data_run(struct path *path, const struct decoded *instruction)
{
	const ZydisDecodedOperand *target = &instruction->operands[0], *source = target + 1;
	ZydisMnemonic mnemonic = instruction->head.mnemonic;
	struct value value;

	if (mnemonic == ZYDIS_MNEMONIC_PUSH) {
		value = operand_read(path, target);
		path->registers[RSP] = value_plus(&path->registers[RSP], -path->word);
		memory_write(path, path->registers[RSP], value, true);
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

/* gcc does not align the stack for a function that it knows not to need that. */
static void call_run(const struct section *code, struct path *path)
{
	if (path->call_stack.kind == VALUE_UNKNOWN &&
	    !cfi_call_returns_x86(code, path->pc, path->word == 8))
		path->call_stack = path->registers[RSP];
	for (size_t i = 0; i < REGISTER_COUNT; i++)
		if (!register_is_preserved(path, i))
			path->registers[i].kind = VALUE_UNKNOWN;
	path->after_call = true;
}

static bool decode_at(const struct section *code, const struct path *path, uint64_t pc,
		      ZydisDecodedInstruction *head, ZydisDecodedOperand *operands)
{
	struct cursor in = section_cursor(code, pc);

	return x86_decode(
		(struct code){ in.at, in.left,
			       path->word == 8 ? INSTRUCTIONS_X86_64 : INSTRUCTIONS_X86_32 },
		head, operands);
}

/*
 * 32-bit code learns its own address by a call, for which it does not align the stack. Runs the one
 * that ends at the path's pc, if it is such a call.
 */
static bool address_call_run(const struct section *code, struct path *path)
{
	struct cursor call = section_cursor(code, path->pc - 5);

	if (path->word == 8 || cursor_u8(&call) != 0xe8)
		return false;
	uint32_t distance = cursor_u32(&call);
	struct cursor callee = section_cursor(code, (uint32_t)(path->pc + distance));
	uint32_t bytes = cursor_u32(&callee);

	if (!distance)
		path->registers[RSP] = value_plus(&path->registers[RSP], -path->word);
	else if ((bytes & 0xffffc7ff) == 0xc324048b) /* mov (%esp),REGISTER; ret */
		register_of(path, ZYDIS_REGISTER_EAX + (bytes >> 11 & 7))->kind = VALUE_UNKNOWN;
	else
		return false;
	return true;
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
	if (target->type != ZYDIS_OPERAND_TYPE_MEMORY || target->mem.index ||
	    (path->word == 8 ? target->mem.base != ZYDIS_REGISTER_RIP :
			       target->mem.base && target->mem.base != ZYDIS_REGISTER_EBX))
		return PATH_LOST;
	/* After "push N(%rip)", a PLT is calling the dynamic linker, which drops two words. */
	uint16_t push = cursor_u16(&before);

	if (push == 0x35ff || (push == 0xb3ff && path->word == 4))
		path->registers[RSP] = value_plus(&path->registers[RSP], 2 * path->word);
	return PATH_RETURNS;
}

/* In 32-bit code, the assembler also pads with moves of esi or edi to itself. */
static bool is_padding(const ZydisDecodedInstruction *head)
{
	uint8_t target = head->raw.modrm.reg, source = head->raw.modrm.rm;

	if (head->mnemonic == ZYDIS_MNEMONIC_NOP)
		return true;
	if (head->stack_width == 64 || target < 6)
		return false;
	if (head->mnemonic == ZYDIS_MNEMONIC_MOV)
		return head->raw.modrm.mod == 3 && source == target;
	return head->mnemonic == ZYDIS_MNEMONIC_LEA && !head->raw.disp.value &&
	       (source == target ||
		(source == 4 && head->raw.sib.base == target && head->raw.sib.index == 4));
}

static enum progress instruction_run(const struct section *code, struct path *path,
				     const struct decoded *instruction)
{
	ZydisMnemonic mnemonic = instruction->head.mnemonic;
	bool after_call = path->after_call;

	path->after_call = false;
	path->pc += instruction->head.length;
	/* Padding shows that the call does not return. */
	if (is_padding(&instruction->head))
		return after_call ? PATH_LOST : PATH_GOES_ON;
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
		if (!address_call_run(code, path))
			call_run(code, path);
		return PATH_GOES_ON;
	case ZYDIS_CATEGORY_SYSCALL:
		path->after_call = true;
		return PATH_GOES_ON;
	case ZYDIS_CATEGORY_INTERRUPT:
		path->after_call = instruction->head.raw.imm[0].value.u == 0x80;
		return path->after_call ? PATH_GOES_ON : PATH_LOST;
	default:
		data_run(path, instruction);
		return mnemonic == ZYDIS_MNEMONIC_HLT || mnemonic == ZYDIS_MNEMONIC_UD2 ?
			       PATH_LOST :
			       PATH_GOES_ON;
	}
}

/* The column of a row for one of a path's registers. Past the general ones comes the pc's. */
static uint8_t column_of(const struct path *path, size_t number)
{
	static const uint8_t narrow[] = { 0, 2, 1, 3, 6, 7, 5, 4 };

	if (path->word == 8)
		return (uint8_t)number;
	return number < COUNT_OF(narrow) ? narrow[number] : COUNT_OF(narrow);
}

static void row_start(const struct path *path, size_t base, int64_t offset, struct cfi_row *row)
{
	*row = (struct cfi_row){ .cfa = { CFI_IN_REGISTER, column_of(path, base),
					  .offset = (int32_t)offset },
				 .return_address = column_of(path, REGISTER_COUNT) };
	row->registers[row->return_address] =
		(struct cfi_rule){ CFI_AT_OFFSET, .offset = (int32_t)-path->word };
}

static bool register_has_changed(const struct path *path, size_t number)
{
	const struct value *value = &path->registers[number];

	return number != RSP && register_is_preserved(path, number) &&
	       !(value_is_preserved(path, value) && value->base == number);
}

/* For a path that has come to a return. */
static bool row_make(struct path *path, struct cfi_row *row)
{
	struct value cfa = value_plus(&path->registers[RSP], path->word);

	if (cfa.kind != VALUE_SUM || cfa.offset != (int32_t)cfa.offset ||
	    (cfa.base == RSP ? cfa.offset < path->word : cfa.base != RBP))
		return false;
	/* Code that drops its arguments, as V8's does, moves the return address first. */
	if (store_find(path, path->registers[RSP]) ||
	    (path->pushed.kind == VALUE_SUM && path->pushed.base == cfa.base &&
	     path->pushed.offset == cfa.offset - path->word))
		return false;
	/*
	 * The stack is aligned at every call. A path that runs on from a call that never returns,
	 * into the next function, arrives here out of step by one word.
	 */
	if (path->call_stack.kind == VALUE_SUM && path->call_stack.base == cfa.base &&
	    (cfa.offset - path->call_stack.offset) % STACK_ALIGNMENT)
		return false;
	row_start(path, cfa.base, cfa.offset, row);
	for (size_t i = 0; i < REGISTER_COUNT; i++) {
		const struct value *value = &path->registers[i];
		struct cfi_rule *rule = &row->registers[column_of(path, i)];
		int32_t offset = (int32_t)(value->offset - cfa.offset);

		if (!register_has_changed(path, i))
			continue;
		if (value->kind == VALUE_LOADED && value->base == cfa.base)
			*rule = (struct cfi_rule){ CFI_AT_OFFSET, .offset = offset };
		else
			rule->how = CFI_UNDEFINED;
	}
	return true;
}

static struct path path_start(const struct arch *arch, uint64_t pc)
{
	struct path path = { arch->word_size, pc };

	for (uint8_t i = 0; i < REGISTER_COUNT; i++)
		path.registers[i] = (struct value){ VALUE_SUM, i };
	return path;
}

/* Follows all paths from one place, and each instruction once. */
struct search {
	const struct section *code;
	enum progress (*run)(const struct section *, struct path *, const struct decoded *);
	size_t budget; /* of instructions */
	struct map seen;
	size_t count;
	struct path paths[BRANCH_LIMIT];
} DESIGNATED;

static void search_start(struct search *search, const struct path *path)
{
	map_free(&search->seen);
	search->paths[0] = *path;
	search->count = 1;
}

/* The path whose turn it is, or NULL at the end. */
static struct path *search_path(struct search *search)
{
	return search->count && search->budget ? &search->paths[search->count - 1] : NULL;
}

/* Takes that one instruction further. True if it has returned: it lasts until the next step. */
static bool search_step(struct search *search)
{
	struct path *path = search_path(search);
	enum progress progress = PATH_LOST;
	struct decoded instruction;
	uint64_t pc = path->pc;

	if (!map_insert(&search->seen, pc)->number++ &&
	    decode_at(search->code, path, pc, &instruction.head, instruction.operands)) {
		progress = search->run(search->code, path, &instruction);
		search->budget--;
		/* A false path, from a call that never returns, must not keep others from here. */
		if (progress == PATH_RETURNS)
			map_insert(&search->seen, pc)->number = 0;
	}
	if (progress == PATH_FORKS && search->count < BRANCH_LIMIT) {
		search->paths[search->count++] = *path;
		path->pc += instruction.operands[0].imm.value.u;
	} else if (progress == PATH_RETURNS || progress == PATH_LOST) {
		search->count--;
	}
	return progress == PATH_RETURNS;
}

bool cfi_infer_x86(const struct section *code, const struct arch *arch, uint64_t pc,
		   bool after_call, struct cfi_row *row)
{
	struct search search = { .code = code,
				 .run = instruction_run,
				 .budget = INSTRUCTION_LIMIT };
	struct path start = path_start(arch, pc), *path;

	if (after_call && !address_call_run(code, &start))
		call_run(code, &start);
	search_start(&search, &start);
	while ((path = search_path(&search)) && !(search_step(&search) && row_make(path, row)))
		continue;
	map_free(&search.seen);
	return path;
}

/* Whether rbp points to where the path has saved it. */
static bool path_has_record(struct path *path)
{
	const struct store *store = store_find(path, path->registers[RBP]);

	return value_is_on_stack(path->registers[RBP]) && store && store->value.base == RBP &&
	       value_is_preserved(path, &store->value);
}

/* A function knows nothing of the values that it preserves, and opens its frame in few ways. */
static bool suits_entry(struct path *path, const struct decoded *instruction)
{
	const ZydisDecodedOperand *operands = instruction->operands;
	const struct value *sp = &path->registers[RSP];

	if (is_padding(&instruction->head))
		return true;
	for (size_t i = 0; i < instruction->head.operand_count_visible; i++) {
		const struct value *base = operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY ?
						   register_of(path, operands[i].mem.base) :
						   NULL;

		if (base && operands[i].mem.type == ZYDIS_MEMOP_TYPE_MEM &&
		    value_is_preserved(path, base) && base->base != RSP)
			return false;
	}
	if (instruction->head.mnemonic != ZYDIS_MNEMONIC_PUSH || !value_is_on_stack(*sp) ||
	    sp->offset)
		return true;
	struct value pushed = operand_read(path, operands);

	/* Compilers push rax or rcx to align the stack. */
	return value_is_preserved(path, &pushed) ||
	       (operands->type == ZYDIS_OPERAND_TYPE_REGISTER &&
		(register_of(path, operands->reg.value) == path->registers ||
		 register_of(path, operands->reg.value) == path->registers + RCX));
}

/*
 * For a path from a place that may be the start of a function. It is shown to be one by a frame
 * record, or by a call: the stack is aligned at each, which it is not at the start.
 */
static enum progress entry_run(const struct section *code, struct path *path,
			       const struct decoded *instruction)
{
	ZydisInstructionCategory category = instruction->head.meta.category;
	const struct value *sp = &path->registers[RSP];
	bool had_record = path_has_record(path);

	if (!suits_entry(path, instruction))
		return PATH_LOST;
	/* Padding after a call aligns either a loop or the next function. */
	if (path->after_call && is_padding(&instruction->head)) {
		path->is_from_entry = path->after_call = false;
		path->may_have_left = true;
	}
	enum progress progress = instruction_run(code, path, instruction);

	if (value_is_on_stack(*sp) && sp->offset > 0)
		return PATH_LOST;
	if (!had_record && path_has_record(path)) {
		path->is_from_entry = path->registers[RBP].offset == -path->word;
	} else if (category == ZYDIS_CATEGORY_CALL && path->after_call &&
		   !(had_record && path->is_from_entry)) {
		path->is_from_entry =
			value_is_on_stack(*sp) && !((sp->offset - path->word) % STACK_ALIGNMENT);
		return path->is_from_entry ? progress : PATH_LOST;
	}
	return progress;
}

/* For a path that has come from the start of its function. */
static bool row_make_from_entry(struct path *path, struct cfi_row *row)
{
	size_t base = path_has_record(path) ? RBP : RSP;
	int64_t offset = path->word - path->registers[base].offset;

	if (!value_is_on_stack(path->registers[base]) || offset != (int32_t)offset)
		return false;
	row_start(path, base, offset, row);
	for (size_t i = 0; i < REGISTER_COUNT; i++)
		if (register_has_changed(path, i))
			row->registers[column_of(path, i)].how = CFI_UNDEFINED;
	/* The first store is the save: a later one passes the register on as an argument. */
	for (struct store *store = path->stores + path->store_count; store-- > path->stores;)
		if (value_is_on_stack(store->address) && value_is_preserved(path, &store->value) &&
		    register_has_changed(path, store->value.base))
			row->registers[column_of(path, store->value.base)] = (struct cfi_rule){
				CFI_AT_OFFSET,
				.offset = (int32_t)(store->address.offset - path->word)
			};
	return true;
}

/* Whether any direct call has that target. */
static bool is_called(const struct section *code, uint64_t address)
{
	const uint8_t *end = code->bytes + code->size - MIN_OF(code->size, 4);

	for (const uint8_t *at = code->bytes;
	     code->size <= CALLS_SOUGHT_LIMIT && (at = memchr(at, 0xe8, (size_t)(end - at))); at++)
		if (load_u32(at + 1) ==
		    (uint32_t)(address - code->address - (uint64_t)(at + 5 - code->bytes)))
			return true;
	return false;
}

/* Whether a function starts at `entry`, and leads to `pc`. */
static bool entry_try(struct search *search, const struct path *entry, uint64_t pc,
		      struct cfi_row *row)
{
	struct path *path;

	search_start(search, entry);
	while ((path = search_path(search)) && path->pc != pc)
		search_step(search);
	if (!path || !row_make_from_entry(path, row))
		return false;
	const struct path there = *path;

	/* The proof may still be to come. In a function that calls nothing, it lies elsewhere. */
	search_start(search, &there);
	while ((path = search_path(search)) && !path->is_from_entry)
		search_step(search);
	if (path || there.may_have_left || !search->budget)
		return path;
	search->budget -= MIN_OF(search->budget, INSTRUCTION_LIMIT / 16);
	return is_called(search->code, entry->pc);
}

/* Sweeps from `from` to `to`, for the places that the code before them does not run on into. */
static size_t entries_find(const struct section *code, const struct path *path, uint64_t from,
			   uint64_t to, uint16_t *distances)
{
	bool is_first = from - code->address < SWEEP_MARGIN, may_start = is_first,
	     after_call = false;
	ZydisDecodedInstruction head;
	size_t count = 0;

	for (uint64_t at = is_first ? code->address : from - SWEEP_MARGIN; at <= to;
	     at += head.length) {
		/* Zeros fill the space between sections. */
		if (!decode_at(code, path, at, &head, NULL) ||
		    (may_start && !code->bytes[at - code->address]))
			head = (ZydisDecodedInstruction){ .mnemonic = ZYDIS_MNEMONIC_INT3,
							  .length = 1 };
		enum flow flow = x86_flow(&head);
		bool is_filler = is_padding(&head) || head.mnemonic == ZYDIS_MNEMONIC_INT3;

		if (!is_filler && at >= from &&
		    (may_start || (after_call && head.mnemonic == ZYDIS_MNEMONIC_PUSH)))
			distances[count++] = (uint16_t)(at - from);
		may_start = flow == FLOW_JUMP || flow == FLOW_RETURN ||
			    head.mnemonic == ZYDIS_MNEMONIC_HLT ||
			    head.mnemonic == ZYDIS_MNEMONIC_UD2 ||
			    (is_filler && (may_start || after_call));
		after_call = flow == FLOW_CALL;
	}
	return count;
}

bool cfi_infer_from_entry_x86(const struct section *code, const struct arch *arch, uint64_t pc,
			      struct cfi_row *row)
{
	struct search search = { .code = code, .run = entry_run, .budget = INSTRUCTION_LIMIT };
	struct path path = path_start(arch, pc);
	uint16_t distances[SWEEP_SIZE_MOST + 1];
	uint64_t to = pc, before = pc - code->address;
	bool is_found = false;

	/* The nearest comes first, since a path can run on from one function into the next. */
	for (uint64_t size = SWEEP_SIZE_LEAST;
	     size <= SWEEP_SIZE_MOST && to - code->address < code->size && search.budget &&
	     !is_found;
	     size *= 2) {
		uint64_t from = pc - MIN_OF(size, before);

		for (size_t i = entries_find(code, &path, from, to, distances); i-- && !is_found;) {
			path.pc = from + distances[i];
			is_found = entry_try(&search, &path, pc, row);
		}
		to = from - 1;
	}
	map_free(&search.seen);
	return is_found;
}

/*
 * Reads the function from top to bottom, since a path through a jump table cannot be followed. Code
 * after a jump or a return has the frame of the last branch that had one.
 */
bool cfi_frame_size_x86(const struct section *code, const struct arch *arch, uint64_t pc,
			uint64_t *size)
{
	struct path path = path_start(arch, code->address), body = path;
	struct decoded instruction;
	bool is_found = false;

	for (uint64_t at = code->address; at - code->address < code->size;
	     at += instruction.head.length) {
		const ZydisDecodedOperand *operands = instruction.operands;
		bool has_frame = value_is_on_stack(path.registers[RBP]);

		/* alloca() or an alignment, wherever it lies, may have come first. */
		if (code->size > FUNCTION_SIZE_LIMIT || !value_is_on_stack(path.registers[RSP]) ||
		    !decode_at(code, &path, at, &instruction.head, instruction.operands))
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
			call_run(code, &path);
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
