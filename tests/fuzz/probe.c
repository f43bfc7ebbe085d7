/* Places and arguments for probes, from the symbols, SDT notes and DWARF of an ELF file. */
#include "binary/probe/probe_sites.h"
#include "fuzz.h"

/* The names are those of tests/workloads/probed.c. */
static const struct {
	struct probe_request request;
	const char *arguments;
} requests[] = {
	{ { .marker = "*" }, "" },
	{ { .function = "*" }, "$vars" },
	{ { .function = "weigh" }, "item->name:string item->sizes[1] item->high item->next->id" },
	{ { .function = "weigh", .offset = 4 }, "$params stock" },
	{ { .function = "tally", .is_return = true }, "$retval" },
	{ { .function = "weigh", .file = "probed.c", .line = 4 }, "$vars" },
	{ { .file = "probed.c", .line = 40 }, "first.sizes[2] words[0]:string" },
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct modules *modules = modules_new(&(struct module_options){});
	struct module_key key = { MODULE_FILE, text_of(fuzz_file(data, size)) };
	struct probe_target target = { modules_get(modules, &key), .is_kernel = size % 3 == 0 };
	bool is_open = !warnings_absorb(NULL, probe_target_open(&target));

	for (size_t i = 0; is_open && i < COUNT_OF(requests); i++) {
		struct probe_request request = requests[i].request;

		request.arguments = text_of(requests[i].arguments);
		if (!warnings_absorb(NULL, probe_sites_find(&target, &request, 16)) &&
		    !target.sites.count)
			abort();
	}
	probe_target_close(&target);
	modules_free(modules);
	return 0;
}
