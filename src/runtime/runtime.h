/*
 * A language runtime, such as CPython, whose frames perch reads from outside. Each is a folder with
 * one row of struct runtime_ops, which runtime.c lists. A runtime keeps its frames either on its
 * heap, and then has walk() and place(), or on the native stack, and then has step().
 * One of the first sort may have step() too, for the code that it generates.
 *
 * Who calls what, in this order:
 *  1. For each new binary that defines `marker`, the thread that drains the rings calls inspect().
 * A worker calls complete() before the first step().
 *  2. Each process that maps that binary, or is forked from one that has, gets zeroed `own` state.
 *  3. At a sample, a BPF program or a thread of perch's calls walk() until it returns false. Soon
 *     afterwards, place() is called for each frame that has not been seen before.
 *     Or else a worker that unwinds the sample calls step() for each frame that may be the
 *     runtime's. That is some milliseconds after the sample, and the process may have ended.
 *  4. clear() is called some seconds after the process has ended or called exec().
 *
 * place() and step() run under the process's lock. role() needs no process, and any thread calls it
 * at any time, also while a recording is read.
 */
#pragma once

#include "binary/cfi/cfi.h"
#include "binary/elf/image.h"
#include "binary/runtime/places.h"
#include "runtime/heap_walk.h"

/* What is longer is taken for damage. */
#define RUNTIME_NAME_LIMIT 1024
#define RUNTIME_PATH_LIMIT 4096

/* A place whose function is named so is glue that the runtime has generated: it is NATIVE_OWN. */
#define STUB_PREFIX "[stub] "
/* The machine code that an interpreter's JIT has made of its innermost function. */
#define STUB_OF_JIT STUB_PREFIX "JIT code"

/* What a native function is to a runtime. */
enum native_role {
	NATIVE_OTHER, /* not part of it, or a library that it only carries */
	NATIVE_OWN, /* folded away, unless --native is given. So are all of the following. */
	NATIVE_EVALUATOR, /* each call of it stands for one HEAP_BOUNDARY */
	NATIVE_COLLECTOR, /* it and its callees collect garbage */
	NATIVE_COMPILER, /* the same for compiling to machine code */
};

/* One runtime in one process. */
struct runtime_process {
	const struct runtime_ops *ops;
	struct heap_target target; /* also of a runtime that has no walk() */
	struct remote remote;
	struct places *places;
	void *own;
	/* Its step() may set this, to say why none of its frames can be read. It is not freed. */
	const char *problem;
};

/* A frame on the native stack. */
struct stack_cursor {
	const struct arch *arch;
	const struct stack_copy *copy;
	uint64_t pc, sp, fp; /* `fp` is 0 if it is not known */
	bool is_exact; /* the thread was interrupted here, so `pc` is no return address */
	/* By their DWARF numbers. NULL unless `is_exact`, and the sample has them all. */
	const uint64_t *registers;
	bool is_generated; /* the code is in no file */
	bool is_shared; /* and its memory is shared with other processes */
	/* Whether an address in a file follows a call through a pointer. It takes `context`. */
	bool (*follows_indirect_call)(const void *context, uint64_t address);
	const void *context;
	uint64_t file_offset; /* of `pc` in its binary; 0 in generated code */
	/* step() sets this for a function that it cannot name. A gap then marks it. */
	bool has_lost_function;
};

enum runtime_step {
	RUNTIME_PASSES, /* the frame is not the runtime's, and is unwound as native code */
	RUNTIME_STEPPED, /* the cursor is now the caller's */
	/*
	 * The code runs in the native frame of the evaluator, as PHP's JIT code does. The cursor's
	 * `pc` is now an instruction of that function, which is added as the caller.
	 */
	RUNTIME_BORROWS,
	RUNTIME_OUTERMOST, /* only the start of its thread lies beyond it, out of reach */
	RUNTIME_BEYOND_COPY,
	RUNTIME_STUCK, /* the stack is cut here */
};

struct runtime_ops {
	enum runtime_kind kind;
	const char *name; /* for messages: "CPython" */
	const char *module; /* what holds its functions: "[python]" */
	const char *marker; /* a symbol that only its binary defines */

	/*
	 * Fills in its layout, which is zeroed and holds no pointer into perch. An error names the
	 * version that cannot be read.
	 */
	struct error *(*inspect)(const struct image *image, void *layout);
	/*
	 * Optional, for a runtime without walk(): the slow part of that. The first worker that
	 * needs the layout calls it, so that the rings do not wait.
	 */
	struct error *(*complete)(const struct image *image, void *layout);
	size_t own_size;
	void (*clear)(struct runtime_process *process); /* optional; frees what `own` holds */

	bool (*walk)(struct heap_walk *walk);
	/* From places_add(), or 0 if the frame no longer matches its check, or cannot be read. */
	uint64_t (*place)(struct runtime_process *process, const struct heap_frame *frame);

	/*
	 * Is asked about code that is anonymous, in the runtime's binary, or without call frame
	 * information. Whatever it returns, it may set `place`, which then stands for the frame.
	 */
	enum runtime_step (*step)(struct runtime_process *process, struct stack_cursor *cursor,
				  uint64_t *place);

	/* `module` is a file's name without its folder. `symbol` is mangled, and may be NULL. */
	enum native_role (*role)(const char *module, const char *symbol);
	/* Optional: the same for a function without a name, by the name of its thread. */
	enum native_role (*thread_role)(const char *module, const char *comm);
	/* Optional: the same again, by the size of its native frame. */
	enum native_role (*size_role)(const char *module, uint64_t size);
} DESIGNATED;

/* Each runtime, and then NULL. */
extern const struct runtime_ops *const runtime_list[];

extern const struct runtime_ops python_ops;
extern const struct runtime_ops hotspot_ops;
extern const struct runtime_ops v8_ops;
extern const struct runtime_ops ruby_ops;
extern const struct runtime_ops php_ops;

/* The runtime that a binary holds, or NULL. */
const struct runtime_ops *runtime_of_image(const struct image *image);
/* What the first runtime that knows the function says. */
enum native_role native_role(const char *module, const char *symbol);

/* For role(): `prefixes` has a | between two. */
bool name_starts_with_any(struct text name, const char *prefixes);

/* A symbol, which may be NULL, without a suffix of the compiler's, such as .cold. */
static inline struct text symbol_stem(const char *symbol)
{
	return (struct text){ symbol ?: "", strcspn(symbol ?: "", ".") };
}

/* Takes all the steps of a walk, whose `thread_pointer` and `hint` are set. */
void heap_walk_run(struct runtime_process *process, struct heap_walk *walk);

/* Where the addresses of its places start. */
static inline uint64_t runtime_base(const struct runtime_ops *ops)
{
	return PLACES_START + ops->kind * PLACES_SIZE;
}

/* For inspect(): a symbol that the binary defines, in either of its tables. */
bool image_find_symbol(const struct image *image, const char *name, GElf_Sym *symbol);
/* Its address as the linker gave it, or 0. */
uint64_t image_symbol_address(const struct image *image, const char *name);
/* The bytes of the file from such an address on. Empty if it has none there. */
struct text image_bytes_at(const struct image *image, uint64_t address);
