#include "runtime/hotspot/structs.h"

#include "base/containers/hash.h"

#define ENTRY_LIMIT 4096
#define NAME_LIMIT 128
#define DEFAULT_CODE_ALIGNMENT 32

/* The tables do not tell how frames are laid out or numbers are packed, so each was tested. */
static const unsigned versions[] = { 11, 17, 21, 25 };

#define AT(member) offsetof(struct vm_structs, member)

/* A type's name alone stands for its size. */
static const struct field {
	size_t at;
	const char *name;
	unsigned first, last; /* the versions that have it; 0 for no bound */
} fields[] = {
	{ AT(flags), "JVMFlag::flags" },
	{ AT(flag_count), "JVMFlag::numFlags" },
	{ AT(flag_size), "JVMFlag" },
	{ AT(flag_name), "JVMFlag::_name" },
	{ AT(flag_value), "JVMFlag::_addr" },
	{ AT(heaps), "CodeCache::_heaps" },
	{ AT(array_length), "GenericGrowableArray::_len", .last = 11 },
	{ AT(array_length), "GrowableArrayBase::_len", 17 },
	{ AT(array_data), "GrowableArray<int>::_data" },
	{ AT(heap_memory), "CodeHeap::_memory" },
	{ AT(heap_map), "CodeHeap::_segmap" },
	{ AT(heap_shift), "CodeHeap::_log2_segment_size" },
	{ AT(space_low), "VirtualSpace::_low" },
	{ AT(space_end), "VirtualSpace::_high_boundary" },
	{ AT(block_size), "HeapBlock" },
	{ AT(block_used), "HeapBlock::Header::_used" },
	{ AT(blob_name), "CodeBlob::_name" },
	{ AT(blob_size), "CodeBlob::_size" },
	{ AT(blob_frame_size), "CodeBlob::_frame_size" },
	{ AT(blob_code), "CodeBlob::_code_begin", .last = 21 },
	{ AT(blob_code), "CodeBlob::_code_offset", 25 },
	{ AT(blob_relocations), "CodeBlob::_relocation_size", 25 },
	{ AT(blob_mutable), "CodeBlob::_mutable_data", 25 },
	{ AT(compile_id), "nmethod::_compile_id" },
	{ AT(method), "CompiledMethod::_method", .last = 21 },
	{ AT(method), "nmethod::_method", 25 },
	{ AT(immutable), "nmethod::_immutable_data", 25 },
	{ AT(metadata), "nmethod::_metadata_offset", .last = 21 },
	{ AT(descriptors), "nmethod::_scopes_pcs_offset" },
	{ AT(descriptors_end), "nmethod::_dependencies_offset", .last = 21 },
	{ AT(descriptors_end), "nmethod::_scopes_data_offset", 25 },
	{ AT(scopes), "CompiledMethod::_scopes_data_begin", .last = 21 },
	{ AT(scopes), "nmethod::_scopes_data_offset", 25 },
	{ AT(deopt_handler), "CompiledMethod::_deopt_handler_begin", .last = 21 },
	{ AT(deopt_handler), "nmethod::_deopt_handler_offset", 25 },
	{ AT(deopt_mh_handler), "CompiledMethod::_deopt_mh_handler_begin", .last = 21 },
	{ AT(deopt_mh_handler), "nmethod::_deopt_mh_handler_offset", 25 },
	{ AT(stubs), "nmethod::_stub_offset" },
	{ AT(original_pc), "nmethod::_orig_pc_offset" },
	{ AT(null_checks), "nmethod::_nul_chk_table_offset" },
	{ AT(null_checks_end), "nmethod::_nmethod_end_offset", .last = 21 },
	{ AT(null_checks_end), "nmethod::_handler_table_offset", 25 },
	{ AT(descriptor_size), "PcDesc" },
	{ AT(descriptor_pc), "PcDesc::_pc_offset" },
	{ AT(descriptor_scope), "PcDesc::_scope_decode_offset" },
	{ AT(interpreter), "AbstractInterpreter::_code" },
	{ AT(queue_buffer), "StubQueue::_stub_buffer" },
	{ AT(queue_end), "StubQueue::_queue_end" },
	{ AT(codelet_header), "InterpreterCodelet" },
	{ AT(codelet_size), "InterpreterCodelet::_size" },
	{ AT(codelet_name), "InterpreterCodelet::_description" },
	{ AT(call_stub_return), "StubRoutines::_call_stub_return_address" },
	{ AT(const_method), "Method::_constMethod" },
	{ AT(const_method_size), "ConstMethod" },
	{ AT(method_flags), "ConstMethod::_flags", .last = 17 },
	{ AT(method_flags), "ConstMethod::_flags._flags", 21 },
	{ AT(method_pool), "ConstMethod::_constants" },
	{ AT(method_name), "ConstMethod::_name_index" },
	{ AT(code_size), "ConstMethod::_code_size" },
	{ AT(pool_size), "ConstantPool" },
	{ AT(pool_length), "ConstantPool::_length" },
	{ AT(pool_holder), "ConstantPool::_pool_holder" },
	{ AT(source_name), "InstanceKlass::_source_file_name_index", .last = 11 },
	{ AT(source_name), "ConstantPool::_source_file_name_index", 17 },
	{ AT(class_name), "Klass::_name" },
	{ AT(class_pool), "InstanceKlass::_constants" },
	{ AT(symbol_length), "Symbol::_length" },
	{ AT(symbol_body), "Symbol::_body[0]" },
};

