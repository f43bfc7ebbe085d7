/* Where a module's code lies in its file, and what the addresses in that code stand for. */
#include "binary/disasm/instruction.h"
#include "binary/elf/image_symbols.h"
#include "binary/module_private.h"

enum instruction_set instruction_set_of(unsigned elf_machine)
{
	if (elf_machine == EM_AARCH64)
		return INSTRUCTIONS_AARCH64;
	if (elf_machine == EM_386)
		return INSTRUCTIONS_X86_32;
	return elf_machine == EM_X86_64 ? INSTRUCTIONS_X86_64 : INSTRUCTIONS_UNKNOWN;
}

void module_load_code(struct module_state *state)
{
	const struct image *binary = module_binary(state);

	if (!binary)
		return;
	if (module_is(&state->module, TRAIT_ELF)) {
		vector_each(segment, &binary->segments)
			vector_push(&state->code,
				    (struct segment){ segment->offset, segment->offset,
						      segment->size });
		return;
	}
	module_need(state, PART_SYMBOLS); /* whose reader is free from then on */
	image_place_code(binary, &state->code);
}

struct code module_code(struct module *module, uint64_t offset)
{
	struct module_state *state = state_of(module);

	if (state->ops->code)
		return state->ops->code(state, offset);
	module_need(state, PART_CODE);
	vector_each(segment, &state->code) {
		struct text file = text_after(state->binary->bytes, segment->address);
		struct code code = { (const uint8_t *)file.data, MIN_OF(file.length, segment->size),
				     instruction_set_of(state->binary->machine) };

		if (offset - segment->offset >= code.size)
			continue;
		code = code_after(code, offset - segment->offset);
		code.address = offset;
		segments_address(&state->binary->segments, offset, &code.address);
		return code;
	}
	return (struct code){ 0 };
}

bool module_is_executable(struct module *module, uint64_t offset)
{
	const struct image *binary =
		module_is(module, TRAIT_FILE) ? module_binary(state_of(module)) : NULL;

	if (!binary)
		return true;
	vector_each(segment, &binary->segments)
		if (offset - segment->offset < segment->size)
			return segment->is_executable;
	return false;
}

struct error *module_code_error(struct module *module)
{
	const struct module_state *state = state_of(module);

	if (module->traits & TRAIT_ANONYMOUS)
		return error_new(
			"%s names code, but does not hold it; have the JIT write a jitdump",
			module->path);
	if (module->traits & TRAIT_SELF_NAMED)
		return error_new("the code of %s is in no file", module->name);
	if (state->fault)
		return error_new("%s", state->fault);
	if (module->traits & TRAIT_KERNEL && !state->binary)
		return error_new("the kernel's code is only in its vmlinux; install the kernel's "
				 "debug package, or give --vmlinux");
	if (!state->binary && state->lack)
		return error_new("%s", state->lack);
	return error_new("%s does not hold that code",
			 state->binary ? state->binary->path : module->path);
}

struct error *module_confirm(struct module *module, const struct symbol *symbol)
{
	struct module_state *state = state_of(module);

	if (!state->embedded || state->expected.size || !state->binary)
		return NULL;
	const struct symbol *found = module_file_symbol(state, symbol->start);

	if (!found || found->start != symbol->start || found->size != symbol->size ||
	    strcmp(found->raw_name, symbol->raw_name) != 0)
		return error_new("%s has no build-id, and its symbols are not the recorded ones; "
				 "record again",
				 module->path);
	state->is_confirmed = true;
	return NULL;
}

struct timespec module_time(struct module *module)
{
	if (module_is(module, TRAIT_RUNTIME))
		return (struct timespec){ state_of(module)->set->options.recorded_before,
					  NS_PER_SECOND - 1 };
	return module_has_binary(module) ? state_of(module)->binary->status.st_mtim :
					   (struct timespec){ 0 };
}

const struct symbol *module_symbol_at(struct module *module, uint64_t address, uint64_t *offset)
{
	*offset = address;
	if (!module_has_binary(module))
		return NULL;
	const struct segments *segments = &state_of(module)->binary->segments;

	if (!module_is(module, TRAIT_RELOCATABLE) && !segments_offset(segments, address, offset) &&
	    !segments_bss_offset(segments, address, offset))
		return NULL;
	return module_symbol(module, *offset);
}

static void slot_add(struct module_state *state, const struct image_table *dynamic,
		     const GElf_Rela *relocation)
{
	GElf_Sym entry;
	const char *name = image_table_entry(dynamic, GELF_R_SYM(relocation->r_info), &entry);
	uint64_t offset;
	const struct symbol *own =
		name ? NULL :
		       module_symbol_at(&state->module, (uint64_t)relocation->r_addend, &offset);

	if (name || (own && own->start == offset))
		map_insert(&state->slots, relocation->r_offset)->pointer =
			(void *)(name ?: own->raw_name);
}

void module_load_slots(struct module_state *state)
{
	struct image_table dynamic;
	uint64_t first = UINT64_MAX, end = 0;
	GElf_Rela relocation;

	module_need(state, PART_SYMBOLS); /* whose reader is free from then on */
	if (!module_is(&state->module, TRAIT_FILE) || !state->binary)
		return;
	error_free(image_table_open(state->binary, SHT_DYNSYM, &dynamic));
	for (struct image_section section = { 0 }; image_next_section(state->binary, &section);) {
		if (text_starts(text_of(section.name), ".got")) {
			first = MIN_OF(first, section.header.sh_addr);
			end = MAX_OF(end, section.header.sh_addr + section.header.sh_size);
		}
	}
	for (struct image_section section = { 0 }; image_next_section(state->binary, &section);) {
		Elf_Data *data = section.header.sh_type == SHT_RELA ?
					 elf_getdata(section.handle, NULL) :
					 NULL;

		for (int i = 0; data && gelf_getrela(data, i, &relocation); i++)
			if (relocation.r_offset >= first && relocation.r_offset < end)
				slot_add(state, &dynamic, &relocation);
	}
}

const char *module_slot_name(struct module *module, uint64_t address)
{
	module_need(state_of(module), PART_SLOTS);
	return map_get(&state_of(module)->slots, address);
}
