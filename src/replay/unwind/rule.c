#include "replay/unwind/rule.h"

#include <dwarf.h>

#include "binary/go/go.h"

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

/* A call chain does not say whether its program has 32 bits, but the columns of a row do. */
static const struct arch *row_arch(const struct cfi_row *row, const struct arch *arch)
{
	if (LIKELY(row->return_address == arch->return_address))
		return arch;
	const struct arch *narrow = arch_narrow(arch);

	return narrow && row->return_address == narrow->return_address ? narrow : arch;
}

static struct unwind_rule rule_find(const struct frame *frame, bool is_exact,
				    const struct arch *arch, bool *is_inferred)
{
	struct unwind_rule rule = { .kind = RULE_GENERAL };
	struct cfi_row row;

	if (!frame_row(frame, is_exact, &row, is_inferred))
		return (struct unwind_rule){ .kind = RULE_MISSING };
	arch = row_arch(&row, arch);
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

enum call_site frame_site(struct frame *frame)
{
	if (!frame->site)
		frame->site = frame->module ? module_call_site(frame->module, frame->offset + 1) :
					      SITE_NONE;
	return frame->site;
}

bool frame_may_be_caller(struct frame *frame, const struct arch *arch)
{
	struct cfi_row row;
	bool is_inferred;

	if (frame_site(frame) != SITE_NONE)
		return true;
	return frame_rule(frame, false, arch)->kind == RULE_GENERAL &&
	       frame_row(frame, false, &row, &is_inferred) && row.is_signal_frame;
}

/* gcc makes a record in a stack that it has realigned, with a copy of the return address. */
static bool general_has_record(const struct frame *frame, bool is_exact, const struct arch *arch)
{
	struct cfi_row row;
	const struct cfi_rule *saved = &row.registers[arch->frame_pointer];
	bool is_inferred;

	return frame_row(frame, is_exact, &row, &is_inferred) && saved->how == CFI_AT_EXPRESSION &&
	       saved->expression_size == 2 && !saved->expression[1] &&
	       saved->expression[0] == DW_OP_breg0 + arch->frame_pointer &&
	       row.cfa.how == CFI_IS_EXPRESSION;
}

static bool frame_opens_record(struct frame *frame)
{
	const struct symbol *symbol = frame_symbol(frame);

	return !symbol || module_opens_record(frame->module, symbol->start);
}

bool frame_has_record(struct frame *frame, bool is_exact, const struct arch *arch)
{
	const struct unwind_rule *rule = frame_rule(frame, is_exact, arch);
	struct go_frame go = module_go_frame(frame->module, frame->offset);

	if (go.role)
		return go.has_record;
	if (rule->kind == RULE_GENERAL)
		return general_has_record(frame, is_exact, arch);
	if (rule->kind == RULE_MISSING)
		return module_is_generated(frame->module) ||
		       (compiled_symbol(frame) && frame_opens_record(frame));
	/* On x86 the return address is one word below the CFA. */
	int64_t word = arch->has_link_register ? arch->word_size : -(int64_t)rule->return_offset;

	return rule->frame_pointer_offset &&
	       rule->return_offset == rule->frame_pointer_offset + word &&
	       (rule->kind == RULE_FROM_FP ?
			rule->cfa_offset == -rule->frame_pointer_offset :
			rule->kind == RULE_FROM_SP &&
				(arch->has_link_register ||
				 (rule->is_inferred && !is_exact && frame_opens_record(frame))));
}
