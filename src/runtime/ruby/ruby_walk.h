/*
 * The walk along a thread of Ruby. The path leads from the VM through its ractors to the thread,
 * to the execution context of its current fiber, and there through an array of control frames.
 *
 * Each native call of vm_exec() runs the frames up to one that is flagged as finishing. It keeps a
 * "tag" for longjmp() on the native stack, whose address is the position of their boundary.
 */
#pragma once

#include "runtime/ruby/ruby_layout.h"

#define RUBY_VM_RACTORS 8
#define RUBY_DURING_GC (1 << 5)
/* A step adds two frames at most, and so does a cut. */
#define RUBY_SPARE_FRAMES 5

enum ruby_frame_flags {
	RUBY_IS_LOCAL = 2, /* its environment lies within no other */
	RUBY_FINISHES = 0x20,
	RUBY_IS_IN_C = 0x80,
	RUBY_MAGIC = 0x7fff0001,
	RUBY_RUNS_METHOD = 0x11110001,
	RUBY_RUNS_BLOCK = 0x22220001,
	RUBY_RUNS_CLASS = 0x33330001,
	RUBY_RUNS_FILE = 0x44440001,
	RUBY_RUNS_C_METHOD = 0x55550001,
	RUBY_RUNS_C_BLOCK = 0x66660001,
	RUBY_RUNS_EVAL = 0x77770001,
	RUBY_RUNS_RESCUE = 0x78880001,
	RUBY_RUNS_NOTHING = 0x79990001,
};

struct ruby_context {
	__u64 stack, stack_words, frame, tag;
};

struct ruby_frame {
	__u64 pc, sp, iseq, self, environment;
};

/* A pointer to an environment is that of its flags. */
struct ruby_environment {
	__u64 method, outer, flags;
};

/* In a build that uses __builtin_setjmp(). */
struct ruby_tag {
	__u64 values[2], frame_pointer, resume, rest[3], previous;
};

struct ruby_cursor {
	enum {
		RUBY_START,
		RUBY_THREADS,
		RUBY_FRAMES,
		RUBY_COUNTING,
		RUBY_ANCHORING
	} phase;
	bool is_in_ruby; /* the last frame was no C function, and has no boundary yet */
	bool is_comparing; /* the last frame was the C method <=> */
	bool is_cut, is_past_innermost;
	union {
		struct {
			__u64 vm, ractor, thread;
			__u64 threads_offset; /* from a ractor's link to its list of threads */
		};
		struct {
			__u64 frame, end;
			__u64 environment; /* of a block's frame, on the way to its method */
		};
	};
	__u64 first_tag, tag, outermost_tag;
	__u64 run_start; /* the number of frames before this call of vm_exec() */
	__u64 runs, index;
	__s64 surplus; /* of tags over runs */
};

/* A list's first item links back to its head, and the main thread comes first. */
static inline __u64 ruby_main_threads(struct remote *remote, const struct ruby_layout *layout,
				      __u64 vm)
{
	return heap_word(remote, heap_word(remote, vm + layout->vm_main_thread) + 8);
}

/* Whether the collector runs, while this thread has its ractor's lock. */
static inline bool ruby_is_collecting(struct remote *remote, const struct ruby_layout *layout,
				      __u64 vm, __u64 thread, __u64 context)
{
	if (!layout->vm_collector ||
	    !(heap_word(remote,
			heap_word(remote, vm + layout->vm_collector) + layout->collector_flags) &
	      RUBY_DURING_GC))
		return false;
	__u64 main = heap_word(remote, vm + layout->vm_main_thread);
	__u64 threads = ruby_main_threads(remote, layout, vm) -
			heap_word(remote, main + layout->thread_ractor) +
			heap_word(remote, thread + layout->thread_ractor);

	return heap_word(remote, threads + layout->threads_running) == context;
}

/* Starts on the frames of `thread`, if that is the walk's. One that has ended has none. */
static inline bool ruby_enter(struct heap_walk *walk, const struct ruby_layout *layout,
			      struct ruby_cursor *at, __u64 thread)
{
	struct remote *remote = walk->remote;
	__u64 native =
		layout->thread_native ? heap_word(remote, thread + layout->thread_native) : thread;
	struct ruby_context head;

	if (!heap_is_own_thread(walk, heap_word(remote, native + layout->thread_id)))
		return false;
	__u64 context = heap_word(remote, thread + layout->thread_context);

	if (!HEAP_FETCH(remote, head, context) || !head.frame ||
	    heap_word(remote, context + layout->context_thread) != thread)
		return false;
	if (ruby_is_collecting(remote, layout, at->vm, thread, context))
		heap_add(walk, HEAP_COLLECTING, 0, 0);
	walk->hint = thread;
	at->phase = RUBY_FRAMES;
	at->frame = head.frame;
	at->end = head.stack + 8 * head.stack_words;
	at->environment = 0;
	at->first_tag = at->tag = layout->resume ? head.tag : 0;
	at->run_start = walk->count;
	return true;
}

