#include "binary/disasm/call_site.h"

#include "binary/cfi/cfi_infer.h"
#include "binary/disasm/instruction.h"
#include "binary/module_private.h"

/* Without its prefixes, which do not change where it ends. */
#define X86_CALL_SIZE_LIMIT 7
#define AARCH64_CALL_SIZE 4

/* The segment that holds `offset`, with offsets for addresses. Empty if it is not at hand. */
static struct section segment_of(struct module *module, uint64_t offset, const struct arch **arch)
{
	const struct module_state *state = state_of(module);
	bool is_binary = module_is(module, TRAIT_ELF);
	struct code code = is_binary ? module_code(module, offset) : (struct code){ 0 };

	*arch = code.size ? arch_by_machine(state->binary->machine) : NULL;
	if (!*arch)
		return (struct section){ 0 };
	/* A segment lies in the file's bytes at its offset, so all before it can be read too. */
	return (struct section){ code.bytes - offset, offset + code.size };
}

static bool arch_is_x86(const struct arch *arch)
{
	return arch && arch->elf_machine != EM_AARCH64;
}

enum call_site module_call_site(struct module *module, uint64_t offset)
{
	const struct arch *arch;
	struct section segment = segment_of(module, offset - 1, &arch);
	enum call_site site = SITE_NONE;
	struct instruction call;

	if (!arch)
		return SITE_UNKNOWN;
	size_t most = arch_is_x86(arch) ? X86_CALL_SIZE_LIMIT : AARCH64_CALL_SIZE;

	for (size_t size = 2; size <= MIN_OF(most, offset); size++) {
		struct code code = { segment.bytes + offset - size, size,
				     instruction_set_of(arch->elf_machine) };

		if (!instruction_decode(code, offset - size, &call) || call.flow != FLOW_CALL ||
		    call.length != size)
			continue;
		/* The end of a direct call's distance can read as an indirect call. */
		if (call.is_direct && call.target < state_of(module)->binary->bytes.length)
			return SITE_DIRECT;
		site = call.is_direct ? MAX_OF(site, SITE_DIRECT) : SITE_INDIRECT;
	}
	return site;
}

bool module_returns_from(struct module *module, uint64_t offset)
{
	const struct arch *arch;
	struct section segment = segment_of(module, offset - 1, &arch);
	struct cfi_row row;

	return !arch_is_x86(arch) || cfi_infer_x86(&segment, arch, offset, true, &row);
}

bool module_is_after_clone(struct module *module, uint64_t offset)
{
	const struct arch *arch;
	struct section segment = segment_of(module, offset, &arch);

	return arch_is_x86(arch) && cfi_is_after_clone_x86(&segment, offset);
}

bool module_opens_record(struct module *module, uint64_t offset)
{
	const struct arch *arch;
	struct section segment = segment_of(module, offset, &arch);
	struct cursor in = section_cursor(&segment, offset);
	struct text code = { (const char *)in.at, in.left };

	if (!arch_is_x86(arch))
		return true;
	if (text_starts(code, "\xf3\x0f\x1e")) /* endbr64 or endbr32 */
		code = text_after(code, 4);
	/* push %rbp; mov %rsp,%rbp, which has two encodings. */
	return text_starts(code, arch->word_size == 8 ? "\x55\x48\x89\xe5" : "\x55\x89\xe5") ||
	       text_starts(code, arch->word_size == 8 ? "\x55\x48\x8b\xec" : "\x55\x8b\xec");
}

void module_load_entry(struct module_state *state)
{
	struct text name = text_of(state->module.name);
	const struct image *binary = module_binary(state);
	AUTO_ELF Elf *elf = binary ? elf_of_bytes(binary->bytes) : NULL;
	GElf_Ehdr header = { 0 };
	GElf_Phdr segment;
	bool is_static = binary && gelf_getehdr(elf, &header) && header.e_entry &&
			 segments_offset(&binary->segments, header.e_entry, &state->entry);

	for (int i = 0; is_static && gelf_getphdr(elf, i, &segment); i++)
		is_static = segment.p_type != PT_INTERP;
	state->holds_c_library = is_static || text_starts(name, "libc.so") ||
				 text_starts(name, "libc-2.") || text_starts(name, "libpthread");
}

bool module_holds_c_library(struct module *module)
{
	module_need(state_of(module), PART_ENTRY);
	return state_of(module)->holds_c_library;
}

bool module_is_near_entry(struct module *module, uint64_t offset)
{
	module_need(state_of(module), PART_ENTRY);
	return state_of(module)->entry && offset - state_of(module)->entry < ENTRY_CODE_SIZE;
}
