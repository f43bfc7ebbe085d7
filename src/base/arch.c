#include "base/arch.h"

#include <elf.h>
#include <sys/auxv.h>
#include <sys/utsname.h>

static const struct arch architectures[] = {
	{
		.name = "x86_64",
		.elf_machine = EM_X86_64,
		.word_size = 8,
		.stack_pointer = 7,
		.frame_pointer = 6,
		.return_address = 16,
		.address_mask = UINT64_MAX,
		.sampled_pc = 8,
		.sampled = { 0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8 },
		.register_count = 17,
		.sampled_mask = 0xff0fff,
	},
	{
		.name = "aarch64",
		.elf_machine = EM_AARCH64,
		.word_size = 8,
		.stack_pointer = 31,
		.frame_pointer = 29,
		.return_address = 30,
		.has_link_register = true,
		.address_mask = (UINT64_C(1) << 48) - 1,
		.sampled_pc = 32,
		.sampled = { 0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
			     16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31 },
		.register_count = 32,
		.sampled_mask = 0x1ffffffff,
	},
	{
		.name = "i686",
		.elf_machine = EM_386,
		.word_size = 4,
		.stack_pointer = 4,
		.frame_pointer = 5,
		.return_address = 8,
		.address_mask = UINT32_MAX,
		.sampled_pc = 8,
		.sampled = { 0, 2, 3, 1, 7, 6, 4, 5, 8 },
		.register_count = 9,
		.sampled_mask = 0xffff,
	},
};

const struct arch *arch_by_name(struct text name)
{
	if (text_is(name, "arm64"))
		return arch_by_machine(EM_AARCH64);
	for (size_t i = 0; i < COUNT_OF(architectures); i++)
		if (text_is(name, architectures[i].name))
			return &architectures[i];
	return NULL;
}

const struct arch *arch_by_machine(unsigned elf_machine)
{
	for (size_t i = 0; i < COUNT_OF(architectures); i++)
		if (architectures[i].elf_machine == elf_machine)
			return &architectures[i];
	return NULL;
}

const struct arch *arch_host(void)
{
	struct utsname system;

	return uname(&system) ? NULL : arch_by_name(text_of(system.machine));
}

/* The kernel chooses the size of addresses, from 36 to 52 bits. A signature takes the rest. */
uint64_t arch_host_address_mask(void)
{
#ifdef __aarch64__
	/* Bit 55 would make it an address of the kernel's. */
	register uint64_t address __asm__("x30") = (UINT64_C(1) << 55) - 1;

	/* XPACLRI strips a signature, and does nothing on a processor that cannot sign. */
	__asm__("hint #7" : "+r"(address));
	return address;
#else
	return 0;
#endif
}

bool arch_host_has_sve(void)
{
#ifdef __aarch64__
	return getauxval(AT_HWCAP) & HWCAP_SVE;
#else
	return false;
#endif
}

const struct arch *arch_narrow(const struct arch *arch)
{
	return arch && arch->elf_machine != EM_AARCH64 ? arch_by_machine(EM_386) : NULL;
}

const char *arch_register_names(struct text name)
{
	const struct arch *arch = arch_by_name(name);

	if (arch && arch->elf_machine == EM_AARCH64)
		return "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 "
		       "x21 x22 x23 x24 x25 x26 x27 x28 x29 lr sp pc - - - - - - - - - - - - - vg ";
	if (text_starts(name, "arm"))
		return "r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 fp ip sp lr pc ";
	if (!arch && !text_ends(name, "86"))
		return "";
	/* A vector register takes two bits. */
	return "AX BX CX DX SI DI BP SP IP FLAGS CS SS DS ES FS GS R8 R9 R10 R11 R12 R13 R14 R15 "
	       "- - - - - - - - XMM0 XMM0 XMM1 XMM1 XMM2 XMM2 XMM3 XMM3 XMM4 XMM4 XMM5 XMM5 XMM6 "
	       "XMM6 XMM7 XMM7 XMM8 XMM8 XMM9 XMM9 XMM10 XMM10 XMM11 XMM11 XMM12 XMM12 XMM13 XMM13 "
	       "XMM14 XMM14 XMM15 XMM15 ";
}
