/* Lines and inlined functions, from the DWARF of an ELF file. */
#include "binary/dwarf/source.h"
#include "binary/elf/symbols.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	Elf *elf = fuzz_elf(data, size);
	struct source_input input = { .path = "/", .root = "/nonexistent" };
	CLEANUP(symbols_free) struct symbols symbols = { 0 };
	struct source *source;

	/* An object file is then relocated, as a kernel module is. */
	symbols_add(&symbols, fuzz_address(0), 16, "main", RANK_GLOBAL);
	input.symbols = &symbols;
	input.bytes.data = elf_rawfile(elf, &input.bytes.length);
	error_free(source_new(&input, &source));
	for (uint64_t i = 0; source && i < FUZZ_ADDRESS_COUNT; i++) {
		struct source_chain functions = source_find(source, fuzz_address(i), false);
		struct source_chain lines = source_find(source, fuzz_address(i), true);

		if (functions.count && functions.count != lines.count)
			abort();
	}
	source_free(source);
	elf_end(elf);
	return 0;
}