static inline __u64 ruby_vm(struct remote *remote, const struct heap_target *target)
{
	const struct ruby_layout *layout = (const void *)target->layout;
	__u64 word = heap_word(remote, target->bias + layout->vm);

	return layout->vm_is_in_slot ? heap_word(remote, word) : word;
}

/* The lists are rings. What lies between a ractor's link and its threads differs among builds. */
static inline bool ruby_seek(struct heap_walk *walk, const struct ruby_layout *layout,
			     struct ruby_cursor *at)
{
	struct remote *remote = walk->remote;

	if (at->phase == RUBY_START) {
		at->phase = RUBY_THREADS;
		at->vm = ruby_vm(remote, &walk->target);
		at->thread = walk->hint;
	} else if (!at->ractor) {
		at->ractor = heap_word(remote, at->vm + RUBY_VM_RACTORS);
		at->threads_offset = ruby_main_threads(remote, layout, at->vm) - at->ractor;
		at->thread = heap_word(remote, at->ractor + at->threads_offset);
	} else if (at->thread == at->ractor + at->threads_offset) {
		at->ractor = heap_word(remote, at->ractor);
		at->thread = heap_word(remote, at->ractor + at->threads_offset);
	} else {
		at->thread = heap_word(remote, at->thread);
	}
	if (at->ractor == at->vm + RUBY_VM_RACTORS || (at->ractor && !at->thread))
		return false;
	ruby_enter(walk, layout, at, at->thread);
	return at->phase == RUBY_FRAMES || heap_word(remote, at->vm + RUBY_VM_RACTORS);
}

static inline void ruby_run_end(struct heap_walk *walk, struct ruby_cursor *at)
{
	if (!at->is_in_ruby)
		return;
	heap_add(walk, HEAP_BOUNDARY, 0, 0);
	at->is_in_ruby = at->is_comparing = false;
	at->run_start = walk->count;
	at->runs++;
}

/* Unlike heap_cut(), this ends the run, so that its frames still find their place. */
static inline void ruby_cut(struct heap_walk *walk, struct ruby_cursor *at)
{
	heap_add(walk, HEAP_GAP, 0, 0);
	at->is_in_ruby = at->is_cut = true;
	at->phase = RUBY_COUNTING;
	ruby_run_end(walk, at);
}

/*
 * Nothing tells where a C function lies among the native frames. So if an extension's function has
 * called others through Ruby, those are left out, as they would seem to have called it. So are
 * comparisons, which the C library's qsort_r() calls.
 */
static inline void ruby_add_c_function(struct heap_walk *walk, const struct ruby_layout *layout,
				       struct ruby_cursor *at, __u64 address)
{
	struct remote *remote = walk->remote;
	struct ruby_object object;
	struct ruby_definition definition;
	__u64 type = ruby_fetch(remote, address, &object), function = object.function;

	ruby_run_end(walk, at);
	if (type == RUBY_METHOD)
		function = HEAP_FETCH(remote, definition, object.definition) ? definition.code : 0;
	if (!type || at->is_comparing ||
	    function - walk->target.bias - layout->code_start >= layout->code_size)
		walk->count = at->run_start;
	at->is_comparing = type == RUBY_METHOD &&
			   heap_word(remote, object.definition + layout->definition_name) ==
				   layout->comparison_name;
	if (type == RUBY_METHOD && layout->symbols)
		heap_add(walk, address, ruby_serial(remote, layout, &object) << 1, 0);
}

/* `holder` is from the outermost environment of the frame. */
static inline void ruby_add_code(struct heap_walk *walk, const struct ruby_layout *layout,
				 const struct ruby_frame *frame, __u64 holder, bool is_method)
{
	struct remote *remote = walk->remote;
	struct ruby_object object;
	__u64 type = ruby_fetch(remote, holder, &object);

	if (type == RUBY_SPECIAL_VARIABLES) {
		holder = object.method;
		type = ruby_fetch(remote, holder, &object);
	}
	__u64 serial = type == RUBY_METHOD ? ruby_serial(remote, layout, &object) : 0;

	if (is_method && serial) {
		heap_add(walk, holder, serial << 1, frame->pc);
		return;
	}
	__u64 body = ruby_fetch(remote, frame->iseq, &object) == RUBY_ISEQ ? object.body : 0;
	__u64 digest = ruby_body_digest(remote, layout, body, serial);
	struct heap_frame found = ruby_body_frame(body, serial ? holder : 0, digest,
						  ruby_offset(remote, body, frame->pc));

	heap_add(walk, digest ? found.code : HEAP_GAP, found.check, found.position);
}

/* False if the frame cannot be read. */
static inline bool ruby_take_frame(struct heap_walk *walk, const struct ruby_layout *layout,
				   struct ruby_cursor *at)
{
	struct ruby_environment environment;
	struct ruby_frame frame;

