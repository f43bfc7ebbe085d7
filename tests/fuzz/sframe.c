/* An SFrame section, as the one segment of an ELF file, and steps by the rows that it gives. */
#include "binary/cfi/sframe.h"
#include "base/buffer.h"
#include "binary/elf/section.h"
#include "fuzz.h"

#define SEGMENT_TYPE 0x6474e554
/* About where the seeds have theirs, so that their functions lie at fuzz_address(). */
#define SECTION_ADDRESS 0x2200

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct stack_copy stack = { 0, size, data };
	const struct arch *arch =
		arch_by_machine(size > 4 && data[4] == 2 ? EM_AARCH64 : EM_X86_64);
	const struct {
		Elf64_Ehdr file;
		Elf64_Phdr segment;
	} start = {
		{ ELFMAG "\2\1\1", ET_EXEC, .e_phoff = sizeof(Elf64_Ehdr),
		  .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 1 },
		{ SEGMENT_TYPE, 0, sizeof(start), SECTION_ADDRESS, .p_filesz = size },
	};
	AUTO_BUFFER struct buffer file = { 0 };

	buffer_add(&file, &start, sizeof(start));
	buffer_add(&file, data, size);
	AUTO_ELF Elf *elf = fuzz_elf((const uint8_t *)file.data, file.length);
	struct sframe *sframe = sframe_new(elf, arch);

	for (uint64_t i = 0; i < FUZZ_ADDRESS_COUNT; i++) {
		struct cfi_frame frame = { .pc = fuzz_address(i), .known = UINT32_MAX };
		struct cfi_row row;

		if (sframe_find(sframe, frame.pc, &row))
			cfi_step(&row, arch, &stack, &frame);
	}
	sframe_free(sframe);
	return 0;
}
