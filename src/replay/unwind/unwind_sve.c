/*
 * The size of a frame that holds SVE's vectors depends on VG, which software events cannot sample.
 * And gcc 12 says that such a frame's record is at the stack pointer, even after that has moved on.
 * So the record is taken from where the frame pointer has it, wherever it is the frame's own.
 */
#include <dwarf.h>

#include "replay/unwind/walk.h"

#define GRANULES_LEAST 2

static bool is_saved(const struct cfi_rule *rule)
{
	return rule->how == CFI_AT_OFFSET || rule->how == CFI_AT_EXPRESSION;
}

enum holder {
	HELD_ELSEWHERE,
	HELD_IN_REGISTERS,
	HELD_IN_RECORD,
};

/* Where the return address and the caller's frame pointer are. */
static enum holder holder_find(const struct walk *walk, const struct cfi_row *row)
{
	const struct arch *arch = walk->arch;
	uint64_t fp = walk->state.registers[arch->frame_pointer];
	struct cfi_frame trial = walk->state;

	if (row->registers[arch->return_address].how == CFI_SAME &&
	    row->registers[arch->frame_pointer].how == CFI_SAME)
		return walk->is_exact ? HELD_IN_REGISTERS : HELD_ELSEWHERE;
	if (!is_saved(&row->registers[arch->return_address]) ||
	    !is_saved(&row->registers[arch->frame_pointer]) || !frame_pointer_is_plausible(walk))
		return HELD_ELSEWHERE;
	trial.vector_granules = trial.vector_granules ?: GRANULES_LEAST;
	bool has_stepped = cfi_step(row, arch, &walk->copy, &trial) == CFI_STEPPED;

	/* A prologue has not yet set the frame pointer, or an epilogue has already restored it. */
	if (walk->is_exact && has_stepped && trial.registers[arch->frame_pointer] == fp)
		return HELD_IN_REGISTERS;
	return has_stepped && walk->state.vector_granules &&
			       fp >= trial.registers[arch->stack_pointer] ?
		       HELD_ELSEWHERE :
		       HELD_IN_RECORD;
}

void vectors_mend_row(const struct walk *walk, struct cfi_row *row)
{
	static const uint8_t in_record[][2] = { { DW_OP_breg29, 0 }, { DW_OP_breg29, 8 } };
	const struct arch *arch = walk->arch;
	const uint8_t columns[] = { arch->frame_pointer, arch->return_address };
	enum holder holder = holder_find(walk, row);

	if (holder == HELD_ELSEWHERE)
		return;
	/* Without VG, this is only the least that the caller's stack pointer can be. */
	if (!walk->state.vector_granules) {
		row->cfa = holder == HELD_IN_RECORD ?
				   (struct cfi_rule){ CFI_IN_REGISTER, arch->frame_pointer,
						      .offset = 2 * arch->word_size } :
				   (struct cfi_rule){ CFI_IN_REGISTER, arch->stack_pointer };
		for (size_t i = 0; i < arch->register_count; i++)
			if (is_saved(&row->registers[i]))
				row->registers[i].how = CFI_UNDEFINED;
	}
	for (size_t i = 0; i < COUNT_OF(columns); i++)
		row->registers[columns[i]] =
			holder == HELD_IN_RECORD ?
				(struct cfi_rule){ CFI_AT_EXPRESSION, 0, sizeof(in_record[i]),
						   .expression = in_record[i] } :
				(struct cfi_rule){ CFI_SAME };
}

void vectors_leave(struct walk *walk)
{
	const struct arch *arch = walk->arch;

	if (walk->state.vector_granules)
		return;
	stack_pointer_recover(walk);
	if (frame_rule(walk_find(walk, walk->state.pc - 1), false, arch)->kind != RULE_FROM_SP)
		walk->state.known &= ~(1U << arch->stack_pointer);
}
