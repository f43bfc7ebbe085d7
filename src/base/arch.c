#include "base/arch.h"

#include <elf.h>
#include <sys/utsname.h>

static const struct arch architectures[] = {
	{
		.name = "x86_64",
		.elf_machine = EM_X86_64,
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
