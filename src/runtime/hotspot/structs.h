/*
 * The layout of HotSpot's structures. A JVM describes them itself, in the tables called VMStructs,
 * which it fills in when its library is loaded.
 */
#pragma once

#include "runtime/runtime.h"

/* The columns of those tables, each of which an exported variable locates. */
#define TABLE_SYMBOLS(X)                                                                           \
	X(Structs)                                                                                 \
	X(StructEntryArrayStride)                                                                  \
	X(StructEntryTypeNameOffset)                                                               \
	X(StructEntryFieldNameOffset)                                                              \
	X(StructEntryOffsetOffset)                                                                 \
	X(StructEntryAddressOffset)                                                                \
	X(Types)                                                                                   \
	X(TypeEntryArrayStride)                                                                    \
	X(TypeEntryTypeNameOffset)                                                                 \
	X(TypeEntrySizeOffset)

/* What the binary tells, in the linker's addresses. */
struct hotspot_layout {
#define DECLARE(name) uint64_t name;
	TABLE_SYMBOLS(DECLARE)
#undef DECLARE
	uint64_t stub_list; /* 0 if it is stripped */
};

/* Offsets of fields, addresses of static ones, and sizes of types. structs.c says which is what. */
struct vm_structs {
	uint64_t flags, flag_count, flag_size, flag_name, flag_value;
	uint64_t heaps, array_length, array_data, heap_memory, heap_map, heap_shift;
	uint64_t space_low, space_end, block_size, block_used;
	uint64_t blob_name, blob_size, blob_frame_size, blob_code, blob_relocations, blob_mutable;
	uint64_t compile_id, method, immutable, metadata, descriptors, descriptors_end, scopes;
	uint64_t stubs, deopt_handler, deopt_mh_handler, original_pc, null_checks, null_checks_end;
	uint64_t descriptor_size, descriptor_pc, descriptor_scope;
	uint64_t interpreter, queue_buffer, queue_end, codelet_header, codelet_size, codelet_name;
	uint64_t call_stub_return;
	uint64_t const_method, const_method_size, method_flags, method_pool, method_name, code_size;
	uint64_t pool_size, pool_length, pool_holder, source_name, class_name, class_pool;
	uint64_t symbol_length, symbol_body;

	unsigned version; /* such as 17 */
	bool describes_all_code; /* -XX:+DebugNonSafepoints */
	uint64_t code_alignment;
};

/*
 * False if the tables cannot be read, or are of an unknown version. For the latter, `problem` then
 * says so.
 */
bool vm_structs_read(struct runtime_process *process, struct vm_structs *structs,
		     struct buffer *problem);

static inline int32_t remote_int(struct remote *remote, uint64_t address)
{
	return (int32_t)remote_number(remote, address, sizeof(int32_t));
}

static inline uint16_t remote_u16(struct remote *remote, uint64_t address)
{
	return (uint16_t)remote_number(remote, address, sizeof(uint16_t));
}
