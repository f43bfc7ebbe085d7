#include "binary/running_kernel.h"

#include <sys/utsname.h>

#include "base/os/file.h"
#include "binary/kallsyms.h"
#include "binary/kernel_module.h"

char *kernel_module_name(const char *path)
{
	struct text file = text_basename(text_of(path));
	char *name = text_copy((struct text){ file.data, strcspn(file.data, ".") });

	for (char *dash = name; (dash = strchr(dash, '-'));)
		*dash = '_';
	return name;
}

struct module *running_module_get(struct modules *modules, const char *name, const char *path)
{
	AUTO_FREE char *shown = string_format("[%s]", name);

	return modules_get(
		modules,
		&(struct module_key){ MODULE_KERNEL_MODULE, text_of(path ?: shown),
				      path ? identify_file(path) : identify_kernel_module(name) });
}

static int symbol_compare(const void *left, const void *right)
{
	const struct kernel_symbol *a = left, *b = right;

	return COMPARE(a->start, b->start) ?: COMPARE(a->name.data, b->name.data);
}

static void symbols_parse(struct running_kernel *kernel, struct kernel_part *image)
{
	struct text rest = buffer_text(&kernel->text), line, address, kind;
	struct kernel_symbol symbol;

	while (text_line(&rest, &line)) {
		if (!text_word(&line, &address) || !text_word(&line, &kind) ||
		    !text_word(&line, &symbol.name) || !text_number(address, 16, &symbol.start))
			continue;
		symbol.module = text_trim(line);
		symbol.end = symbol.start;
		if (text_is(symbol.name, "_text") ||
		    (text_is(symbol.name, "_stext") && !image->start))
			image->start = symbol.start;
		if (text_is(symbol.name, "_etext"))
			image->end = symbol.start;
		vector_push(&kernel->symbols, symbol);
	}
	vector_sort(&kernel->symbols, symbol_compare);
	/* The list has no sizes. The last of a part gets the rest of its page. */
	for (size_t i = kernel->symbols.count; i--;) {
		struct kernel_symbol *each = &kernel->symbols.items[i];

		if (each == vector_last(&kernel->symbols) ||
		    !text_equal(each->module, each[1].module))
			each->end = align_up(each->start + 1, 4 * KIB);
		else
			each->end = each[1].start > each->start ? each[1].start : each[1].end;
	}
}

static void modules_add(struct running_kernel *kernel)
{
	AUTO_FREE char *list = file_read_value("/proc/modules");
	AUTO_VECTOR loaded_modules loaded = { 0 };
	struct utsname system = { 0 };

	uname(&system);
	struct modules *modules =
		modules_new(&(struct module_options){ .os_release = system.release });

	loaded_modules_parse(text_of(list ?: ""), &loaded);
	vector_each(each, &loaded) {
		AUTO_FREE char *name = text_copy(each->name);
		struct module *module = running_module_get(modules, name, NULL);
		AUTO_FREE char *path = kernel_module_path(state_of(module));

		vector_push(&kernel->parts,
			    (struct kernel_part){
				    arena_string(&kernel->arena, text_of(module->path)),
				    arena_string(&kernel->arena, text_of(path)), module->build_id,
				    each->start, each->start + each->size });
	}
	modules_free(modules);
}

struct error *running_kernel_read(struct running_kernel *kernel)
{
	struct kernel_part image = { "[kernel]", KERNEL_NAME, identify_kernel() };

	TRY(kallsyms_read("/proc/kallsyms", false, &kernel->text));
	symbols_parse(kernel, &image);
	if (!image.start)
		return error_new("the kernel hides its addresses; run as root, with "
				 "kernel.kptr_restrict below 2");
	vector_push(&kernel->parts, image);
	modules_add(kernel);
	return NULL;
}

void running_kernel_free(struct running_kernel *kernel)
{
	vector_free(&kernel->parts);
	vector_free(&kernel->symbols);
	buffer_free(&kernel->text);
	arena_free(&kernel->arena);
}