static uint64_t name_hash(struct text name)
{
	return hash_bytes(name.data, name.length, 0);
}

/* Adds the string that the pointer at `address` leads to. */
static bool name_add(struct remote *remote, uint64_t address, struct buffer *out)
{
	return remote_add_string(remote, remote_word(remote, address), NAME_LIMIT, out);
}

/* Fills `values` by the hashes of names such as those in `fields`. */
static void tables_read(struct runtime_process *process, struct map *values)
{
	struct remote *remote = &process->remote;
	AUTO_BUFFER struct buffer name = { 0 };
	struct hotspot_layout at;

	memcpy(&at, process->target.layout, sizeof(at));
#define LOAD(symbol) at.symbol = remote_word(remote, process->target.bias + at.symbol);
	TABLE_SYMBOLS(LOAD)
	for (uint64_t i = 0; i < ENTRY_LIMIT; i++, name.length = 0) {
		uint64_t entry = at.Structs + i * at.StructEntryArrayStride;

		if (!name_add(remote, entry + at.StructEntryTypeNameOffset, &name))
			break;
		buffer_add_string(&name, "::");
		name_add(remote, entry + at.StructEntryFieldNameOffset, &name);
		map_insert(values, name_hash(buffer_text(&name)))->number =
			remote_word(remote, entry + at.StructEntryAddressOffset) ?:
				remote_word(remote, entry + at.StructEntryOffsetOffset);
	}
	for (uint64_t i = 0; i < ENTRY_LIMIT; i++, name.length = 0) {
		uint64_t entry = at.Types + i * at.TypeEntryArrayStride;

		if (!name_add(remote, entry + at.TypeEntryTypeNameOffset, &name))
			break;
		map_insert(values, name_hash(buffer_text(&name)))->number =
			remote_word(remote, entry + at.TypeEntrySizeOffset);
	}
}

static bool value_find(const struct map *values, const char *name, uint64_t *value)
{
	const struct map_entry *entry = map_find(values, name_hash(text_of(name)));

	*value = entry ? entry->number : 0;
	return entry;
}

/* False if this version lacks a field. */
static bool fields_take(const struct map *values, struct vm_structs *structs)
{
	for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
		if (structs->version >= field->first &&
		    (!field->last || structs->version <= field->last) &&
		    !value_find(values, field->name, (uint64_t *)((char *)structs + field->at)))
			return false;
	return true;
}

static void flags_read(struct remote *remote, struct vm_structs *structs)
{
	uint64_t count = MIN_OF(remote_word(remote, structs->flag_count), ENTRY_LIMIT);
	uint64_t flag = remote_word(remote, structs->flags);
	AUTO_BUFFER struct buffer name = { 0 };

	structs->code_alignment = DEFAULT_CODE_ALIGNMENT;
	for (; count--; flag += structs->flag_size, name.length = 0) {
		uint64_t value = remote_word(remote, flag + structs->flag_value);

		name_add(remote, flag + structs->flag_name, &name);
		if (text_is(buffer_text(&name), "DebugNonSafepoints"))
			structs->describes_all_code = remote_number(remote, value, 1);
		if (text_is(buffer_text(&name), "CodeEntryAlignment"))
			structs->code_alignment = remote_u16(remote, value) ?: 1;
	}
}

static bool version_is_known(unsigned version)
{
	for (size_t i = 0; i < COUNT_OF(versions); i++)
		if (versions[i] == version)
			return true;
	return false;
}

bool vm_structs_read(struct runtime_process *process, struct vm_structs *structs,
		     struct buffer *problem)
{
	CLEANUP(map_free) struct map values = { 0 };
	AUTO_BUFFER struct buffer name = { 0 };
	struct remote *remote = &process->remote;
	uint64_t version, release;

	tables_read(process, &values);
	value_find(&values, "Abstract_VM_Version::_vm_major_version", &version);
	value_find(&values, "Abstract_VM_Version::_s_vm_release", &release);
	structs->version = (unsigned)remote_int(remote, version);
	/* Java 8 calls itself 25, but lacks many fields. */
	if (version_is_known(structs->version) && fields_take(&values, structs)) {
		flags_read(remote, structs);
		return true;
	}
	name_add(remote, release, &name);
	if (!remote->refusal && !remote->is_gone)
		buffer_format_printable(problem,
					"its version is %s, and perch reads 11, 17, 21 and 25",
					name.length ? buffer_string(&name) : "not known");
	return false;
}
