/*
 * One walk along the frames that an interpreter keeps on its heap. They change within microseconds,
 * so the thread must stand still: the walk runs in the BPF program of its sample, or while it is
 * stopped or asleep. Each interpreter has one function for both, which takes a single step:
 *
 *	static inline bool NAME_step(struct heap_walk *walk);
 *
 * That is called until it returns false, and must have no loop, for the sake of BPF's verifier.
 * It collects only addresses. They are named later, by runtime_ops.place().
 */
#pragma once

#include <stdbool.h>

#include "format/reading.h"

/* Boundaries count as frames. A sample has room for no more beside half of its stack. */
#define HEAP_FRAME_LIMIT 4000
#define HEAP_STEP_LIMIT 16384
#define LAYOUT_WORDS 48

/* They choose ranges of addresses and BPF's functions. No recording depends on them. */
enum runtime_kind {
	RUNTIME_PYTHON = 1,
	RUNTIME_HOTSPOT,
	RUNTIME_V8,
	RUNTIME_RUBY,
	RUNTIME_PHP,
	RUNTIME_KIND_LIMIT
};

/* In place of a frame's `code`. */
enum heap_mark {
	/*
	 * The frames since the last boundary were all run by one native call of the evaluator.
	 * `position` is an address within that call's stack frame, or 0 if none is known.
	 */
	HEAP_BOUNDARY,
	HEAP_GAP, /* frames are missing here */
	HEAP_COLLECTING, /* the thread is collecting garbage; this comes first */
	/*
	 * The thread runs a fiber on a native stack of its own, and the frames that follow have
	 * resumed it. They go after all native frames, and have no boundaries.
	 */
	HEAP_OUTSIDE,
};

struct heap_frame {
	__u64 code; /* the address of what describes its function */
	__u64 check; /* differs if that address is reused for another function */
	__u64 position; /* within the function */
};

/* What a walk knows of its process. */
struct heap_target {
	__u64 kind; /* enum runtime_kind, or 0 for none */
	__u64 bias; /* add it to the linker's addresses in the runtime's binary */
	__u64 layout[LAYOUT_WORDS]; /* the runtime's own struct, from runtime_ops.inspect() */
};

struct heap_walk {
	struct heap_target target;
	__u64 thread_pointer; /* the base of its thread-local storage */
	__u64 stack_pointer; /* or 0 if it is not known */
	__u64 pinned_register; /* r15, or x28 on aarch64, where PHP keeps its instruction; or 0 */
	__u64 hint; /* whatever the thread's last walk left here, or 0, or perhaps another's */
	__u64 state[12]; /* the step function's; zero at first */
	struct remote *remote; /* BPF needs none */
	__u64 count;
	struct reading head; /* for BPF, which sends the frames from where they lie */
	struct heap_frame frames[HEAP_FRAME_LIMIT]; /* the innermost first */
};

#ifdef __bpf__
#define HEAP_FETCH(remote, object, address)                                                        \
	((void)(remote), !bpf_probe_read_user(&(object), sizeof(object), (void *)(address)))
#else
#include "runtime/remote.h"
/* False, with the object zeroed, if it cannot be read. */
#define HEAP_FETCH(remote, object, address) remote_read(remote, address, &(object), sizeof(object))
#endif

/* 0 if it cannot be read. */
static inline __u64 heap_word(struct remote *remote, __u64 address)
{
	__u64 word;

	return HEAP_FETCH(remote, word, address) ? word : 0;
}

/* False if there is no room for more. The last frame is then a gap. */
static inline bool heap_add(struct heap_walk *walk, __u64 code, __u64 check, __u64 position)
{
	__u64 count = walk->count;

	if (count >= HEAP_FRAME_LIMIT)
		return false;
	bool is_last = count == HEAP_FRAME_LIMIT - 1;

	walk->frames[count] = (struct heap_frame){ is_last ? HEAP_GAP : code, check, position };
	walk->count = count + 1;
	return !is_last;
}

/* Ends a walk that cannot go on. Returns false. */
static inline bool heap_cut(struct heap_walk *walk)
{
	heap_add(walk, HEAP_GAP, 0, 0);
	return false;
}

/*
 * Whether a pthread_t is that of the walk's thread. It equals the thread pointer on x86-64, and
 * lies a little below it elsewhere. Those of two threads are at least a stack apart.
 */
static inline bool heap_is_own_thread(const struct heap_walk *walk, __u64 pthread)
{
	return pthread && walk->thread_pointer - pthread < 4096;
}
