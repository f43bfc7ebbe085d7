#include "binary/running_kernel.h"
#include "cmd/commands.h"

struct settings {
	bool is_verbose;
} DESIGNATED;

static void symbol_format(const struct running_kernel *kernel, const struct kernel_symbol *symbol,
			  struct buffer *out)
{
	const struct kernel_part *part = symbol->module.length ? NULL : kernel->parts.items;

	vector_each(each, &kernel->parts)
		part = text_is(symbol->module, each->name) ? each : part;
	/* BPF programs and the like are of no part. */
	struct text name = part ? text_of(part->name) : symbol->module;
	uint64_t base = part && symbol->module.length ? part->start : 0;

	buffer_format(out, "%.*s: %.*s %.*s %#lx-%#lx (%#lx-%#lx)\n", TEXT_ARGS(symbol->name),
		      TEXT_ARGS(name), TEXT_ARGS(part ? text_of(part->path) : name), symbol->start,
		      symbol->end, symbol->start - base, symbol->end - base);
}

static struct error *kallsyms_run(void *settings, struct invocation *invocation)
{
	CLEANUP(running_kernel_free) struct running_kernel kernel = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };

	if (!invocation->operands[0])
		return error_new("kallsyms needs the name of a symbol, such as schedule");
	TRY(running_kernel_read(&kernel));
	if (((struct settings *)settings)->is_verbose)
		command_say("/proc/kallsyms has %zu symbols, of the kernel and %zu modules",
			    kernel.symbols.count, kernel.parts.count - 1);
	for (char **word = invocation->operands; *word; word++) {
		for (struct text rest = text_of(*word), name; text_split(&rest, ',', &name);) {
			size_t start = out.length;

			vector_each(symbol, &kernel.symbols) {
				if (text_equal(symbol->name, name))
					symbol_format(&kernel, symbol, &out);
			}
			if (out.length > start)
				continue;
			buffer_add_printable(&out, name);
			buffer_add_string(&out, ": not found\n");
		}
	}
	return command_print(&out);
}

static const struct option options[] = {
	{ 'v', "verbose", NULL, "Also say how many symbols were read.", SETTING(is_verbose) },
	{ 0 },
};

const struct command kallsyms_command = {
	.syntax = { .command = "kallsyms",
		    .groups = (const struct option_group[]){ { "Options", options }, { 0 } } },
	.summary = "Show where symbols of the running kernel are.",
	.operands = "SYMBOL[,SYMBOL...]",
	.examples = "perch kallsyms schedule,vfs_read\n",
	.settings_size = sizeof(struct settings),
	.run = kallsyms_run,
};
