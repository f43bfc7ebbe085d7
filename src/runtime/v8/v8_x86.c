/* What the instructions ahead of a place say about it. */
#include "binary/disasm/instruction_x86.h"
#include "runtime/v8/v8_private.h"

#define INSTRUCTION_LIMIT 256
#define BRANCH_LIMIT 16
#define PUSH_LIMIT 8
#define BASELINE_PROLOGUE_LIMIT 32

/* One way through the code. */
struct path {
	uint64_t pc; /* past the instruction */
	size_t count;
	uint64_t seen[INSTRUCTION_LIMIT];
	size_t branch_count;
	uint64_t branches[BRANCH_LIMIT]; /* the last that were not taken */
	ZydisDecodedInstruction head;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	enum flow flow;
	uint64_t target; /* of a direct branch, or 0 */
};

static bool path_has_seen(const struct path *path, uint64_t pc)
{
	for (size_t i = 0; i < path->count; i++)
		if (path->seen[i] == pc)
			return true;
	return false;
}

/* Takes jumps, and a conditional branch only to get out of a loop. */
static bool path_next(struct v8 *v8, struct path *path)
{
	uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];

	if (path->flow == FLOW_CONDITIONAL && path->target)
		path->branches[path->branch_count++ % BRANCH_LIMIT] = path->target;
	if (path->flow == FLOW_JUMP)
		path->pc = path->target;
	while (path->branch_count && path_has_seen(path, path->pc))
		path->pc = path->branches[--path->branch_count % BRANCH_LIMIT];
	if (path->count == INSTRUCTION_LIMIT || path_has_seen(path, path->pc) ||
	    !remote_read(v8->remote, path->pc, bytes, sizeof(bytes)) ||
	    !x86_decode((struct code){ bytes, sizeof(bytes), INSTRUCTIONS_X86_64 }, &path->head,
			path->operands))
		return false;
	path->seen[path->count++] = path->pc;
	path->pc += path->head.length;
	path->flow = x86_flow(&path->head);
	path->target = path->flow != FLOW_NEXT && path->head.raw.imm[0].is_relative ?
			       path->pc + path->head.raw.imm[0].value.u :
			       0;
	return path->flow != FLOW_INTERRUPT;
}

static struct v8_point *point_at(const struct v8_unit *unit, uint64_t pc)
{
	struct v8_point *point = unit_point(unit, pc - unit->start);

	return point && point->offset == pc - unit->start ? point : NULL;
}

struct v8_point *point_ahead(struct v8 *v8, const struct v8_unit *unit, uint64_t pc)
{
	struct v8_point *point = point_at(unit, pc);

	if (point)
		return point;
	struct path path = { pc };

	while (!point && path_next(v8, &path) && path.flow != FLOW_RETURN &&
	       path.pc - unit->start <= unit->size)
		if (path.flow == FLOW_CALL)
			point = point_at(unit, path.pc);
		else if (path.target >= unit->start + unit->exits)
			point = point_at(unit, path.target);
	return point;
}

static void path_finish_block(struct v8 *v8, struct path *path)
{
	while (path_next(v8, path) && path->flow != FLOW_JUMP && path->flow != FLOW_RETURN)
		continue;
}

uint64_t block_end(struct v8 *v8, uint64_t pc)
{
	struct path path = { pc };

	path_finish_block(v8, &path);
	return path.pc;
}

uint64_t block_target(struct v8 *v8, uint64_t pc)
{
	struct path path = { pc };

	path_finish_block(v8, &path);
	return path.flow == FLOW_JUMP ? path.target : 0;
}

/* Enough of a processor to follow a return address, which V8 pops to move arguments. */
struct machine {
	const struct stack_copy *copy;
	uint64_t registers[16]; /* in the order of their encodings; 0 if not known */
	uint64_t sp; /* 0 if not known */
	size_t push_count;
	uint64_t pushed[PUSH_LIMIT];
};

static bool operand_is(const ZydisDecodedOperand *operand, ZydisRegister name)
{
	return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->reg.value == name;
}

static uint64_t *register_of(struct machine *machine, const ZydisDecodedOperand *operand)
{
	size_t index = (size_t)operand->reg.value - ZYDIS_REGISTER_RAX;

	return operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
			       index < COUNT_OF(machine->registers) ?
		       &machine->registers[index] :
		       NULL;
}

static uint64_t machine_pop(struct machine *machine)
{
	uint64_t value = 0;

	if (machine->push_count)
		value = machine->pushed[--machine->push_count % PUSH_LIMIT];
	else
		stack_copy_read(machine->copy, machine->sp, &value);
	machine->sp += machine->sp ? 8 : 0;
	return value;
}

