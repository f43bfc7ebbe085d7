#include "replay/rule.h"

/* Whether a register is either untouched or saved on the stack. */
static bool saved_offset(const struct cfi_rule *rule, int32_t *offset)
{
	*offset = rule->how == CFI_AT_OFFSET ? rule->offset : 0;
	return rule->how == CFI_SAME || *offset;
}

bool frame_row(const struct frame *frame, bool is_exact, struct cfi_row *row, bool *is_inferred)
{
	*is_inferred = frame->module && !module_unwind_row(frame->module, frame->offset, row);
	if (*is_inferred)
		return module_infer_row(frame->module, frame->offset + !is_exact, !is_exact, row);
	return frame->module;
}

static struct unwind_rule rule_find(const struct frame *frame, bool is_exact,
				    const struct arch *arch, bool *is_inferred)
{
	struct unwind_rule rule = { .kind = RULE_GENERAL };
	struct cfi_row row;

	if (!frame_row(frame, is_exact, &row, is_inferred))
		return (struct unwind_rule){ .kind = RULE_MISSING };
	if (row.registers[row.return_address].how == CFI_UNDEFINED)
		return (struct unwind_rule){ .kind = RULE_OUTERMOST };
	if (row.is_signal_frame || row.cfa.how != CFI_IN_REGISTER ||
	    row.return_address != arch->return_address ||
	    row.registers[arch->stack_pointer].how != CFI_SAME ||
	    !saved_offset(&row.registers[arch->return_address], &rule.return_offset) ||
	    !saved_offset(&row.registers[arch->frame_pointer], &rule.frame_pointer_offset) ||
	    (!rule.return_offset && !arch->has_link_register))
		return rule;
	rule.cfa_offset = row.cfa.offset;
	if (row.cfa.base == arch->stack_pointer)
		rule.kind = RULE_FROM_SP;
	else if (row.cfa.base == arch->frame_pointer)
		rule.kind = RULE_FROM_FP;
	return rule;
}

void frame_seek_rule(struct frame *frame, bool is_exact, const struct arch *arch)
{
	bool is_inferred;

	frame->rule = rule_find(frame, is_exact, arch, &is_inferred);
	frame->rule.serves = is_inferred ? 1 << is_exact : 3;
	frame->rule.is_inferred = is_inferred;
}
