/*
 * The walk along a thread of PHP. It starts at current_execute_data among the executor's globals,
 * and each frame points to its function and to its caller's frame. Built-in functions have frames
 * too. A flag marks the frame for which execute_ex() was called.
 */
#pragma once

#include "runtime/heap_walk.h"

/* What is the same in every version. scripts/offsets/php.c checks it against the headers. */
struct php_frame {
	__u64 opline, unused[2], function, object;
	__u32 flags, argument_count;
	__u64 previous;
};

struct php_function {
	__u8 type, unused[3];
	__u32 flags;
	__u64 name, scope;
};

struct php_op {
	__u32 unused[5], extended_value, line;
	__u8 opcode, operand_types[3];
};

/* What follows a string's count and type. Nearly all names have their hash, and others have 0. */
struct php_string {
	__u64 hash, length, start;
};

#define PHP_STRING_HASH 8
#define PHP_STRING_TEXT 24
#define PHP_CLASS_NAME 8
#define PHP_OBJECT 8 /* a type, in the lowest byte of a frame's flags */
#define PHP_BUILT_IN 1 /* a function's type */
#define PHP_FRAME_IS_TOP (1U << 17)
#define PHP_IS_TRAMPOLINE (1U << 18)
#define PHP_IS_CLOSURE (1U << 22)
#define PHP_IS_FAKE_CLOSURE (1U << 23) /* as strlen(...) is */
#define PHP_FRAMELESS_OPCODES 4
#define PHP_EVAL_END_SIZE 32 /* two words, and then " : eval()'d code" */

struct php_layout {
	__u32 minor;
	__u32 globals_frame, globals_bailout;
	__u32 code_ops, code_op_count, code_file, code_first_line, built_in_handler;
	__u32 generator_frame, generator_parent;
	__u32 frameless_opcode; /* the first that calls a built-in function without a frame, or 0 */

	/* The rest comes from the binary, and addresses are the linker's. */
	__u64 globals; /* in a thread-safe build, of their offset from the thread's base */
	__u64 globals_pointer; /* in a library, where the loader has put that address */
	__u64 base_offset; /* of the pointer to that base, from the thread pointer; or else 0 */
	__u64 base_offset_address; /* in a library, where the loader has put that offset */
	__u64 frameless_functions;
	__u64 dispatch; /* an instruction at which execute_ex() has its usual native frame, or 0 */
	__u64 cold_start, cold_size; /* of execute_ex(), if no symbol names that part */
};

/*
 * A closure or a file's code may be freed within microseconds, and any function at the end of a
 * request. Their strings last longer, and carry a hash by which they can be checked. So a frame
 * holds no function's address, but those of three strings, with a number in the spare bits:
 *
 *	code		the function's name	one half of a tag
 *	check		its class's name	the other half
 *	position	its file's name		the line, or 0
 *
 * The first may instead be 0 for a file's own code, or the first line of a closure. The tag is
 * a digest of all three. During a call that has no frame, it is shorter and follows the callee's
 *index.
 */
#define PHP_NUMBER_BITS 19
#define PHP_NUMBER_LIMIT (1ULL << PHP_NUMBER_BITS)
#define PHP_DIGEST_LIMIT (1ULL << 37)
#define PHP_SHORT_DIGEST_LIMIT (1ULL << 29)
/* In place of a name's address. Only the first thread's stack may lie as high. */
#define PHP_CLOSURE_LINE(name) ((name) >> 24 == 0xffffff ? (name) % (1 << 24) / 8 : 0)
#define PHP_CLOSURE_NAME(line) (0xffffffULL << 24 | (line)*8ULL % (1 << 24))

struct php_names {
	__u64 function, scope, file;
};

struct php_cursor {
	enum {
		PHP_START,
		PHP_FRAMES,
		PHP_COUNT_DELEGATORS,
		PHP_FILL_DELEGATORS
	} phase;
	bool was_top, is_outside;
	__u64 frame, slot, run_start;
	__u64 outermost, generator, first_slot; /* for "yield from" */
	__u64 function, digest; /* of the last frame */
	struct php_names names;
};

static inline __u64 php_pack(__u64 address, __u64 number)
{
	return address >> 3 << PHP_NUMBER_BITS | number % PHP_NUMBER_LIMIT;
}

static inline __u64 php_unpack(__u64 word)
{
	return word >> PHP_NUMBER_BITS << 3;
}

