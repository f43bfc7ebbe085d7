/* Opens what is probed: its functions, its global variables and its debug information. */
#include "binary/dwarf/source_file.h"
#include "binary/elf/demangle.h"
#include "binary/elf/image_symbols.h"
#include "binary/elf/relocate.h"
#include "binary/kallsyms.h"
#include "binary/module_private.h"
#include "binary/probe/probe_private.h"

static void function_add(struct probe_target *target, struct text name, uint64_t address,
			 uint64_t size, bool is_indirect)
{
	AUTO_BUFFER struct buffer shown = { 0 };
	const char *raw = strings_intern(&target->texts, name);

	vector_push(&target->functions,
		    (struct probe_function){
			    raw,
			    !target->keeps_mangled && demangle(raw, false, &shown) ?
				    strings_intern(&target->texts, buffer_text(&shown)) :
				    raw,
			    address, size, is_indirect });
}

static struct error *image_functions_add(struct probe_target *target, const struct image *image,
					 unsigned type)
{
	struct image_table table;
	GElf_Sym entry;

	TRY(image_table_open(image, type, &table));
	for (size_t i = 0; i < table.count; i++) {
		const char *name = image_table_entry(&table, i, &entry);
		unsigned kind = name && entry.st_shndx ? GELF_ST_TYPE(entry.st_info) : STT_FILE;
		struct text bare = { name, name ? strcspn(name, "@") : 0 };

		if (kind == STT_FUNC || kind == STT_GNU_IFUNC)
			function_add(target, bare, entry.st_value, entry.st_size,
				     kind == STT_GNU_IFUNC);
		if (kind == STT_OBJECT && GELF_ST_BIND(entry.st_info) != STB_LOCAL)
			map_insert(&target->globals,
				   (uintptr_t)strings_intern(&target->texts, bare))
				->number = entry.st_value;
		if (name && !strcmp(name, "_text"))
			target->text_start = entry.st_value;
	}
	return NULL;
}

/* A kernel module is not linked, so its sections are laid one after another, as `layout` says. */
static struct error *module_functions_add(struct probe_target *target, struct symbols *layout)
{
	AUTO_VECTOR VECTOR(uint64_t) starts = { 0 };
	struct image_table table;
	uint64_t end = 0;
	GElf_Sym entry;

	vector_push(&starts, 0);
	for (struct image_section section = { 0 }; image_next_section(target->debug, &section);) {
		vector_push(&starts, end);
		end += section.header.sh_flags & SHF_EXECINSTR ?
			       (uint32_t)section.header.sh_size + 1 :
			       0;
	}
	TRY(image_table_open(target->debug, SHT_SYMTAB, &table));
	for (size_t i = 0; i < table.count; i++) {
		const char *name = image_table_entry(&table, i, &entry);

		if (!name || GELF_ST_TYPE(entry.st_info) != STT_FUNC || !entry.st_shndx ||
		    entry.st_shndx >= starts.count || text_starts(text_of(name), "__pfx_"))
			continue;
		uint64_t start = starts.items[entry.st_shndx] + entry.st_value;

		symbols_add(layout, start, entry.st_size, name, RANK_GLOBAL);
		function_add(target, text_of(name), RELOCATION_BASE + start, entry.st_size, false);
	}
	return NULL;
}

/* `rest` follows the name on a line of the kernel's list of symbols. */
static bool is_of_target(const struct probe_target *target, struct text rest)
{
	rest = text_after(text_trim(rest), 1);
	rest.length -= rest.length > 0;
	return !target->kernel_module || text_is(rest, target->kernel_module);
}

static struct error *kernel_functions_add(struct probe_target *target)
{
	AUTO_BUFFER struct buffer list = { 0 };

	TRY(kallsyms_read("/proc/kallsyms", false, &list));
	for (struct text rest = buffer_text(&list), line, address, kind, name;
	     text_line(&rest, &line);)
		if (text_word(&line, &address) && text_word(&line, &kind) &&
		    text_word(&line, &name) && strchr("tTwW", *kind.data) &&
		    !text_starts(name, "__pfx_") && is_of_target(target, line))
			function_add(target, name, target->functions.count, 0, false);
	if (target->kernel_module && !target->functions.count)
		return error_new("no module %s is loaded; load it, or give the path of its file",
				 target->kernel_module);
	return NULL;
}

static int function_compare(const void *a, const void *b)
{
	const struct probe_function *left = a, *right = b;

	return COMPARE(left->address, right->address) ?: strcmp(left->name, right->name);
}

struct error *probe_target_open(struct probe_target *target)
{
	if (!target->module)
		return kernel_functions_add(target);
	struct module_state *state = state_of(target->module);

	state->root = target->root;
	module_need(state, PART_DEBUG);
	target->binary = target->kernel_module ? state->binary ?: state->debug : state->binary;
	if (!target->binary && target->kernel_module && *target->module->path == '[')
		return kernel_functions_add(target);
	if (!target->binary)
		return error_new("%s", module_problem(target->module) ?: "the file cannot be read");
	target->debug =
		state->debug && !target->binary->has_debug_info ? state->debug : target->binary;
	CLEANUP(symbols_free) struct symbols layout = { 0 };
	const struct arch *arch = arch_by_machine(target->binary->machine);

	if (!arch || arch->word_size != sizeof(uint64_t) ||
	    (target->binary->type == ET_REL) != !!target->kernel_module)
		return error_new("%s is no %s for x86-64 or aarch64", target->binary->path,
				 target->kernel_module ? "kernel module" : "program or library");
	if (target->kernel_module) {
		TRY(module_functions_add(target, &layout));
	} else {
		TRY(image_functions_add(target, target->binary, SHT_DYNSYM));
		TRY(image_functions_add(
			target, target->binary->has_symbols ? target->binary : target->debug,
			SHT_SYMTAB));
	}
	vector_sort(&target->functions, function_compare);
	if (!target->debug->has_debug_info)
		return NULL;
	struct source_input input = module_source_input(state, target->debug);

	input.with_locations = true;
	input.symbols = &layout;
	warnings_absorb(target->warnings, error_prefix(source_file_open(&input, &target->source),
						       "cannot use the debug information in %s",
						       target->debug->path));
	return NULL;
}

void probe_target_close(struct probe_target *target)
{
	source_file_close(target->source);
	vector_free(&target->sites);
	vector_free(&target->variables);
	vector_free(&target->functions);
	map_free(&target->globals);
	strings_free(&target->texts);
}

const struct probe_function *probe_function_at(const struct probe_target *target, uint64_t address)
{
	vector_each(function, &target->functions)
		if (address - function->address < function->size)
			return function;
	return NULL;
}
