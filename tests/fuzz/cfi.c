/* Call frame information and code in an ELF file, and steps by the rows that they give. */
#include "binary/cfi/cfi.h"
#include "binary/elf/section.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct stack_copy stack = { 0, size, data };
	Elf *elf = fuzz_elf(data, size);
	struct cfi *cfi = cfi_new(elf);
	GElf_Ehdr header;

	for (uint64_t i = 0; cfi && i < FUZZ_ADDRESS_COUNT && gelf_getehdr(elf, &header); i++) {
		struct cfi_frame frame = { .pc = fuzz_address(i), .known = UINT32_MAX };
		struct cfi_row row;

		if (cfi_find(cfi, frame.pc, &row) ||
		    (i % 32 == size % 32 && cfi_infer(cfi, frame.pc, size % 3, &row)))
			cfi_step(&row, arch_by_machine(header.e_machine), &stack, &frame);
	}
	cfi_free(cfi);
	elf_end(elf);
	return 0;
}
