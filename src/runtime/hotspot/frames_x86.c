/*
 * How to leave a frame of generated code on x86-64. HotSpot has no tables for that, and itself
 * walks only frames that are making a call. A sample may fall anywhere, so this reads the code.
 */
#include "binary/disasm/instruction_x86.h"
#include "runtime/hotspot/jvm.h"

#define WORD INT64_C(8)
#define RBX 3
#define RBP 6
#define RSP 7
#define R13 13

/* From the frame pointer of an interpreted frame. */
#define SENDER_SP_SLOT (-1 * WORD)
#define METHOD_SLOT (-3 * WORD)
#define BYTECODE_SLOT (-8 * WORD)

#define INSTRUCTION_SIZE_LIMIT 15
/* So many instructions that leave the stack alone show that the frame is whole. */
#define QUIET_LIMIT 40
#define INSTRUCTION_LIMIT 8192
#define ROUTINE_REACH (16 * KIB)
#define SHIFT_LIMIT ((int64_t)MIB)

/* What an instruction does to the registers and the stack, as far as that matters here. */
struct move {
	struct instruction instruction;
	enum {
		MOVE_OTHER,
		MOVE_PUSH, /* of `source` */
		MOVE_POP, /* into `target` */
		MOVE_COPY, /* of `source` into `target`, either of which may be in memory */
		MOVE_LEAVE,
		MOVE_HALT,
	} kind;
	struct where target, source;
};

static struct where sum(uint8_t base, int64_t offset)
{
	return (struct where){ base == X86_NO_REGISTER ? WHERE_UNKNOWN : WHERE_SUM, base,
			       (int32_t)offset };
}

static struct where loaded(uint8_t base, int64_t offset)
{
	return (struct where){ base == X86_NO_REGISTER ? WHERE_UNKNOWN : WHERE_LOADED, base,
			       (int32_t)offset };
}

static bool where_equal(struct where a, struct where b)
{
	return a.how && a.how == b.how && a.base == b.base && a.offset == b.offset;
}

static bool where_is_from(struct where where, uint8_t base)
{
	return where.how && where.base == base;
}

static struct where operand_where(const ZydisDecodedOperand *operand)
{
	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER)
		return sum(x86_register_number(operand->reg.value), 0);
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY && !operand->mem.index)
		return loaded(x86_register_number(operand->mem.base), operand->mem.disp.value);
	return (struct where){ 0 };
}

/* The last page of a heap may be followed by none. */
static struct code code_read(struct jvm *jvm, uint64_t address, uint8_t *bytes, size_t size)
{
	size_t done = 0;

	for (size_t part; done < size; done += part) {
		part = MIN_OF(size - done, REMOTE_PAGE_SIZE - (address + done) % REMOTE_PAGE_SIZE);
		if (!remote_read(jvm->remote, address + done, bytes + done, part))
			break;
	}
	return (struct code){ bytes, done, INSTRUCTIONS_X86_64, address };
}

bool instruction_read(struct jvm *jvm, uint64_t address, struct instruction *instruction)
{
	uint8_t bytes[INSTRUCTION_SIZE_LIMIT];

	return instruction_decode(code_read(jvm, address, bytes, sizeof(bytes)), address,
				  instruction);
}

bool address_follows_call(struct jvm *jvm, uint64_t address)
{
	struct instruction call;

	/* HotSpot calls through a register, or directly. */
	for (unsigned length = 2; length <= 5; length += 3)
		if (instruction_read(jvm, address - length, &call) && call.flow == FLOW_CALL &&
		    call.length == length)
			return true;
	return false;
}

