/*
 * The walk along a thread of CPython. The path leads from _PyRuntime through its interpreters to
 * the thread's state, and from there through its frames, each of which has a code object.
 *
 * Up to 3.10, each frame has a call of the evaluator to itself. From 3.11 on, one call runs many
 * frames. In 3.11 each call keeps a "cframe" on the native stack, and later an entry frame.
 */
#pragma once

#include "runtime/heap_walk.h"

/* The offsets that scripts/offsets/python.c finds. Each is 0 in a version that has no such field.
 */
/* clang-format off */
#define PYTHON_FIELDS(X) \
	X(runtime_interpreters) X(runtime_running) X(interpreter_next) X(interpreter_threads) \
	X(interpreter_collector) X(collector_is_busy) X(thread_next) X(thread_id) \
	X(thread_frame) X(thread_status) X(status_active) X(cframe_frame) X(cframe_previous) \
	X(frame_previous) X(frame_code) X(frame_position) X(frame_owner) X(owner_native) \
	X(frame_copy) X(code_file) X(code_name) X(code_qualified_name) X(code_lines) \
	X(code_first_line) X(code_instructions) X(code_copies) X(object_type) X(type_name) \
	X(bytes_size) X(bytes_data) X(text_length) X(text_state) X(text_kind_shift) \
	X(text_ascii_data) X(text_wide_extra)
/* clang-format on */

struct python_layout {
	__u64 runtime; /* the address of _PyRuntime */
	__u32 minor, is_free_threaded;
	__u32 is_stripped; /* so no symbol shows that the collector runs */
#define FIELD(name) __u32 name;
	PYTHON_FIELDS(FIELD)
#undef FIELD
};

struct python_cursor {
	enum {
		PYTHON_START,
		PYTHON_THREADS,
		PYTHON_FRAMES
	} phase;
	__u64 interpreter, thread, cframe, frame;
	__u64 run_start; /* the number of frames before this call of the evaluator */
	__u64 code, check; /* of the last frame */
};

/*
 * A code object that is made at run time often gets the address of a freed one, and so do its
 * strings. The hash of its name tells them apart. The lowest bit says that it has its file's name.
 * 0 if it cannot be read.
 */
static inline __u64 python_check(struct remote *remote, const struct python_layout *layout,
				 __u64 code)
{
	__u64 name = heap_word(remote, code + layout->code_name);
	__u64 file = heap_word(remote, code + layout->code_file);
	__u32 line;

	if (!name || !HEAP_FETCH(remote, line, code + layout->code_first_line))
		return 0;
	__u64 check = reading_mix(name, heap_word(remote, name + layout->text_length + 8));

	check = reading_mix(reading_mix(check, file), heap_word(remote, code + layout->code_lines));
	return reading_mix(check, line) << 1 | (name == file);
}

/* Whether the thread holds the global lock, while its interpreter collects garbage. */
static inline bool python_is_collecting(struct heap_walk *walk, const struct python_layout *layout,
					const struct python_cursor *at)
{
	struct remote *remote = walk->remote;
	__u32 is_busy, status;

	if (!layout->is_stripped || layout->is_free_threaded ||
	    !HEAP_FETCH(remote, is_busy,
			at->interpreter + layout->interpreter_collector +
				layout->collector_is_busy) ||
	    !is_busy)
		return false;
	if (layout->minor < 12)
		return heap_word(remote, walk->target.bias + layout->runtime +
						 layout->runtime_running) == at->thread;
	return HEAP_FETCH(remote, status, at->thread + layout->thread_status) &&
	       status & layout->status_active;
}

/* Starts on the frames of `thread`, if that is the walk's and has any. */
static inline bool python_enter(struct heap_walk *walk, const struct python_layout *layout,
				struct python_cursor *at, __u64 thread)
{
	struct remote *remote = walk->remote;

	if (!thread || !heap_is_own_thread(walk, heap_word(remote, thread + layout->thread_id)))
		return false;
	at->frame = heap_word(remote, thread + layout->thread_frame);
	if (layout->minor == 11 || layout->minor == 12) {
		at->cframe = at->frame;
		at->frame = heap_word(remote, at->cframe + layout->cframe_frame);
	}
	if (!at->frame)
		return false;
	walk->hint = at->thread = thread;
	at->phase = PYTHON_FRAMES;
	if (python_is_collecting(walk, layout, at))
		heap_add(walk, HEAP_COLLECTING, 0, 0);
	at->run_start = walk->count;
	return true;
}

