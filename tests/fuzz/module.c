/* Each kind of file that names code: ELF files, kallsyms, perf maps and jitdumps. */
#include "analysis/report/annotation.h"
#include "binary/names/names.h"
#include "fuzz.h"

#define OFFSET_COUNT 64

static void function_probe(struct module *module, uint64_t offset)
{
	/* Source files are left alone: the input could name any file of this machine. */
	struct annotator annotator = { .hides_source = true };
	struct annotation annotation = { 0 };
	const struct symbol *symbol = module_symbol(module, offset);

	if (symbol && symbol->size <= 4 * KIB)
		error_free(annotation_make(&annotation, &annotator, module, symbol,
					   &(struct locations){ 0 }, 1));
	annotation_free(&annotation);
	annotator_free(&annotator);
}

static void module_probe(struct modules *modules, enum module_kind kind, const char *path,
			 uint64_t first, uint64_t step)
{
	struct module_key key = { kind, text_of(path), .start = first, .anchor = text_of("_text"),
				  .anchor_address = first };
	struct module *module = modules_get(modules, &key);
	AUTO_BUFFER struct buffer section = { 0 };
	uint64_t offsets[OFFSET_COUNT];

	for (size_t i = 0; i < OFFSET_COUNT; i++) {
		const struct symbol *symbol = module_symbol(module, offsets[i] = first + i * step);

		if (symbol && (offsets[i] - symbol->start >= symbol->size ||
			       !module_symbol_name(module, symbol)))
			abort();
	}
	function_probe(module, offsets[4]);
	names_encode(&(struct module_hits){ module, offsets, OFFSET_COUNT, true }, 1, 1, &section);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *path = fuzz_file(data, size);
	struct modules *modules = modules_new(&(struct module_options){ .kallsyms = path });

	module_probe(modules, MODULE_FILE, path, 0x1000, 48);
	module_probe(modules, MODULE_KERNEL, "[kernel.kallsyms]", 0xffffffff81000000, 16);
	module_probe(modules, MODULE_KERNEL_MODULE, "[ext4]", 1, 16);
	module_probe(modules, MODULE_PERF_MAP, path, 0, 16);
	module_probe(modules, MODULE_JITDUMP, path, 0, size / OFFSET_COUNT + 1);
	modules_free(modules);
	return 0;
}