static bool move_read(struct jvm *jvm, uint64_t address, struct move *move)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT] = { 0 };
	uint8_t bytes[INSTRUCTION_SIZE_LIMIT];
	struct code code = code_read(jvm, address, bytes, sizeof(bytes));
	ZydisDecodedInstruction head;

	*move = (struct move){ 0 };
	if (!instruction_decode(code, address, &move->instruction) ||
	    !x86_decode(code, &head, operands))
		return false;
	struct where first = operand_where(operands), second = operand_where(operands + 1);
	int64_t amount = operands[1].imm.value.s;

	switch (head.mnemonic) {
	case ZYDIS_MNEMONIC_PUSH:
		move->source = first;
		__attribute__((fallthrough));
	case ZYDIS_MNEMONIC_PUSHFQ:
		move->kind = MOVE_PUSH;
		return true;
	case ZYDIS_MNEMONIC_POP:
		move->target = first;
		__attribute__((fallthrough));
	case ZYDIS_MNEMONIC_POPFQ:
		move->kind = MOVE_POP;
		return true;
	case ZYDIS_MNEMONIC_LEAVE:
		move->kind = MOVE_LEAVE;
		return true;
	case ZYDIS_MNEMONIC_HLT:
	case ZYDIS_MNEMONIC_INT3:
	case ZYDIS_MNEMONIC_UD2:
		move->kind = MOVE_HALT;
		return true;
	case ZYDIS_MNEMONIC_MOV:
		move->source = second;
		break;
	case ZYDIS_MNEMONIC_LEA:
		move->source = second.how ? sum(second.base, second.offset) : second;
		break;
	case ZYDIS_MNEMONIC_SUB:
	case ZYDIS_MNEMONIC_ADD:
		if (first.how == WHERE_SUM && operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
			move->source = sum(first.base,
					   head.mnemonic == ZYDIS_MNEMONIC_ADD ? amount : -amount);
		break;
	default:
		break;
	}
	if (head.operand_count_visible && operands->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) {
		move->kind = MOVE_COPY;
		move->target = first;
	}
	return true;
}

/* How far it moves the stack pointer. False if that is not fixed. */
static bool move_shift(const struct move *move, int64_t *shift)
{
	*shift = move->kind == MOVE_PUSH ? -WORD : move->kind == MOVE_POP ? WORD : 0;
	if (move->kind != MOVE_COPY || !where_equal(move->target, sum(RSP, 0)))
		return move->kind != MOVE_LEAVE;
	*shift = move->source.offset;
	return move->source.how == WHERE_SUM && move->source.base == RSP &&
	       llabs(*shift) < SHIFT_LIMIT;
}

/* For a frame that ends at `base` + `size`. Every kind saves rbp below its return address. */
static struct frame_rule plain_rule(uint8_t base, int64_t size, bool has_saved_fp)
{
	return (struct frame_rule){ loaded(base, size - WORD), sum(base, size),
				    has_saved_fp && size >= 2 * WORD ?
					    loaded(base, size - 2 * WORD) :
					    sum(RBP, 0) };
}

static bool move_opens_record(const struct move *move)
{
	return where_equal(move->target, sum(RBP, 0)) && where_equal(move->source, sum(RSP, 0));
}

/*
 * Follows an nmethod from `pc` to its return, or to where its frame must be whole, and adds up how
 * the stack pointer moves on the way. Any path gives the same sum.
 */
static struct frame_rule nmethod_rule(struct jvm *jvm, const struct blob *blob, uint64_t pc)
{
	int64_t moved = 0, shift, size = MAX_OF(blob->frame_size, WORD), first_save = INT64_MAX;
	/* That of a JNI function has a frame record, and realigns its stack. */
	bool is_wrapper = blob->kind == BLOB_NATIVE && blob->frame_size;
	struct move move;

