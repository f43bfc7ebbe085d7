/* From an address to the blob of generated code that holds it. */
#include "runtime/hotspot/jvm.h"

/* A heap's map has a byte for each segment: how far to go back towards the start of its block. */
#define SEGMENT_FREE 0xff
#define HOP_LIMIT 16384
#define BLOB_SIZE_LIMIT (64 * MIB)
#define FRAME_SIZE_LIMIT MIB
#define CODELET_LIMIT 1024
#define ROUTINE_LIMIT 2048
#define NAME_LIMIT 128

/* StubCodeDesc, which the tables do not describe. */
struct routine {
	uint64_t next, group, name, start, end;
};

/* By the starts of their names. */
static const struct {
	const char *name;
	enum blob_kind kind;
} kinds[] = {
	{ "nmethod", BLOB_COMPILED },
	{ "native nmethod", BLOB_NATIVE },
	{ "Interpreter", BLOB_INTERPRETER },
	{ "I2C/C2I adapters", BLOB_ADAPTERS },
	{ "MethodHandles adapters", BLOB_METHOD_HANDLES },
	{ "vtable chunks", BLOB_DISPATCH },
	{ "InlineCacheBuffer", BLOB_DISPATCH },
	{ "StubRoutines", BLOB_ROUTINES },
};

static void heaps_read(struct jvm *jvm)
{
	const struct vm_structs *at = &jvm->structs;
	struct remote *remote = jvm->remote;
	uint64_t array = remote_word(remote, at->heaps);
	uint64_t items = remote_word(remote, array + at->array_data);

	jvm->heap_count = MIN_OF((size_t)remote_int(remote, array + at->array_length), HEAP_LIMIT);
	for (size_t i = 0; i < jvm->heap_count; i++) {
		uint64_t heap = remote_word(remote, items + 8 * i);

		jvm->heaps[i] = (struct code_heap){
			remote_word(remote, heap + at->heap_memory + at->space_low),
			remote_word(remote, heap + at->heap_memory + at->space_end),
			remote_word(remote, heap + at->heap_map + at->space_low),
			remote_int(remote, heap + at->heap_shift) & 31,
		};
	}
}

/* All heaps are made before the first code. */
static const struct code_heap *heap_find(struct jvm *jvm, uint64_t address)
{
	if (!jvm->heap_count)
		heaps_read(jvm);
	for (const struct code_heap *heap = jvm->heaps; heap < jvm->heaps + jvm->heap_count; heap++)
		if (address >= heap->start && address < heap->end)
			return heap;
	return NULL;
}

bool code_cache_holds(struct jvm *jvm, uint64_t address)
{
	return heap_find(jvm, address);
}

static uint64_t blob_start(struct jvm *jvm, uint64_t address)
{
	const struct code_heap *heap = heap_find(jvm, address);
	uint64_t segment = heap ? (address - heap->start) >> heap->shift : 0;
	uint8_t back;

	for (unsigned hops = 0; heap && hops < HOP_LIMIT; hops++, segment -= back) {
		if (!remote_read(jvm->remote, heap->map + segment, &back, 1) ||
		    back == SEGMENT_FREE || back > segment)
			break;
		if (!back)
			return heap->start + (segment << heap->shift) + jvm->structs.block_size;
	}
	return 0;
}

uint64_t blob_check(struct jvm *jvm, uint64_t start)
{
	const struct vm_structs *at = &jvm->structs;
	struct remote *remote = jvm->remote;

	if (remote_number(remote, start - at->block_size + at->block_used, 1) != 1)
		return 0;
	/* In a blob that is no nmethod, the place of the compile id holds some of its code. */
	return hash_pair(remote_word(remote, start + at->blob_name),
			 remote_number(remote, start + at->compile_id, 4) << 32 |
				 remote_number(remote, start + at->blob_size, 4));
}

uint64_t blob_address(struct jvm *jvm, const struct blob *blob, uint64_t field, uint64_t base)
{
	return jvm->structs.version < 25 ?
		       remote_word(jvm->remote, blob->start + field) :
		       base + (uint64_t)remote_int(jvm->remote, blob->start + field);
}

bool blob_find(struct jvm *jvm, uint64_t address, struct blob *blob, struct buffer *name)
{
	const struct vm_structs *at = &jvm->structs;
	AUTO_BUFFER struct buffer own_name = { 0 };
	struct remote *remote = jvm->remote;
	uint64_t start = blob_start(jvm, address);

	if (!start)
		return false;
	uint32_t size = (uint32_t)remote_int(remote, start + at->blob_size);
	uint32_t words = (uint32_t)remote_int(remote, start + at->blob_frame_size);

	*blob = (struct blob){ start,
			       0,
			       start + size,
			       blob_check(jvm, start),
			       words < FRAME_SIZE_LIMIT / 8 ? 8 * words : 0,
			       BLOB_OTHER };
	blob->code = blob_address(jvm, blob, at->blob_code, start);
	name = name ?: &own_name;
	if (!blob->check || size > BLOB_SIZE_LIMIT || blob->code < start || address < blob->code ||
	    address >= blob->end ||
	    !remote_add_string(remote, remote_word(remote, start + at->blob_name), NAME_LIMIT,
			       name))
		return false;
	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		if (text_starts(buffer_text(name), kinds[i].name))
			blob->kind = kinds[i].kind;
	return true;
}

/* The interpreter is whole before any of it runs. */
static void codelets_read(struct jvm *jvm)
{
	const struct vm_structs *at = &jvm->structs;
	AUTO_BUFFER struct buffer name = { 0 };
	struct remote *remote = jvm->remote;
	uint64_t queue = remote_word(remote, at->interpreter);
	uint64_t start = remote_word(remote, queue + at->queue_buffer);
	uint64_t end = start + (uint32_t)remote_int(remote, queue + at->queue_end);

	for (uint32_t size; start < end && jvm->codelets.count < CODELET_LIMIT; start += size) {
		size = (uint32_t)remote_int(remote, start + at->codelet_size);
		name.length = 0;
		if (!size ||
		    !remote_add_string(remote, remote_word(remote, start + at->codelet_name),
				       NAME_LIMIT, &name))
			return;
		vector_push(
			&jvm->codelets,
			(struct codelet){ align_up(start + at->codelet_header, at->code_alignment),
					  start + size,
					  text_starts(buffer_text(&name), "method entry point") });
	}
}

const struct codelet *codelet_find(struct jvm *jvm, uint64_t address)
{
	if (!jvm->codelets.count)
		codelets_read(jvm);
	size_t count = array_count_to(jvm->codelets.items, jvm->codelets.count, start, address);

	return count && address < jvm->codelets.items[count - 1].end ?
		       &jvm->codelets.items[count - 1] :
		       NULL;
}

uint64_t routine_find(struct jvm *jvm, uint64_t address, struct buffer *name)
{
	struct routine routine = { jvm->stub_list ? remote_word(jvm->remote, jvm->stub_list) : 0 };

	for (unsigned count = 0;
	     count < ROUTINE_LIMIT && HEAP_FETCH(jvm->remote, routine, routine.next); count++)
		if (address >= routine.start && address < routine.end)
			return remote_add_string(jvm->remote, routine.name, NAME_LIMIT, name) ?
				       routine.start :
				       0;
	return 0;
}
