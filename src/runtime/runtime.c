#include "runtime/runtime.h"

#include "base/arch.h"
#include "binary/elf/image_symbols.h"

const struct runtime_ops *const runtime_list[] = {
	&python_ops, &hotspot_ops, &v8_ops, &ruby_ops, &php_ops, NULL,
};

static bool table_find(const struct image *image, unsigned type, const char *name, GElf_Sym *symbol)
{
	struct image_table table = { 0 };

	error_free(image_table_open(image, type, &table));
	/* If it is missing, the strings show that soonest. */
	if (!table.count || !memmem(table.names.data, table.names.length, name, strlen(name) + 1))
		return false;
	for (size_t i = 0; i < table.count; i++) {
		const char *found = image_table_entry(&table, i, symbol);

		if (found && symbol->st_shndx != SHN_UNDEF && !strcmp(found, name))
			return true;
	}
	return false;
}

bool image_find_symbol(const struct image *image, const char *name, GElf_Sym *symbol)
{
	return table_find(image, SHT_DYNSYM, name, symbol) ||
	       table_find(image, SHT_SYMTAB, name, symbol);
}

uint64_t image_symbol_address(const struct image *image, const char *name)
{
	GElf_Sym symbol;

	return image_find_symbol(image, name, &symbol) ? symbol.st_value : 0;
}

struct text image_bytes_at(const struct image *image, uint64_t address)
{
	uint64_t offset;

	return address && segments_offset(&image->segments, address, &offset) ?
		       text_after(image->bytes, offset) :
		       (struct text){ 0 };
}

/* Every binary is searched, and some have a million symbols. So it takes one pass for all. */
static const struct runtime_ops *table_find_runtime(const struct image *image, unsigned type)
{
	bool starts_marker[UINT8_MAX + 1] = { false };
	struct image_table table = { 0 };
	GElf_Sym symbol;

	for (const struct runtime_ops *const *ops = runtime_list; *ops; ops++)
		starts_marker[(uint8_t)(*ops)->marker[0]] = true;
	error_free(image_table_open(image, type, &table));
	for (size_t i = 0; i < table.count; i++) {
		const char *name = image_table_entry(&table, i, &symbol);

		if (!name || !starts_marker[(uint8_t)name[0]] || symbol.st_shndx == SHN_UNDEF)
			continue;
		for (const struct runtime_ops *const *ops = runtime_list; *ops; ops++)
			if (name[1] == (*ops)->marker[1] && !strcmp(name, (*ops)->marker))
				return *ops;
	}
	return NULL;
}

const struct runtime_ops *runtime_of_image(const struct image *image)
{
	return table_find_runtime(image, SHT_DYNSYM) ?: table_find_runtime(image, SHT_SYMTAB);
}

enum native_role native_role(const char *module, const char *symbol)
{
	enum native_role role = NATIVE_OTHER;

	for (const struct runtime_ops *const *ops = runtime_list; *ops && !role; ops++)
		role = (*ops)->role(module, symbol);
	return role;
}

void heap_walk_run(struct runtime_process *process, struct heap_walk *walk)
{
	walk->target = process->target;
	walk->remote = &process->remote;
	walk->count = 0;
	memset(walk->state, 0, sizeof(walk->state));
	for (unsigned steps = 1; process->ops->walk(walk); steps++)
		if (steps == HEAP_STEP_LIMIT) {
			heap_cut(walk);
			break;
		}
}
