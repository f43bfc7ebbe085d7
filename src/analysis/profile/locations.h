/*
 * A place is a frame as a reader sees it: a function, perhaps an inlined one, perhaps with its
 * line. Many frames are one place, and one frame can be several.
 */
#pragma once

#include "replay/unwind/frames.h"

/* What tells places apart, beyond their functions. */
struct place_detail {
	bool inlines, lines, addresses;
	bool credits_inlined; /* with `inlines`, a sample counts in its innermost function */
	bool skips_bare_kernel; /* without its vmlinux it gets no names, which take 50 ms to read */
};

struct place {
	struct module *module; /* or NULL */
	const struct symbol *symbol; /* NULL without one, and for an inlined function */
	/* Interned: equal texts are equal pointers. Each may be NULL. */
	const char *inlined, *file;
	uint64_t offset; /* 0 where the function says enough */
	uint32_t line;
	uint32_t mode;
};

/* Numbers distinct places from 0. Zeroed, it is empty. */
struct places {
	VECTOR(struct place) all;
	struct index index;
	struct map with_source; /* with `credits_inlined`, the modules that had debug information */
};

uint32_t places_add(struct places *places, const struct place *place);
void places_reserve(struct places *places, size_t more);
void places_free(struct places *places);

/* An order that depends only on the recording. */
int place_compare(const struct place *a, const struct place *b);

/* The function's name, not yet escaped, or NULL. Thread-safe. */
const char *place_function(const struct place *place);
/* The address by which a disassembler knows a place without a function. */
uint64_t place_address(const struct place *place);

/* A frame's places. `frame->memo` points to this, once the frame is named. */
struct naming {
	uint32_t own; /* where a sample in the frame counts: see `credits_inlined` */
	uint32_t count;
	uint32_t places[]; /* for a stack: innermost first */
};

struct namer {
	struct place_detail detail;
	unsigned workers;
	struct places *places;
	struct strings *texts; /* for the places */
	struct arena *namings;
};

/* Names frames. Modules load side by side. */
void frames_name(const struct namer *namer, struct frame *const *frames, size_t count);
