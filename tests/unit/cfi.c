#include <criterion/criterion.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <unistd.h>

#include "binary/cfi/cfi_infer.h"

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

static void library_compare(const char *path, const char *section, unsigned machine,
			    uint64_t stride)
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
	cr_assert(cfi && oracle && section_find(elf, section, &text));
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
	library_compare("/usr/lib/x86_64-linux-gnu/libc.so.6", ".text", EM_X86_64, 1);
}

Test(cfi, agrees_with_libdw_across_the_aarch64_libc)
{
	library_compare("/usr/aarch64-linux-gnu/lib/libc.so.6", ".text", EM_AARCH64, 4);
}

/* A function that never runs, with a program of 7 KB: long and short rows, some remembered. */
__asm__(".pushsection long_program, \"axR\", @progbits\n"
	".cfi_startproc\n"
	".irp length, 1, 3, 2, 200, 1, 7, 40, 1\n"
	".rept 40\n"
	"nop; .cfi_adjust_cfa_offset 16; .cfi_rel_offset 3, 0\n"
	"nop; .cfi_remember_state; .cfi_adjust_cfa_offset -8; .cfi_restore 3\n"
	".rept \\length; nop; .endr; .cfi_restore_state\n"
	"nop; .cfi_remember_state; .cfi_rel_offset 12, 8\n"
	".rept \\length; nop; .endr; .cfi_restore_state\n"
	"nop\n"
	".endr\n"
	".endr\n"
	".cfi_endproc\n"
	".popsection");

Test(cfi, agrees_with_libdw_across_a_long_program)
{
	library_compare("/proc/self/exe", "long_program", arch_host()->elf_machine, 1);
}

/* Steps from a frame whose sp is 0x1000, with the CFA that an expression gives. */
static enum cfi_step expression_step(struct text code, uint64_t *cfa)
{
	static const uint64_t words[] = { 0x1010, 0x77, 0x88, 0x99 };
	const struct stack_copy stack = { 0x1000, sizeof(words), (const uint8_t *)words };
	const struct cfi_row row = {
		.cfa = { CFI_IS_EXPRESSION, .expression_size = (uint16_t)code.length,
			 .expression = (const uint8_t *)code.data },
		.registers[16] = { CFI_AT_OFFSET, .offset = -8 },
		.return_address = 16,
	};
	struct cfi_frame frame = { .pc = 0x40b, .registers[7] = 0x1000, .known = 1 << 7 };
	enum cfi_step step = cfi_step(&row, arch_by_machine(EM_X86_64), &stack, &frame);

	*cfa = frame.registers[7];
	return step;
}

#define CODE(...)                                                                                  \
	{                                                                                          \
		(const char *)(const uint8_t[]){ __VA_ARGS__ }, sizeof((uint8_t[]){ __VA_ARGS__ }) \
	}

Test(cfi, runs_expressions_within_bounds)
{
	const struct {
		struct text code;
		enum cfi_step step;
		uint64_t cfa;
	} cases[] = {
		/* That of bfd's PLT, from the eleventh byte of a stub on. */
		{ CODE(DW_OP_breg7, 8, DW_OP_breg16, 0, DW_OP_lit15, DW_OP_and, DW_OP_lit11,
		       DW_OP_ge, DW_OP_lit3, DW_OP_shl, DW_OP_plus),
		  CFI_STEPPED, 0x1010 },
		{ CODE(DW_OP_breg7, 0, DW_OP_deref, DW_OP_plus_uconst, 8), CFI_STEPPED, 0x1018 },
		{ CODE(DW_OP_const1s, 0xf8, DW_OP_breg7, 0, DW_OP_swap, DW_OP_minus), CFI_STEPPED,
		  0x1008 },
		{ CODE(DW_OP_breg7, 8, DW_OP_lit1, DW_OP_bra, 1, 0, DW_OP_neg), CFI_STEPPED,
		  0x1008 },
		{ CODE(DW_OP_breg7, 40), CFI_BEYOND_COPY, 0x1000 },
		{ CODE(DW_OP_breg7, 32, DW_OP_deref), CFI_BEYOND_COPY, 0x1000 },
		{ CODE(DW_OP_breg3, 0), CFI_STUCK, 0x1000 },
		{ CODE(DW_OP_plus), CFI_STUCK, 0x1000 },
		{ CODE(DW_OP_lit1, DW_OP_lit0, DW_OP_div), CFI_STUCK, 0x1000 },
		{ CODE(DW_OP_skip, 0xfd, 0xff), CFI_STUCK, 0x1000 },
		{ CODE(DW_OP_lit0, DW_OP_skip, 0xfc, 0xff), CFI_STUCK, 0x1000 },
		{ CODE(DW_OP_breg7, 8, DW_OP_skip, 9, 0), CFI_STUCK, 0x1000 },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		uint64_t cfa;

		cr_expect_eq(expression_step(cases[i].code, &cfa), cases[i].step, "case %zu", i);
		cr_expect_eq(cfa, cases[i].cfa, "case %zu", i);
	}
}

Test(cfi, strips_the_signature_from_an_aarch64_return_address)
{
	const struct cfi_row row = { .cfa = { CFI_IN_REGISTER, 31 }, .return_address = 30 };
	struct cfi_frame frame = { .registers[30] = 0x002aaaaa00001234, .known = UINT32_MAX };

	cr_assert_eq(cfi_step(&row, arch_by_machine(EM_AARCH64), &(struct stack_copy){ 0 }, &frame),
		     CFI_STEPPED);
	cr_assert_eq(frame.pc, 0xaaaa00001234);
}

/* The distance from rsp to the CFA that x86-64 code shows, or 0. */
static int32_t inferred_offset(struct text code, bool after_call)
{
	const struct section segment = { (const uint8_t *)code.data, code.length, 0x1000 };
	struct cfi_row row;

	return cfi_infer_x86(&segment, arch_by_machine(EM_X86_64), segment.address, after_call,
			     &row) ?
		       row.cfa.offset :
		       0;
}

Test(cfi, infers_only_what_the_instructions_prove)
{
	const struct {
		struct text code;
		bool after_call;
		int32_t offset;
	} cases[] = {
		{ CODE(0x5b, 0xc3), true, 16 }, /* pop; ret */
		{ CODE(0x74, 0x01, 0xcc, 0x5b, 0xc3), false, 16 }, /* the same, past a trap */
		{ CODE(0x55, 0x5d, 0xc3), true,
		  0 }, /* the next function, after a call of abort() */
		{ CODE(0x59, 0x5a, 0x51, 0xc3), false, 0 }, /* moves its return address */
		{ CODE(0x48, 0x01, 0xc4, 0xc3), false, 0 }, /* add %rax, %rsp */
		{ CODE(0xff, 0xe0), false, 0 }, /* jmp *%rax */
		{ CODE(0xeb, 0xfe), false, 0 }, /* loops for ever */
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++)
		cr_expect_eq(inferred_offset(cases[i].code, cases[i].after_call), cases[i].offset,
			     "case %zu", i);
}
