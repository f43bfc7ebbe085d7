/* Where Ruby keeps things, and the reads of its objects that the walk and the naming share. */
#pragma once

#include "runtime/heap_walk.h"

struct ruby_layout {
	/* From the binary, by ruby_inspect(). Addresses are the linker's, or 0 if not known. */
	__u64 vm; /* of ruby_current_vm_ptr, or with `vm_is_in_slot` of a pointer to that */
	__u64 symbols; /* ruby_global_symbols */
	__u64 resume; /* where vm_exec() goes on after a longjmp */
	__u64 code_start, code_size;
	__u32 vm_collector, collector_flags; /* offsets on the way to the bit "during_gc" */
	bool vm_is_in_slot, has_yjit, is_stripped;

	/* From scripts/offsets/ruby.c. Each is 0 in a version that has no such field. */
	__u16 minor, vm_main_thread, vm_shapes, threads_running;
	__u16 thread_ractor, thread_context, thread_native, thread_id, context_thread, frame_size;
	__u16 body_path, body_base_label, body_label, body_first_line, body_parent, body_is_eval;
	__u16 body_lines, body_line_count, body_line_index, line_size;
	__u16 definition_name, definition_serial, comparison_name;
	__u16 string_embedded, string_length_shift, array_length_mask;
	__u16 class_is_singleton, class_path, class_attached, class_extension, class_variables;
	__u16 shape_size, shape_name, shape_count, shape_parent;
};

/* The rest is the same in all versions, as that script checks. */
enum ruby_type {
	RUBY_CLASS = 2,
	RUBY_MODULE = 3,
	RUBY_STRING = 5,
	RUBY_ARRAY = 7,
	RUBY_INTERNAL = 0x1a, /* "imemo", whose kinds follow */
	RUBY_SPECIAL_VARIABLES = 0x201a,
	RUBY_METHOD = 0x601a,
	RUBY_ISEQ = 0x701a,
};

/* Set in a string whose bytes lie elsewhere, but in an array whose items lie within it. */
#define RUBY_STORAGE_FLAG (1 << 13)
#define RUBY_ARRAY_LENGTH_SHIFT 15
#define RUBY_STRING_LENGTH_MASK 31

/* The start of any object. */
struct ruby_object {
	__u64 flags;
	union {
		__u64 class;
		__u64 method; /* of special variables, such as $~, which take its place in a frame
			       */
	};
	union {
		__u64 length; /* of a string or an array */
		__u64 definition; /* of a method entry */
		__u64 body; /* of an instruction sequence, or "iseq" */
		__u64 function; /* of a block that is written in C */
	};
	__u64 bytes;
	union {
		__u64 items;
		__u64 owner; /* of a method entry */
	};
};

struct ruby_body {
	__u32 type, size;
	__u64 instructions;
};

struct ruby_definition {
	__u64 flags;
	__u64 code; /* an iseq or a C function */
};

/* Its type, or 0 if it cannot be read or has been freed. */
static inline __u64 ruby_fetch(struct remote *remote, __u64 address, struct ruby_object *object)
{
	if (address % sizeof(address) || !HEAP_FETCH(remote, *object, address))
		return 0;
	return object->flags & ((object->flags & 0x1f) == RUBY_INTERNAL ? 0xf01f : 0x1f);
}

/* The address of a string's bytes, or 0. */
static inline __u64 ruby_string(struct remote *remote, const struct ruby_layout *layout,
				__u64 string, __u64 *length)
{
	struct ruby_object object;

	*length = 0;
	if (ruby_fetch(remote, string, &object) != RUBY_STRING)
		return 0;
	*length = object.length;
	if (object.flags & RUBY_STORAGE_FLAG)
		return object.bytes;
	if (layout->string_length_shift)
		*length = object.flags >> layout->string_length_shift & RUBY_STRING_LENGTH_MASK;
	return string + layout->string_embedded;
}

/* 0 unless it is an array that has this item. */
static inline __u64 ruby_item(struct remote *remote, const struct ruby_layout *layout, __u64 array,
			      __u64 index)
{
	struct ruby_object object;

	if (ruby_fetch(remote, array, &object) != RUBY_ARRAY)
		return 0;
	if (object.flags & RUBY_STORAGE_FLAG) {
		object.length = object.flags >> RUBY_ARRAY_LENGTH_SHIFT & layout->array_length_mask;
		object.items = array + __builtin_offsetof(struct ruby_object, length);
	}
	return index < object.length ? heap_word(remote, object.items + 8 * index) : 0;
}

/* Of its length and its last 16 bytes. 0 if it is no string. */
static inline __u64 ruby_string_digest(struct remote *remote, const struct ruby_layout *layout,
				       __u64 string)
{
	__u64 length, bytes = ruby_string(remote, layout, string, &length);
	__u64 word = heap_word(remote, length > 16 ? bytes + length - 16 : bytes);

	if (!bytes)
		return 0;
	if (length < 8)
		return reading_mix(length + 1, word & ((1ULL << 8 * length) - 1));
	return reading_mix(reading_mix(length, word), heap_word(remote, bytes + length - 8));
}

/* No two definitions of methods in a process have the same number, and none has 0. */
static inline __u64 ruby_serial(struct remote *remote, const struct ruby_layout *layout,
				const struct ruby_object *method)
{
	return heap_word(remote, method->definition + layout->definition_serial);
}

/*
 * Code that is compiled at run time often gets the addresses of freed code, and so do its strings.
 * So this goes by their contents. `serial` is that of the method around it. 0 if it cannot be read.
 */
static inline __u64 ruby_body_digest(struct remote *remote, const struct ruby_layout *layout,
				     __u64 body, __u64 serial)
{
	__u64 paths = heap_word(remote, body + layout->body_path);
	__u64 path =
		ruby_string_digest(remote, layout, ruby_item(remote, layout, paths, 0) ?: paths);
	__u64 label =
		ruby_string_digest(remote, layout, heap_word(remote, body + layout->body_label));
	__u64 digest = reading_mix(reading_mix(path, label), serial);

	if (!path || !label)
		return 0;
	digest = reading_mix(digest, heap_word(remote, body));
	return reading_mix(digest, (__u32)heap_word(remote, body + layout->body_first_line));
}

/*
 * A struct heap_frame has one of two forms, which the lowest bit of its `check` tells apart.
 *
 *		`code`			`check`				`position`
 * A method	its method entry	its serial number, and 0	its pc
 * Other code	the body of its iseq	its method's entry, and 1	its offset in words
 *
 * The second has no word left for the body's digest, which fills the spare bits of the last two.
 */
#define RUBY_CHECK_BITS 19

static inline struct heap_frame ruby_body_frame(__u64 body, __u64 method, __u64 digest,
						__u32 offset)
{
	return (struct heap_frame){
		body, (method / 8 << RUBY_CHECK_BITS | digest >> (64 - RUBY_CHECK_BITS)) << 1 | 1,
		digest << 32 | offset
	};
}

static inline __u64 ruby_frame_method(const struct heap_frame *frame)
{
	return frame->check & 1 ? (frame->check >> (RUBY_CHECK_BITS + 1)) * 8 : frame->code;
}

/* 0, which stands for its start, if the pc is not within it. YJIT leaves stale ones in frames. */
static inline __u32 ruby_offset(struct remote *remote, __u64 body, __u64 pc)
{
	struct ruby_body head;

	if (!HEAP_FETCH(remote, head, body) || (pc - head.instructions) / 8 > head.size)
		return 0;
	return (__u32)((pc - head.instructions) / 8);
}