	for (unsigned count = 0, quiet = 0; quiet < QUIET_LIMIT; count++, quiet++) {
		if (count == INSTRUCTION_LIMIT || !move_read(jvm, pc, &move))
			return (struct frame_rule){ 0 };
		const struct instruction *next = &move.instruction;

		pc = next->flow == FLOW_JUMP && next->is_direct ? next->target : pc + next->length;
		if (next->flow == FLOW_RETURN || pc < blob->code || pc >= blob->end) {
			size = WORD;
			is_wrapper = false;
			break;
		}
		if (is_wrapper && move_opens_record(&move)) {
			size = 2 * WORD;
			is_wrapper = false;
			break;
		}
		if (move.kind == MOVE_HALT || (next->flow == FLOW_JUMP && !next->is_direct) ||
		    (next->flow == FLOW_CALL && address_is_described(jvm, blob, pc)) ||
		    !move_shift(&move, &shift))
			break;
		moved += shift;
		quiet = shift ? 0 : quiet;
		if (where_equal(move.source, sum(RBP, 0)) && first_save == INT64_MAX &&
		    (move.kind == MOVE_PUSH || where_is_from(move.target, RSP)))
			first_save = moved + move.target.offset;
	}
	if (is_wrapper)
		return plain_rule(RBP, 2 * WORD, true);
	return moved + size < WORD ?
		       (struct frame_rule){ 0 } :
		       plain_rule(RSP, moved + size, first_save != moved + size - 2 * WORD);
}

/*
 * The interpreter and the adapters move the return address, to make room for arguments and locals
 * below it. A trace follows it from the start of their code.
 */
struct trace {
	struct frame_rule rule;
	struct where spare_pc; /* a copy of the return address */
	struct where sender_sp; /* where an interpreted frame's was last loaded to */
	bool is_whole; /* an interpreted frame has been built, and not yet taken down */
};

static const struct trace whole_trace = { .rule = { { WHERE_LOADED, RBP, WORD },
						    { WHERE_LOADED, RBP, SENDER_SP_SLOT },
						    { WHERE_LOADED, RBP, 0 },
						    { WHERE_LOADED, RBP, METHOD_SLOT },
						    { WHERE_LOADED, RBP, BYTECODE_SLOT } },
					  .is_whole = true };

static struct trace called_trace(void)
{
	return (struct trace){ plain_rule(RSP, WORD, false) };
}

static void where_trace(struct where *where, const struct move *move)
{
	int64_t shift;

	if (move_opens_record(move) && where_is_from(*where, RSP))
		where->base = RBP;
	else if (move->kind == MOVE_LEAVE && where_equal(*where, loaded(RBP, 0)))
		*where = sum(RBP, 0);
	else if (move->kind == MOVE_LEAVE && where_is_from(*where, RBP))
		*where = (struct where){ where->how, RSP, (int32_t)(where->offset - WORD) };
	else if (move->kind == MOVE_PUSH && where_equal(*where, move->source))
		*where = loaded(RSP, 0);
	else if ((move->kind == MOVE_POP && where_equal(*where, loaded(RSP, 0))) ||
		 (move->kind == MOVE_COPY && where_equal(*where, move->source) &&
		  where_is_from(move->target, RSP)))
		*where = move->target;
	else if (where_is_from(*where, RSP) && move_shift(move, &shift))
		where->offset = (int32_t)(where->offset - shift);
	else if (where_is_from(*where, RSP) ||
		 (move->target.how == WHERE_SUM && where_is_from(*where, move->target.base)))
		where->how = WHERE_UNKNOWN;
}

static void trace_move(struct trace *trace, const struct move *move)
{
	struct frame_rule *rule = &trace->rule, before = *rule;

	if (trace->is_whole) {
		if (move->kind == MOVE_COPY && where_equal(move->source, rule->sp))
			trace->sender_sp = move->target;
		if (move->kind == MOVE_LEAVE)
			*trace =
				(struct trace){ { loaded(RSP, 0), trace->sender_sp, sum(RBP, 0) } };
		return;
	}
	if (move->kind == MOVE_PUSH && where_equal(move->source, rule->method)) {
		*trace = whole_trace;
		return;
	}
	where_trace(&rule->pc, move);
	where_trace(&rule->sp, move);
	where_trace(&rule->fp, move);
	where_trace(&rule->method, move);
	where_trace(&trace->spare_pc, move);
	if (move->kind == MOVE_COPY && where_equal(move->source, before.pc))
		trace->spare_pc = move->target;
	/* r13 is how an interpreted method learns its caller's stack pointer. */
	if (where_equal(move->target, sum(R13, 0)) && move->source.how == WHERE_SUM &&
	    move->source.base == RSP && where_is_from(before.sp, RSP)) {
		rule->sp = sum(R13, (int64_t)before.sp.offset - move->source.offset);
		if (where_is_from(before.pc, RSP))
			trace->spare_pc =
				loaded(R13, (int64_t)before.pc.offset - move->source.offset);
	}
	rule->pc = rule->pc.how ? rule->pc : trace->spare_pc;
}