/* Depends on the text, and not on where it lies. */
static inline __u64 php_string_digest(struct remote *remote, __u64 digest, __u64 address)
{
	struct php_string string;

	if (!address || !HEAP_FETCH(remote, string, address + PHP_STRING_HASH))
		return reading_mix(digest, 0);
	if (string.length < 8)
		string.start &= (1ULL << 8 * string.length) - 1;
	digest = reading_mix(reading_mix(digest, string.start), string.hash + string.length);
	/* Such is the file of eval()'d code, which ends in its caller's file and line. */
	if (string.hash || string.length < PHP_EVAL_END_SIZE)
		return digest;
	address += PHP_STRING_TEXT + string.length - PHP_EVAL_END_SIZE;
	return reading_mix(reading_mix(digest, heap_word(remote, address)),
			   heap_word(remote, address + 8));
}

/* One bit is always set, so that no frame's `code` is a mark. */
static inline __u64 php_digest(struct remote *remote, const struct php_names *names)
{
	__u64 line = PHP_CLOSURE_LINE(names->function);
	__u64 digest = php_string_digest(remote, line, line ? 0 : names->function);

	digest = php_string_digest(remote, digest, names->scope);
	digest = php_string_digest(remote, digest, names->file);
	return (digest | PHP_NUMBER_LIMIT / 2) % PHP_DIGEST_LIMIT;
}

/* Makes `address` the cursor's function. */
static inline void php_describe(struct heap_walk *walk, const struct php_layout *layout,
				struct php_cursor *at, __u64 address,
				const struct php_function *function)
{
	struct remote *remote = walk->remote;
	struct php_names names = { .function = function->name };
	__u32 line;

	if (address == at->function)
		return;
	if (function->name && function->scope)
		names.scope = heap_word(remote, function->scope + PHP_CLASS_NAME);
	if (function->type != PHP_BUILT_IN)
		names.file = heap_word(remote, address + layout->code_file);
	if ((function->flags & (PHP_IS_CLOSURE | PHP_IS_FAKE_CLOSURE)) == PHP_IS_CLOSURE &&
	    names.file && HEAP_FETCH(remote, line, address + layout->code_first_line) && line)
		names.function = PHP_CLOSURE_NAME(line);
	at->function = address;
	at->names = names;
	at->digest = php_digest(remote, &names);
}

/*
 * The instruction that a frame runs, or a zeroed one. The innermost frame's is in a register, and
 * is stored only before a call that may need it. Until the first, the frame holds anything.
 */
static inline void php_op_read(struct heap_walk *walk, const struct php_layout *layout,
			       const struct php_frame *frame, bool is_innermost, struct php_op *op)
{
	struct remote *remote = walk->remote;
	__u64 first = heap_word(remote, frame->function + layout->code_ops);
	__u64 offset = walk->pinned_register - first;
	__u32 count;

	HEAP_FETCH(remote, count, frame->function + layout->code_op_count);
	if (!is_innermost || offset % sizeof(*op) || offset / sizeof(*op) >= count)
		offset = frame->opline - first;
	if (!(offset % sizeof(*op)) && offset / sizeof(*op) < count)
		HEAP_FETCH(remote, *op, first + offset);
}

/* From 8.4 on, such functions as in_array() and preg_match() are called without a frame. */
static __always_inline struct heap_frame php_frame_make(const struct php_layout *layout,
							const struct php_cursor *at,
							const struct php_op *op)
{
	__u64 tag = at->digest;

	if (layout->frameless_opcode &&
	    op->opcode - layout->frameless_opcode < PHP_FRAMELESS_OPCODES &&
	    op->extended_value < PHP_DIGEST_LIMIT / PHP_SHORT_DIGEST_LIMIT)
		tag = PHP_DIGEST_LIMIT + op->extended_value * PHP_SHORT_DIGEST_LIMIT +
		      tag % PHP_SHORT_DIGEST_LIMIT;
	return (struct heap_frame){
		php_pack(at->names.function, tag),
		php_pack(at->names.scope, tag / PHP_NUMBER_LIMIT),
		php_pack(at->names.file, op->line < PHP_NUMBER_LIMIT ? op->line : 0),
	};
}

/*
 * Without thread safety there is one set of globals, but libraries may start threads. PHP's own has
 * the buffer for fatal errors on its stack. Any thread's but the first ends at its thread pointer.
 */
static inline bool php_is_own_thread(const struct heap_walk *walk, __u64 buffer)
{
	__u64 sp = walk->stack_pointer;

	return !buffer || sp > walk->thread_pointer || !sp ||
	       (buffer >= sp && buffer < walk->thread_pointer);
}

static inline bool php_start(struct heap_walk *walk, const struct php_layout *layout,
			     struct php_cursor *at)
{
	struct remote *remote = walk->remote;
	__u64 globals = walk->target.bias + layout->globals, offset = layout->base_offset;

