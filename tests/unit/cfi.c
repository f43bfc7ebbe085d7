#include <criterion/criterion.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <unistd.h>

#include "binary/cfi.h"
#include "binary/section.h"

static bool cfa_agrees(const struct cfi_rule *rule, Dwarf_Frame *frame)
{
	Dwarf_Op *operations;
	size_t count;

	if (dwarf_frame_cfa(frame, &operations, &count) || !count)
		return false;
	if (rule->how == CFI_IS_EXPRESSION)
		return operations[0].atom == rule->expression[0];
	return operations[0].atom == DW_OP_bregx && operations[0].number == rule->base &&
	       (int64_t)operations[0].number2 == rule->offset;
}

static bool rule_agrees(const struct cfi_rule *rule, Dwarf_Frame *frame, int column)
{
	Dwarf_Op room[3], *operations;
	size_t count;

	if (dwarf_frame_register(frame, column, room, &operations, &count))
		return false;
	switch (rule->how) {
	case CFI_AT_OFFSET:
		return count == (rule->offset ? 2 : 1) &&
		       operations[0].atom == DW_OP_call_frame_cfa &&
		       (!rule->offset || (int64_t)operations[1].number == rule->offset);
	case CFI_IN_REGISTER:
		return count == 1 && operations[0].atom == DW_OP_regx &&
		       operations[0].number == rule->base;
	case CFI_AT_EXPRESSION:
	case CFI_IS_EXPRESSION:
		return count > 1 && operations[1].atom == rule->expression[0];
	case CFI_IS_OFFSET:
		return count && operations[count - 1].atom == DW_OP_stack_value;
	default:
		/* libdw says of an unmentioned stack pointer that it is the CFA. */
		return !count || (count == 2 && operations[1].atom == DW_OP_stack_value);
	}
}

static bool row_agrees(const struct cfi_row *row, Dwarf_Frame *frame, const struct arch *arch)
{
	bool is_signal_frame;

	for (int column = 0; column < arch->register_count; column++)
		if (!rule_agrees(&row->registers[column], frame, column))
			return false;
	return dwarf_frame_info(frame, NULL, NULL, &is_signal_frame) == row->return_address &&
	       is_signal_frame == row->is_signal_frame && cfa_agrees(&row->cfa, frame);
}

static void library_compare(const char *path, unsigned machine, uint64_t stride)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	size_t covered = 0;
	Dwarf_CFI *oracle;
	struct cfi *cfi;
	GElf_Shdr text;
	Elf *elf;

	if (fd < 0)
		cr_skip_test("%s is not installed", path);
	elf_version(EV_CURRENT);
	elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	cfi = cfi_new(elf);
	oracle = dwarf_getcfi_elf(elf);
	cr_assert(cfi && oracle && section_find(elf, ".text", &text));
	for (uint64_t at = text.sh_addr; at < text.sh_addr + text.sh_size; at += stride) {
		Dwarf_Frame *frame = NULL;
		struct cfi_row row;

		if (dwarf_cfi_addrframe(oracle, at, &frame))
			continue;
		if (!cfi_find(cfi, at, &row) || !row_agrees(&row, frame, arch_by_machine(machine)))
			cr_assert_fail("%s: the row of %#lx is not libdw's", path, at);
		covered += stride;
		free(frame);
	}
	cr_assert_gt(covered, text.sh_size * 9 / 10);
	dwarf_cfi_end(oracle);
	cfi_free(cfi);
	elf_end(elf);
	close(fd);
}

Test(cfi, agrees_with_libdw_across_the_x86_64_libc)
{
	library_compare("/usr/lib/x86_64-linux-gnu/libc.so.6", EM_X86_64, 1);
}

Test(cfi, agrees_with_libdw_across_the_aarch64_libc)
{
	library_compare("/usr/aarch64-linux-gnu/lib/libc.so.6", EM_AARCH64, 4);
}