/* A thread may have a state in several interpreters. The newest comes first, and is the inner. */
static inline bool python_seek(struct heap_walk *walk, const struct python_layout *layout,
			       struct python_cursor *at)
{
	struct remote *remote = walk->remote;

	if (at->phase == PYTHON_START) {
		at->phase = PYTHON_THREADS;
		at->interpreter = heap_word(remote, walk->target.bias + layout->runtime +
							    layout->runtime_interpreters);
		if (at->interpreter &&
		    !heap_word(remote, at->interpreter + layout->interpreter_next) &&
		    python_enter(walk, layout, at, walk->hint))
			return true;
	} else if (at->thread) {
		if (!python_enter(walk, layout, at, at->thread))
			at->thread = heap_word(remote, at->thread + layout->thread_next);
		return true;
	} else {
		at->interpreter = heap_word(remote, at->interpreter + layout->interpreter_next);
	}
	at->thread = heap_word(remote, at->interpreter + layout->interpreter_threads);
	return at->interpreter;
}

/* In bytes from the start of the code. It is negative before the first instruction. */
static inline __s64 python_position(struct remote *remote, const struct python_layout *layout,
				    __u64 frame, __u64 code)
{
	__u64 start = code + layout->code_instructions;
	__s32 index;

	if (layout->minor < 11) {
		HEAP_FETCH(remote, index, frame + layout->frame_position);
		return layout->minor == 10 ? 2 * (__s64)index : index;
	}
	/* Without the global lock, each thread may specialise a copy of the instructions. */
	if (layout->frame_copy && HEAP_FETCH(remote, index, frame + layout->frame_copy) && index)
		start = heap_word(remote, heap_word(remote, code + layout->code_copies) + 8 +
						  8 * (__u64)index);
	return (__s64)(heap_word(remote, frame + layout->frame_position) - start);
}

/* Leaves the entry frame of 3.11. A new cframe is linked in before its frame is set. */
static inline bool python_leave_cframe(struct heap_walk *walk, const struct python_layout *layout,
				       struct python_cursor *at)
{
	struct remote *remote = walk->remote;
	__u64 cframe = at->cframe;

	at->cframe = heap_word(remote, cframe + layout->cframe_previous);
	__u64 caller = heap_word(remote, at->cframe + layout->cframe_frame);

	if (caller != at->frame)
		walk->count = at->run_start;
	at->frame = caller;
	at->run_start = walk->count + 1;
	return heap_add(walk, HEAP_BOUNDARY, 0, cframe);
}

static inline bool python_step(struct heap_walk *walk)
{
	struct remote *remote = walk->remote;
	const struct python_layout *layout = (const void *)walk->target.layout;
	struct python_cursor *at = (void *)walk->state;
	__u64 frame = at->frame;
	__u8 owner = 0;

	if (at->phase != PYTHON_FRAMES)
		return python_seek(walk, layout, at);
	if (!frame)
		return false;
	if (!HEAP_FETCH(remote, at->frame, frame + layout->frame_previous) ||
	    (layout->frame_owner && !HEAP_FETCH(remote, owner, frame + layout->frame_owner)))
		return heap_cut(walk);
	if (layout->minor >= 12 && owner >= layout->owner_native)
		return heap_add(walk, HEAP_BOUNDARY, 0, frame);
	/* From 3.14 on, the lowest bits say how the reference is counted. */
	__u64 code = heap_word(remote, frame + layout->frame_code) & ~7ULL;

	if (code != at->code)
		at->check = python_check(remote, layout, code);
	at->code = code;
	if (!at->check)
		return heap_cut(walk);
	/* The frame that checks the result of __init__ has that name as its file too. */
	bool is_shim = at->check & 1 && layout->minor >= 13;

	if (!is_shim &&
	    !heap_add(walk, code, at->check, (__u64)python_position(remote, layout, frame, code)))
		return false;
	if (layout->minor < 11)
		return heap_add(walk, HEAP_BOUNDARY, 0, 0);
	return layout->minor > 11 || !owner || python_leave_cframe(walk, layout, at);
}