	if (layout->globals_pointer)
		globals = heap_word(remote, walk->target.bias + layout->globals_pointer);
	if (layout->base_offset_address)
		offset = heap_word(remote, walk->target.bias + layout->base_offset_address);
	if (offset) {
		__u64 base = heap_word(remote, walk->thread_pointer + offset);

		if (!base)
			return false;
		globals = base + heap_word(remote, globals);
	} else if (!php_is_own_thread(walk, heap_word(remote, globals + layout->globals_bailout))) {
		return false;
	}
	at->phase = PHP_FRAMES;
	at->frame = heap_word(remote, globals + layout->globals_frame);
	return at->frame;
}

/*
 * The generators that wait in "yield from" are not in the chain. One frame without a function
 * stands for them all, and they lead from the outermost inwards. So they are counted first.
 */
static inline bool php_count_delegator(struct heap_walk *walk, const struct php_layout *layout,
				       struct php_cursor *at)
{
	at->generator = heap_word(walk->remote, at->generator + layout->generator_parent);
	if (at->generator)
		return heap_add(walk, HEAP_GAP, 0, 0);
	at->generator = at->outermost;
	at->slot = walk->count;
	at->phase = at->slot > at->first_slot ? PHP_FILL_DELEGATORS : PHP_FRAMES;
	return true;
}

/* The frame of the next of those generators, which is to be named in the cursor's `slot`. */
static inline __u64 php_next_delegator(struct heap_walk *walk, const struct php_layout *layout,
				       struct php_cursor *at)
{
	__u64 generator = at->generator;

	at->generator = heap_word(walk->remote, generator + layout->generator_parent);
	if (--at->slot <= at->first_slot)
		at->phase = PHP_FRAMES;
	return heap_word(walk->remote, generator + layout->generator_frame);
}

/* Ends the frames of one call of execute_ex(), if any have been added since the last. */
static inline bool php_end_run(struct heap_walk *walk, struct php_cursor *at)
{
	if (at->is_outside || at->run_start == walk->count)
		return true;
	at->run_start = walk->count + 1;
	return heap_add(walk, HEAP_BOUNDARY, 0, 0);
}

/* Goes on to the frame's caller. `slot` stays HEAP_FRAME_LIMIT unless the frame is to be named. */
static inline bool php_leave(struct heap_walk *walk, const struct php_layout *layout,
			     struct php_cursor *at, const struct php_frame *frame,
			     const struct php_function *function)
{
	bool is_built_in = function->type == PHP_BUILT_IN;

	at->frame = frame->previous;
	at->slot = HEAP_FRAME_LIMIT;
	if (!frame->function) {
		at->generator = at->outermost = frame->object;
		at->first_slot = walk->count;
		if ((__u8)frame->flags == PHP_OBJECT)
			at->phase = PHP_COUNT_DELEGATORS;
		return true;
	}
	if (at->was_top && !php_end_run(walk, at))
		return false;
	at->was_top = !is_built_in && frame->flags & PHP_FRAME_IS_TOP;
	/* Of those without a name, one stands for a missing constructor and one starts a fiber. */
	if (is_built_in && !function->name) {
		if (at->is_outside ||
		    heap_word(walk->remote, frame->function + layout->built_in_handler))
			return true;
		php_end_run(walk, at);
		at->is_outside = true;
		return heap_add(walk, HEAP_OUTSIDE, 0, 0);
	}
	/* It has the name of a method that does not exist, and is about to become __call(). */
	if (!is_built_in && function->flags & PHP_IS_TRAMPOLINE)
		return true;
	at->slot = walk->count;
	return heap_add(walk, HEAP_GAP, 0, 0);
}

static inline bool php_step(struct heap_walk *walk)
{
	const struct php_layout *layout = (const void *)walk->target.layout;
	struct php_cursor *at = (void *)walk->state;
	bool is_delegator = at->phase == PHP_FILL_DELEGATORS;
	struct php_frame frame;
	struct php_function function = { 0 };
	struct php_op op = { 0 };

	if (at->phase == PHP_START)
		return php_start(walk, layout, at);
	if (at->phase == PHP_COUNT_DELEGATORS)
		return php_count_delegator(walk, layout, at);
	if (!is_delegator && !at->frame) {
		php_end_run(walk, at);
		return false;
	}
	__u64 address = is_delegator ? php_next_delegator(walk, layout, at) : at->frame;

	if (!HEAP_FETCH(walk->remote, frame, address) ||
	    (frame.function && !HEAP_FETCH(walk->remote, function, frame.function)))
		return is_delegator || heap_cut(walk);
	if (!is_delegator && !php_leave(walk, layout, at, &frame, &function))
		return false;
	if (at->slot >= HEAP_FRAME_LIMIT || !frame.function)
		return true;
	if (function.type != PHP_BUILT_IN)
		php_op_read(walk, layout, &frame, !at->slot, &op);
	php_describe(walk, layout, at, frame.function, &function);
	__u64 slot = at->slot;

	if (slot < HEAP_FRAME_LIMIT)
		walk->frames[slot] = php_frame_make(layout, at, &op);
	return true;
}
