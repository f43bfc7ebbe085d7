/* The facts about each processor architecture that unwinding needs. */
#pragma once

#include "base/text.h"

/* DWARF register numbers are below this. */
#define ARCH_REGISTER_LIMIT 32
/*
 * aarch64's VG, both in DWARF and in sample_regs_user: the length of an SVE vector, in units of 8
 * bytes. The size of a frame that holds such vectors depends on it.
 */
#define ARCH_VG 46

struct arch {
	const char *name; /* as uname() gives it */
	uint16_t elf_machine;
	uint8_t word_size;
	/* DWARF numbers. Without a link register, `return_address` is only a column of the CFI. */
	uint8_t stack_pointer, frame_pointer, return_address;
	bool has_link_register;
	/* Clears the signature that pointer authentication puts in a return address. */
	uint64_t address_mask;

	/* Bit numbers in sample_regs_user: of the pc, and of each DWARF register. */
	uint8_t sampled_pc;
	uint8_t sampled[ARCH_REGISTER_LIMIT];
	uint8_t register_count;
	/* The sample_regs_user that unwinding needs. */
	uint64_t sampled_mask;
};

/* NULL for an architecture that perch cannot unwind. */
const struct arch *arch_by_name(struct text name);
const struct arch *arch_by_machine(unsigned elf_machine);
const struct arch *arch_host(void);
/* The `address_mask` that this machine's processor gives, or 0 if it has no say. */
uint64_t arch_host_address_mask(void);
bool arch_host_has_sve(void);
/* That of the 32-bit programs on such a machine. NULL if perch cannot unwind them. */
const struct arch *arch_narrow(const struct arch *arch);

/*
 * perf's name for each bit of a mask of sampled registers, lowest first, between spaces; "-"
 * is none. `name` is as uname() gives it, and need not be one that perch can unwind.
 */
const char *arch_register_names(struct text name);