static void machine_run(struct machine *machine, const struct path *path)
{
	const ZydisDecodedOperand *first = &path->operands[0], *second = first + 1;
	ZydisMnemonic mnemonic = path->head.mnemonic;
	uint64_t *named = register_of(machine, first);

	if (mnemonic == ZYDIS_MNEMONIC_PUSH) {
		machine->pushed[machine->push_count++ % PUSH_LIMIT] = named ? *named : 0;
		machine->sp -= machine->sp ? 8 : 0;
	} else if (mnemonic == ZYDIS_MNEMONIC_POP) {
		*(named ?: &(uint64_t){ 0 }) = machine_pop(machine);
	} else if (!named || !(first->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)) {
		return;
	} else if (!operand_is(first, ZYDIS_REGISTER_RSP)) {
		*named = mnemonic == ZYDIS_MNEMONIC_MOV && register_of(machine, second) ?
				 *register_of(machine, second) :
				 0;
	} else {
		bool is_sum = machine->sp && !machine->push_count &&
			      mnemonic == ZYDIS_MNEMONIC_ADD &&
			      second->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;

		machine->sp = is_sum ? machine->sp + second->imm.value.u : 0;
		machine->push_count = 0;
	}
}

/* Whether the instruction shows that the frame pointer is the running code's own. */
static bool path_has_frame(const struct path *path)
{
	const ZydisDecodedOperand *first = &path->operands[0];

	return path->flow == FLOW_CALL || path->head.mnemonic == ZYDIS_MNEMONIC_LEAVE ||
	       (operand_is(first, ZYDIS_REGISTER_RBP) &&
		first->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE);
}

static bool path_opens_frame(const struct path *path)
{
	return path->head.mnemonic == ZYDIS_MNEMONIC_MOV &&
	       operand_is(&path->operands[0], ZYDIS_REGISTER_RBP) &&
	       operand_is(&path->operands[1], ZYDIS_REGISTER_RSP);
}

/* Whether the bytes before it can be a call. */
static bool follows_call(struct v8 *v8, uint64_t address)
{
	uint8_t bytes[7];

	if (!remote_read(v8->remote, address - sizeof(bytes), bytes, sizeof(bytes)))
		return false;
	for (size_t i = 0; i + 1 < sizeof(bytes); i++)
		if (bytes[i] == 0xff && (bytes[i + 1] >> 3 & 7) == 2)
			return true;
	return bytes[2] == 0xe8;
}

/* Baseline code starts with a call of the builtin that makes its frame. */
static bool is_in_baseline_prologue(struct v8 *v8, const struct v8_unit *unit, uint64_t pc)
{
	if (!unit || unit->kind != UNIT_BASELINE || pc - unit->start >= BASELINE_PROLOGUE_LIMIT)
		return false;
	struct path path = { unit->start };

	while (path_next(v8, &path) && path.flow == FLOW_NEXT)
		continue;
	return pc < path.pc;
}

/* Runs on until the return address is on top of the stack. False if it is in the code's own frame.
 */
static bool machine_seek_return(struct v8 *v8, struct machine *machine, uint64_t pc,
				const struct v8_unit *unit)
{
	struct path path = { pc };
	const ZydisDecodedOperand *first = &path.operands[0];
	bool is_function = unit && unit->kind != UNIT_STUB;

	if (is_in_baseline_prologue(v8, unit, pc))
		return true;
	while (path_next(v8, &path)) {
		if (path_opens_frame(&path)) {
			machine_pop(machine);
			return true;
		}
		if (path_has_frame(&path) || path.flow == FLOW_RETURN)
			return path.flow == FLOW_RETURN;
		/* A function jumps away only by a table, or to the builtin that leaves its frame.
		 */
		if (path.flow == FLOW_JUMP && is_function &&
		    path.target - unit->start >= unit->size)
			return false;
		if (path.flow == FLOW_JUMP && !path.target)
			return first->type != ZYDIS_OPERAND_TYPE_MEMORY || first->mem.scale != 8;
		machine_run(machine, &path);
	}
	return false;
}

bool frameless_leave(struct v8 *v8, struct stack_cursor *cursor, const struct v8_unit *unit)
{
	static const uint8_t numbers[] = { 0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15 };
	struct machine machine = { cursor->copy, .sp = cursor->sp };

	for (size_t i = 0; cursor->registers && i < COUNT_OF(numbers); i++)
		machine.registers[i] = cursor->registers[numbers[i]];
	if (!machine_seek_return(v8, &machine, cursor->pc, unit))
		return false;
	uint64_t address = machine_pop(&machine);

	/* To make room for more arguments, builtins copy it down the stack. */
	if (!follows_call(v8, address) &&
	    !(stack_copy_read(cursor->copy, cursor->sp, &address) && follows_call(v8, address)))
		return false;
	cursor->pc = address;
	/* A native caller needs this exact. V8's own frames need only the frame pointer. */
	if (machine.sp > cursor->sp && machine.sp - cursor->sp <= 16)
		cursor->sp = machine.sp;
	return true;
}
