/* Lines and inlined functions, from the DWARF of an ELF file. */
#include "binary/source.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	Elf *elf = fuzz_elf(data, size);
	struct source *source;

	error_free(source_new(elf, "/", "/nonexistent", false, &source));
	for (uint64_t i = 0; source && i < FUZZ_ADDRESS_COUNT; i++) {
		struct source_chain functions = source_find_functions(source, fuzz_address(i));
		struct source_chain lines = source_find(source, fuzz_address(i));

		if (functions.count && functions.count != lines.count)
			abort();
	}
	source_free(source);
	elf_end(elf);
	return 0;
}
