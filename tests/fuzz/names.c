/* A names section. The input is its contents, packed here so that the checksum holds. */
#include <zstd.h>

#include "binary/names/embedded.h"
#include "binary/names/names.h"
#include "fuzz.h"

static void section_probe(const void *bytes, size_t size)
{
	struct modules *modules = modules_new(&(struct module_options){});
	AUTO_BUFFER struct buffer text = { 0 };
	struct jit_load loads[4];
	struct cfi_row row;

	modules_use_names(modules, bytes, size);
	struct module *module =
		modules_get(modules, &(struct module_key){ MODULE_JITDUMP, text_of("") });

	for (uint64_t offset = 0; offset < 64; offset++) {
		const struct symbol *symbol = module_symbol(module, offset);
		struct source_chain chain = module_source(module, offset, true);

		buffer_add_string(&text, symbol ? module_symbol_name(module, symbol) : "");
		for (const struct source_position *at = chain.positions; chain.count--; at++)
			buffer_format(&text, "%s%s", at->function ? at->function : "",
				      at->file ? at->file : "");
		module_address(module, offset);
		if (module_unwind_row(module, offset, &row) ||
		    module_infer_row(module, offset, true, &row))
			cfi_step(&row, arch_host(), &(struct stack_copy){ 0, size, bytes },
				 &(struct cfi_frame){ .known = UINT32_MAX });
		module_jit_loads(module, offset, loads, COUNT_OF(loads));
	}
	modules_free(modules);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUFFER struct buffer section = { 0 };
	size_t room = ZSTD_compressBound(size);
	uint32_t *words = (uint32_t *)buffer_room(&section, 8 + room);

	words[0] = NAMES_VERSION;
	words[1] = (uint32_t)ZSTD_compress(words + 2, room, data, size, 1);
	section_probe(words, 8 + (size_t)words[1]);
	section_probe(data, size);
	for (int is_protobuf = 0; is_protobuf < 2; is_protobuf++) {
		struct modules *modules = modules_new(&(struct module_options){});

		modules_use_simpleperf_names(modules, cursor_of(data, size), is_protobuf);
		modules_free(modules);
	}
	return 0;
}
