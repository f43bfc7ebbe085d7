/* Which version of V8 a binary holds, how its objects are laid out, and where its builtins lie. */
#include "binary/elf/image_symbols.h"
#include "runtime/v8/v8_private.h"

#define CONSTANT_PREFIX "v8dbg_"
#define VERSION_PREFIX "_ZN2v88internal7Version6"
#define SIZES_SYMBOL "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE"
#define BUILTIN_ALIGNMENT 32
/* They take about 2 MB. */
#define BUILTINS_SIZE_LIMIT (8 * MIB)

_Static_assert(sizeof(struct v8_layout) <= sizeof(((struct heap_target *)0)->layout),
	       "a process has room for it");

/* What each version's constants leave out. */
static const struct v8_layout rows[] = {
	{ .major = 10,
	  .minor = 2, /* Node.js 18 */
	  .page_flags = 8,
	  .type_first_function = 2065,
	  .type_last_function = 2080,
	  .scope_type_function = 2,
	  .scope_flags = 12,
	  .bytecode_positions = 32,
	  .code_data = 16,
	  .code_positions = 24,
	  .index_literals = 2,
	  .index_shared = 6,
	  .index_inlinings = 7 },
	{ .major = 11,
	  .minor = 3, /* Node.js 20 */
	  .page_flags = 8,
	  .type_first_function = 2066,
	  .type_last_function = 2081,
	  .scope_type_function = 2,
	  .scope_flags = 12,
	  .bytecode_positions = 32,
	  .code_data = 16,
	  .code_positions = 24,
	  .code_start = 40,
	  .code_flags = 48,
	  .code_size = 56 },
	{ .major = 12,
	  .minor = 4, /* Node.js 22 */
	  .scope_type_function = 2,
	  .scope_flags = 12,
	  .bytecode_positions = 24,
	  .code_data = 8,
	  .code_positions = 16,
	  .instructions_relocations = 16 },
	{ .major = 13,
	  .minor = 6, /* Node.js 24 */
	  .scope_type_function = 4,
	  .scope_flags = 8,
	  .scope_start = 32,
	  .bytecode_positions = 24,
	  .code_data = 8,
	  .code_positions = 16,
	  .instructions_relocations = 16,
	  .safepoint_count = 4 },
};

#define FIELD(name) offsetof(struct v8_layout, name), sizeof(rows[0].name)

/* A name ends before the constant's C++ type, which versions spell in different ways. */
static const struct constant {
	const char *prefix;
	uint16_t offset, size;
	bool is_optional;
} constants[] = {
	{ "type_Map__", FIELD(type_map) },
	{ "type_SharedFunctionInfo__", FIELD(type_shared) },
	{ "type_SharedFunctionInfoWrapper__", FIELD(type_shared_wrapper), true },
	{ "type_ScopeInfo__", FIELD(type_scope) },
	{ "type_Script__", FIELD(type_script) },
	{ "type_DebugInfo__", FIELD(type_debug_info) },
	{ "type_BytecodeArray__", FIELD(type_bytecode) },
	{ "type_InterpreterData__", FIELD(type_interpreter_data) },
	{ "type_Code__", FIELD(type_code) },
	{ "type_InstructionStream__", FIELD(type_instructions), true },
	{ "FirstJSFunctionType", FIELD(type_first_function) },
	{ "LastJSFunctionType", FIELD(type_last_function) },
	{ "CodeKindBaseline", FIELD(kind_baseline) },
	{ "frametype_WasmFrame", FIELD(frame_type_wasm) },
	{ "class_JSFunction__shared__", FIELD(closure_shared) },
	{ "class_SharedFunctionInfo__name_or_scope_info__", FIELD(shared_name) },
	{ "class_SharedFunctionInfo__script_", FIELD(shared_script) },
	{ "scopeinfo_idx_first_vars", FIELD(scope_locals) },
	{ "class_BytecodeArray__data__", FIELD(bytecode_data) },
	{ "class_Code__flags__", FIELD(code_flags) },
	{ "class_Code__instruction_size__", FIELD(code_size) },
	{ "class_Code__instruction_start__Address", FIELD(code_start), true },
	{ "class_Code__instruction_start__uintptr_t", FIELD(instructions_data) },
	{ "class_InstructionStream__instruction_start__", FIELD(instructions_data) },
	{ "DeoptimizationDataLiteralArrayIndex", FIELD(index_literals) },
	{ "DeoptimizationDataSharedFunctionInfoIndex", FIELD(index_shared) },
	{ "DeoptimizationDataWrappedSharedFunctionInfoIndex", FIELD(index_shared) },
	{ "DeoptimizationDataInliningPositionsIndex", FIELD(index_inlinings) },
};

/* A variable that is 0 has no bytes in the file. */
static uint32_t number_at(const struct image *image, uint64_t address)
{
	struct text bytes = image_bytes_at(image, address);

	return bytes.length >= sizeof(uint32_t) ? load_u32(bytes.data) : 0;
}

static uint32_t number_named(const struct image *image, const char *name)
{
	return number_at(image, image_symbol_address(image, name));
}

static struct error *constants_read(const struct image *image, struct v8_layout *layout)
{
	struct image_table table = { 0 };
	GElf_Sym symbol;

