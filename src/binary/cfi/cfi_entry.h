/* One entry of .eh_frame or .debug_frame, and the program in it. Private to cfi*.c. */
#pragma once

#include "binary/cfi/cfi.h"
#include "binary/elf/section.h"

struct cfi_section {
	struct section data;
	bool is_debug_frame;
	bool is_narrow; /* an address has 32 bits */
};

/* An FDE, together with what it takes from its CIE. */
struct cfi_entry {
	uint64_t offset; /* in its section */
	uint64_t start, size;
	uint64_t code_factor;
	int64_t data_factor;
	uint8_t return_address, pointer_encoding;
	bool has_augmentation, is_signal_frame;
	const struct section *section;
	struct cursor common_program, program;
};

/* Reads a pointer in a DW_EH_PE_* encoding. `in` is within `section`. */
uint64_t cfi_pointer_read(struct cursor *in, uint8_t encoding, const struct section *section);
/* The offset of the entry after the one at `offset`, or 0 if that one is cut short. */
uint64_t cfi_entry_next(const struct cfi_section *section, uint64_t offset);
/* False unless there is a sound FDE at `offset`. */
bool cfi_entry_read(const struct cfi_section *section, uint64_t offset, struct cfi_entry *entry);
/* Places from which a long program can be taken up, for the caller to free. It may give NULL. */
struct cfi_checkpoints *cfi_entry_checkpoint(const struct cfi_entry *entry);
/* Runs the entry's program as far as `address`, which it covers. False if it is damaged. */
bool cfi_entry_run(const struct cfi_entry *entry, const struct cfi_checkpoints *checkpoints,
		   uint64_t address, struct cfi_row *row);
