/* Go's table of functions in an ELF file, and what a module makes of it. */
#include "binary/go/go.h"
#include "fuzz.h"

/* The seeds' code lies in their first kilobyte. */
#define CODE_START 0x200
#define CODE_END 0x300

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct modules *modules = modules_new(&(struct module_options){});
	struct module *module = modules_get(
		modules, &(struct module_key){ MODULE_FILE, text_of(fuzz_file(data, size)) });

	for (uint64_t offset = CODE_START; module_has_go(module) && offset < CODE_END; offset++) {
		const struct symbol *symbol = module_symbol(module, offset);
		struct source_chain chain = module_source(module, offset, true);
		struct go_frame frame = module_go_frame(module, offset);
		struct cfi_row row;

		if (frame.size < -1 || (symbol && strlen(symbol->raw_name) > size))
			abort();
		for (uint32_t i = 0; i < chain.count; i++)
			if (strlen(chain.positions[i].file ?: "") > size ||
			    strlen(chain.positions[i].function ?: "") > size)
				abort();
		module_unwind_row(module, offset, &row);
		module_go_row(module, offset, &row);
		module_go_skipped_caller(module, offset + 32,
					 module_go_callee(module, offset) ?: frame.entry,
					 offset + 5);
	}
	modules_free(modules);
	return 0;
}