/* Takes each branch that brings it nearer to `pc`. Code after any other jump starts anew. */
static struct frame_rule trace_rule(struct jvm *jvm, uint64_t address, uint64_t pc,
				    struct trace start)
{
	struct trace trace = start;
	struct move move;

	for (unsigned count = 0; address < pc && count < INSTRUCTION_LIMIT; count++) {
		const struct instruction *next = &move.instruction;

		if (move_read(jvm, address, &move))
			trace_move(&trace, &move);
		start = trace.is_whole ? whole_trace : start;
		address += next->length ?: 1;
		if (next->is_direct && next->flow != FLOW_CALL && next->target >= address &&
		    next->target <= pc)
			address = next->target;
		else if (next->flow == FLOW_JUMP || next->flow == FLOW_RETURN)
			trace = start;
	}
	return address == pc ? trace.rule : (struct frame_rule){ 0 };
}

static struct frame_rule interpreter_rule(struct jvm *jvm, uint64_t pc)
{
	const struct trace entry = { { loaded(RSP, 0), sum(R13, 0), sum(RBP, 0), sum(RBX, 0) } };
	const struct codelet *codelet = codelet_find(jvm, pc);

	return codelet ? trace_rule(jvm, codelet->start, pc,
				    codelet->enters_method ? entry : whole_trace) :
			 (struct frame_rule){ 0 };
}

/* Most stubs return as a C function does. */
static struct frame_rule routine_rule(struct jvm *jvm, const struct blob *blob, uint64_t pc,
				      uint64_t routine)
{
	uint64_t start = pc - MIN_OF(pc - blob->code, ROUTINE_REACH);
	uint8_t bytes[2 * ROUTINE_REACH];
	struct code code = code_read(jvm, start, bytes, MIN_OF(sizeof(bytes), blob->end - start));
	struct cfi_row row;

	if (cfi_infer_in((struct text){ (const char *)bytes, code.size }, start, pc, &row)) {
		struct frame_rule rule = plain_rule(row.cfa.base, row.cfa.offset, false);
		const struct cfi_rule *fp = &row.registers[RBP];

		if (fp->how != CFI_SAME)
			rule.fp = loaded(fp->how == CFI_AT_OFFSET ? row.cfa.base : X86_NO_REGISTER,
					 (int64_t)row.cfa.offset + fp->offset);
		return rule;
	}
	/* Others end in a jump, or are unrolled so far that their return is out of reach. */
	routine = routine ?: blob->kind == BLOB_ROUTINES ? 0 : blob->code;
	return routine ? trace_rule(jvm, routine, pc, called_trace()) : (struct frame_rule){ 0 };
}

struct frame_rule frame_rule_find(struct jvm *jvm, const struct blob *blob, uint64_t pc,
				  bool is_exact, uint64_t routine)
{
	struct trace called = called_trace();

	switch (blob->kind) {
	case BLOB_COMPILED:
		if (is_exact || !address_is_described(jvm, blob, pc))
			return nmethod_rule(jvm, blob, pc);
		break;
	case BLOB_NATIVE:
		if (is_exact)
			return nmethod_rule(jvm, blob, pc);
		break;
	case BLOB_INTERPRETER:
		return interpreter_rule(jvm, pc);
	case BLOB_METHOD_HANDLES:
		called.rule.sp = sum(R13, 0);
		__attribute__((fallthrough));
	case BLOB_ADAPTERS:
		return trace_rule(jvm, blob->code, pc, called);
	case BLOB_DISPATCH:
		return called.rule;
	default:
		if (is_exact || !blob->frame_size)
			return routine_rule(jvm, blob, pc, routine);
	}
	return plain_rule(RSP, blob->frame_size, true);
}
