/*
 * A frame is one place in the code, whichever process runs it and wherever that maps it. Each
 * worker has its own set, so what it learns about a frame needs no lock. Frames never move.
 */
#pragma once

#include "format/wall.h"
#include "replay/tasks/tasks.h"

enum rule_kind {
	RULE_FROM_SP,
	RULE_FROM_FP,
	RULE_OUTERMOST,
	RULE_GENERAL, /* needs the whole row of call frame information */
	RULE_MISSING,
};

/* A row of call frame information, reduced to what nearly all frames need. */
struct unwind_rule {
	int32_t cfa_offset;
	/* From the CFA to where each is saved, or 0 if it is still in its register. */
	int32_t return_offset, frame_pointer_offset;
	uint8_t kind; /* enum rule_kind */
	/* A bit each: it serves a return address, and an exact pc. 0 until it is looked up. */
	uint8_t serves;
	bool is_inferred; /* from the instructions, which are read from one exact place on */
};

/*
 * Modes other than the kernel's PERF_RECORD_MISC_*. The first is for a frame that is no code: with
 * the offset 0, it stands for the missing callers of a stack.
 */
#define MODE_TRUNCATED 8 /* the fleet's tables store it, so it never changes */
#define MODE_BRANCH 9 /* no code either: see replay/unwind/history.h */

#define TRUNCATED_NAME "[truncated]"
#define UNKNOWN_NAME "[unknown]"

/* The name of a frame of that mode. Its other offsets are a thread's state, plus 1. */
static inline const char *marker_name(uint64_t offset)
{
	static const char *const names[1 + STATE_COUNT] = { TRUNCATED_NAME, "[running]",
							    "[wait:sleep]", "[wait:disk]",
							    "[wait:runnable]" };

	return names[offset];
}

/* One cache line, with what unwinding needs first. */
struct frame {
	struct unwind_rule rule;
	struct module *module; /* NULL where no code is mapped */
	uint64_t offset; /* in the module; without one, the address */
	void *memo; /* for the sink */
	uint64_t hits; /* how many times stacks have held it */
	const struct symbol *symbol; /* see frame_symbol() */
	uint32_t id; /* in `frames.all` */
	uint8_t mode;
	bool has_sought_symbol : 1;
	uint8_t native_role : 7; /* 1 more than its enum native_role; 0 until that is sought */
	uint8_t site, roles; /* see frame_site() and frame_role(); 0 until they are sought */
};

#define FRAME_CACHE_BITS 12
#define CHUNK_FRAMES 1024

struct frames {
	VECTOR(struct frame *) all;
	struct index index;
	VECTOR(struct frame *) chunks; /* arrays that hold them, for finding one without `all` */
	struct frame *gap; /* the one for missing callers, once it has been needed */
	struct frame_cache_entry {
		uint64_t address, stamp;
		struct frame *frame;
	} cache[1 << FRAME_CACHE_BITS];
	struct known_code {
		uint64_t stamp;
		struct mapping mapping;
	} code[64]; /* a cache for batch unwinders */
};

static inline struct frame *frames_at(const struct frames *frames, size_t id)
{
	return &frames->chunks.items[id / CHUNK_FRAMES][id % CHUNK_FRAMES];
}

static inline struct hash_cursor frame_cursor(const struct module *module, uint64_t offset,
					      unsigned mode)
{
	return hash_cursor_of(hash_pair((uintptr_t)module + mode, offset));
}

static inline bool frame_is(const struct frame *frame, const struct module *module, uint64_t offset,
			    unsigned mode)
{
	return frame->offset == offset && frame->module == module && frame->mode == mode;
}

struct frame *frames_get(struct frames *frames, struct module *module, uint64_t offset,
			 unsigned mode);
struct frame *frames_find_slowly(struct frames *frames, const struct maps_snapshot *maps,
				 unsigned mode, uint64_t address);
void frames_free(struct frames *frames);

/* Whether it stands for missing callers, or for a thread's state. */
static inline bool frame_is_marker(const struct frame *frame)
{
	return frame->mode == MODE_TRUNCATED;
}

/* For a sample of "wall-clock". It is the leaf of a wait, and all there is of a lost stack. */
static inline struct frame *frames_get_state(struct frames *frames, const struct sample *sample)
{
	return frames_get(frames, NULL, 1 + sample_state(sample), MODE_TRUNCATED);
}

/*
 * Finds the frames of one snapshot in one mode, which is PERF_RECORD_MISC_USER or one of its kind.
 */
struct frame_finder {
	struct frames *frames;
	const struct maps_snapshot *maps;
	uint64_t stamp;
	unsigned mode;
};

static inline struct frame_finder frame_finder_of(struct frames *frames,
						  const struct maps_snapshot *maps, unsigned mode)
{
	uint64_t stamp = mode == PERF_RECORD_MISC_KERNEL ? maps->kernel_stamp : maps->stamp;

	return (struct frame_finder){ frames, maps, stamp << 3 | mode, mode };
}

static inline struct frame *frame_find(struct frame_finder finder, uint64_t address)
{
	struct frame_cache_entry *entry =
		&finder.frames->cache[(address * UINT64_C(0x9e3779b97f4a7c15)) >>
				      (64 - FRAME_CACHE_BITS)];

	if (UNLIKELY(entry->address != address || entry->stamp != finder.stamp))
		*entry = (struct frame_cache_entry){ address, finder.stamp,
						     frames_find_slowly(finder.frames, finder.maps,
									finder.mode, address) };
	return entry->frame;
}

/* The mode in which 64-bit code at `address` runs. */
static inline unsigned address_mode(uint64_t address)
{
	return address >> 63 ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
}

/* For a single address. */
static inline struct frame *frames_find(struct frames *frames, const struct maps_snapshot *maps,
					unsigned mode, uint64_t address)
{
	return frame_find(frame_finder_of(frames, maps, mode), address);
}

void frame_seek_symbol(struct frame *frame);

/* The function that holds a frame, or NULL. */
static inline const struct symbol *frame_symbol(struct frame *frame)
{
	if (UNLIKELY(!frame->has_sought_symbol))
		frame_seek_symbol(frame);
	return frame->symbol;
}

/* The name of that function, not yet escaped, or of the marker. NULL if it has none. */
static inline const char *frame_function(struct frame *frame)
{
	if (frame_symbol(frame))
		return module_symbol_name(frame->module, frame->symbol);
	return frame_is_marker(frame) ? marker_name(frame->offset) : NULL;
}

/* A JIT's names are read once, so a recorder must not ask for them while more may come. */
static inline const struct symbol *compiled_symbol(struct frame *frame)
{
	return module_is_generated(frame->module) ? NULL : frame_symbol(frame);
}

/* The address by which a disassembler knows the frame. */
static inline uint64_t frame_address(const struct frame *frame)
{
	return frame->module ? module_address(frame->module, frame->offset) : frame->offset;
}