	TRY(image_table_open(image, SHT_DYNSYM, &table));
	for (size_t i = 0; i < table.count; i++) {
		const char *name = image_table_entry(&table, i, &symbol);

		if (!name || strncmp(name, CONSTANT_PREFIX, strlen(CONSTANT_PREFIX)))
			continue;
		struct text rest = text_of(name + strlen(CONSTANT_PREFIX));
		uint32_t value = number_at(image, symbol.st_value);

		for (const struct constant *each = constants;
		     each < constants + COUNT_OF(constants); each++)
			if (text_starts(rest, each->prefix))
				memcpy((char *)layout + each->offset, &value, each->size);
	}
	for (const struct constant *each = constants; each < constants + COUNT_OF(constants);
	     each++)
		if (!each->is_optional &&
		    !memcmp((char *)layout + each->offset, &(uint32_t){ 0 }, each->size))
			return error_new("its V8 does not export " CONSTANT_PREFIX "%s",
					 each->prefix);
	return NULL;
}

/* The table has three rows: for operands of one byte, of two and of four. */
static void bytecode_sizes_read(const struct image *image, struct v8_layout *layout)
{
	GElf_Sym symbol;

	if (!image_find_symbol(image, SIZES_SYMBOL, &symbol))
		return;
	struct text table = image_bytes_at(image, symbol.st_value);
	size_t count = symbol.st_size / 3;

	for (size_t i = 0; count <= BYTECODE_LIMIT && table.length >= 3 * count && i < count; i++)
		layout->bytecode_sizes[i] =
			(uint8_t)(table.data[i] | (uint8_t)(table.data[count + i] - table.data[i])
							  << 4);
}

/*
 * A stripped binary has no symbol for them. They are the code around the interpreter that has no
 * call frame information.
 */
static bool builtins_find(const struct image *image, const struct segment *segment,
			  struct v8_layout *layout)
{
	struct text rest = text_after(image->bytes, segment->offset),
		    code = text_take(&rest, MIN_OF(segment->size, rest.length));
	const char *dispatch = memmem(code.data, code.length, DISPATCH_CODE, strlen(DISPATCH_CODE));
	struct cfi *cfi = dispatch ? cfi_new(image->elf) : NULL;
	struct cfi_row row;

	if (!cfi)
		return false;
	uint64_t at = (uint64_t)(dispatch - code.data), start = at, end;

	start -= MIN_OF(start, (segment->address + start) % BUILTIN_ALIGNMENT);
	for (end = start; end < code.length && end - start < BUILTINS_SIZE_LIMIT &&
			  !cfi_find(cfi, segment->address + end, &row);)
		end += BUILTIN_ALIGNMENT;
	while (start >= BUILTIN_ALIGNMENT && end - start < BUILTINS_SIZE_LIMIT &&
	       !cfi_find(cfi, segment->address + start - 1, &row))
		start -= BUILTIN_ALIGNMENT;
	cfi_free(cfi);
	layout->builtins_start = (uint32_t)(segment->offset + start);
	layout->builtins_end = (uint32_t)(segment->offset + end);
	layout->dispatch = (uint32_t)(segment->offset + at);
	return at < end && end - start < BUILTINS_SIZE_LIMIT;
}

static struct error *v8_inspect(const struct image *image, void *out)
{
	struct v8_layout *layout = out;
	uint32_t major = number_named(image, VERSION_PREFIX "major_E");
	uint32_t minor = number_named(image, VERSION_PREFIX "minor_E");

	for (size_t i = 0; i < COUNT_OF(rows); i++)
		if (rows[i].major == major && rows[i].minor == minor)
			*layout = rows[i];
	if (!layout->major)
		return error_new(
			"it has V8 %u.%u, and perch reads 10.2, 11.3, 12.4 and 13.6, which "
			"are those of Node.js 18, 20, 22 and 24",
			major, minor);
	if (image->machine != EM_X86_64)
		return error_new("perch reads the frames of V8 only on x86-64");
	if (number_named(image, CONSTANT_PREFIX "TaggedSize") != sizeof(uint64_t))
		return error_new("its V8 compresses pointers");
	return NULL;
}

static struct error *v8_complete(const struct image *image, void *out)
{
	struct v8_layout *layout = out;

	TRY(constants_read(image, layout));
	layout->scope_locals = (uint8_t)(8 * (layout->scope_locals + 1));
	bytecode_sizes_read(image, layout);
	vector_each(segment, &image->segments)
		if (segment->is_executable && builtins_find(image, segment, layout))
			return NULL;
	return error_new("the interpreter of its V8 %u.%u was not found", layout->major,
			 layout->minor);
}

static void v8_clear(struct runtime_process *process)
{
	cache_clear(&((struct v8 *)process->own)->cache);
}

const struct runtime_ops v8_ops = {
	.kind = RUNTIME_V8,
	.name = "Node.js",
	.module = "[javascript]",
	.marker = CONSTANT_PREFIX "off_fp_function",
	.inspect = v8_inspect,
	.complete = v8_complete,
	.own_size = sizeof(struct v8),
	.clear = v8_clear,
	.step = v8_step,
	.role = v8_role,
};
