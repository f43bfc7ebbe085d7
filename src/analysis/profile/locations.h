/*
 * A location is a frame as a reader sees it: a function, perhaps an inlined one, perhaps with its
 * line. Many frames are one location, and one frame can be several.
 */
#pragma once

#include "replay/unwind/frames.h"

/* What tells locations apart, beyond their functions. */
struct location_detail {
	bool inlines, lines, addresses;
	bool credits_inlined; /* with `inlines`, a sample counts in its innermost function */
	bool skips_bare_kernel; /* without its vmlinux it gets no names, which take 50 ms to read */
};

struct location {
	struct module *module; /* or NULL */
	const struct symbol *symbol; /* NULL without one, and for an inlined function */
	/* Interned: equal texts are equal pointers. Each may be NULL. */
	const char *inlined, *file;
	uint64_t offset; /* 0 where the function says enough */
	uint32_t line;
	uint32_t mode;
};

/* Numbers distinct locations from 0. Zeroed, it is empty. */
struct locations {
	VECTOR(struct location) all;
	struct index index;
	struct map with_source; /* with `credits_inlined`, the modules that had debug information */
};

uint32_t locations_add(struct locations *locations, const struct location *location);
void locations_reserve(struct locations *locations, size_t more);
void locations_free(struct locations *locations);
/* The symbols of languages' functions that have files, as the pointers of a new map. */
struct map locations_find_functions(const struct locations *locations);

/* An order that depends only on the recording. */
int location_compare(const struct location *a, const struct location *b);

/* The function's name, not yet escaped, or NULL. Thread-safe. */
const char *location_function(const struct location *location);
/* The file of a language's function, or else the name of the module. NULL without one. */
const char *location_origin(const struct location *location);
/* The address by which a disassembler knows a location without a function. */
uint64_t location_address(const struct location *location);

/* The frame itself, with its function but no line. */
static inline struct location frame_location(struct frame *frame)
{
	return (struct location){ frame->module, frame_symbol(frame), .offset = frame->offset,
				  .mode = frame->mode };
}

/* The functions and lines of a language's frame. Empty for any other, and for one without names. */
static inline struct source_chain frame_place(const struct frame *frame)
{
	return module_is(frame->module, TRAIT_RUNTIME) ?
		       module_source(frame->module, frame->offset, true) :
		       (struct source_chain){ 0 };
}

enum resolve_part {
	RESOLVE_SYMBOL = 1 << 0,
	RESOLVE_INLINES = 1 << 1,
	RESOLVE_LINES = 1 << 2
};

/* What a frame's module knows of it, as far as that was asked for. */
struct resolved_frame {
	struct frame *frame;
	const struct symbol *symbol;
	const struct source_position *positions; /* or NULL */
	uint32_t count; /* of its locations, at least 1. All but the last are inlined functions. */
	bool has_lines;
};

/* Every output names a frame through this. It takes a lock, so keep what is made of it. */
struct resolved_frame frame_resolve(struct frame *frame, unsigned parts);
/* The innermost is number 0. Its texts are the module's, and not interned. */
struct location resolved_location(const struct resolved_frame *resolved, uint32_t number);

static inline unsigned resolve_parts(bool inlines, bool lines)
{
	return (inlines ? RESOLVE_INLINES : 0) | (lines ? RESOLVE_LINES : 0);
}

/* The numbers of a frame's locations. `frame->memo` points to this, once the frame is named. */
struct named_frame {
	uint32_t own; /* where a sample in the frame counts: see `credits_inlined` */
	uint32_t count;
	uint32_t locations[]; /* for a stack: innermost first */
};

struct namer {
	struct location_detail detail;
	unsigned workers;
	struct locations *locations;
	struct strings *texts; /* for the locations */
	struct arena *named_frames;
};

/* Names frames. Modules load side by side. */
void frames_name(const struct namer *namer, struct frame *const *frames, size_t count);