	if (!HEAP_FETCH(walk->remote, frame, at->frame) ||
	    !HEAP_FETCH(walk->remote, environment, frame.environment - 16))
		return false;
	__u64 flags = environment.flags, magic = flags & RUBY_MAGIC;

	if (magic == RUBY_RUNS_C_METHOD || magic == RUBY_RUNS_C_BLOCK) {
		ruby_add_c_function(walk, layout, at,
				    magic == RUBY_RUNS_C_METHOD ? environment.method : frame.iseq);
	} else if (magic == RUBY_RUNS_NOTHING || (magic == RUBY_RUNS_FILE && !frame.pc)) {
		/* The second is there while an extension starts. Neither has a vm_exec(). */
		ruby_run_end(walk, at);
	} else if (magic == RUBY_RUNS_METHOD || magic == RUBY_RUNS_BLOCK ||
		   magic == RUBY_RUNS_CLASS || magic == RUBY_RUNS_FILE || magic == RUBY_RUNS_EVAL ||
		   magic == RUBY_RUNS_RESCUE) {
		if (at->environment && !HEAP_FETCH(walk->remote, environment, at->environment - 16))
			return false;
		at->environment = environment.flags & RUBY_IS_LOCAL ? 0 : environment.outer & ~3ULL;
		if (at->environment)
			return true;
		ruby_add_code(walk, layout, &frame, environment.method, magic == RUBY_RUNS_METHOD);
		at->is_in_ruby = true;
		if (flags & RUBY_FINISHES)
			ruby_run_end(walk, at);
	} else {
		return false;
	}
	at->frame += layout->frame_size;
	return true;
}

/* Moves on to the next tag. True if the one that it leaves is of vm_exec(). */
static inline bool ruby_leave_tag(struct heap_walk *walk, const struct ruby_layout *layout,
				  struct ruby_cursor *at)
{
	struct ruby_tag tag;

	if (!HEAP_FETCH(walk->remote, tag, at->tag)) {
		at->tag = 0;
		return false;
	}
	at->outermost_tag = at->tag;
	at->tag = tag.previous > at->tag ? tag.previous : 0;
	return tag.resume == walk->target.bias + layout->resume;
}

/*
 * A frame is pushed before its vm_exec() has a tag, and popped before that is gone. So tags and
 * runs match only from the outermost on, and must be counted first.
 */
static inline bool ruby_count(struct heap_walk *walk, const struct ruby_layout *layout,
			      struct ruby_cursor *at)
{
	if (at->tag) {
		at->surplus += ruby_leave_tag(walk, layout, at);
		return true;
	}
	/* A thread or a fiber may start in C functions. */
	if (at->outermost_tag && walk->count > at->run_start)
		heap_add(walk, HEAP_BOUNDARY, 0, at->outermost_tag);
	else
		walk->count = at->runs ? at->run_start : 0;
	at->surplus = at->is_cut ? 0 : at->surplus - (__s64)at->runs;
	at->phase = RUBY_ANCHORING;
	at->tag = at->first_tag;
	return at->tag;
}

static inline bool ruby_anchor(struct heap_walk *walk, const struct ruby_layout *layout,
			       struct ruby_cursor *at)
{
	__u64 index = at->index, anchor = at->tag;

	if (index >= HEAP_FRAME_LIMIT || index >= at->run_start)
		return false;
	struct heap_frame *frame = &walk->frames[index];

	if (frame->code == HEAP_BOUNDARY) {
		if (at->surplus < 0) {
			/* Lower than any stack, so that the run comes right after the leaf. */
			anchor = sizeof(anchor);
			at->surplus++;
		} else if (!ruby_leave_tag(walk, layout, at)) {
			return at->tag;
		} else if (at->surplus) {
			at->surplus--;
			return true;
		}
		frame->position = anchor;
	}
	at->index = index + 1;
	return true;
}

static inline bool ruby_step(struct heap_walk *walk)
{
	const struct ruby_layout *layout = (const void *)walk->target.layout;
	struct ruby_cursor *at = (void *)walk->state;

	if (at->phase < RUBY_FRAMES)
		return ruby_seek(walk, layout, at);
	if (at->phase == RUBY_COUNTING)
		return ruby_count(walk, layout, at);
	if (at->phase == RUBY_ANCHORING)
		return ruby_anchor(walk, layout, at);
	if (at->frame >= at->end) {
		ruby_run_end(walk, at);
		at->phase = RUBY_COUNTING;
	} else if (walk->count >= HEAP_FRAME_LIMIT - RUBY_SPARE_FRAMES) {
		ruby_cut(walk, at);
	} else if (!ruby_take_frame(walk, layout, at)) {
		/* Some code pushes a frame first, and only then fills it in. */
		if (at->is_past_innermost || at->environment)
			ruby_cut(walk, at);
		at->frame += layout->frame_size;
	}
	at->is_past_innermost = true;
	return true;
}
