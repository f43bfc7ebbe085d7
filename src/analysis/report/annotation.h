/*
 * One function as lines: its instructions, each under the source that it came from, with the
 * samples that fell on it. The lines are made once, and can then be counted again and again.
 * In a language's function, source lines stand for instructions, and their numbers for offsets.
 * All of this is for one thread at a time.
 */
#pragma once

#include "analysis/profile/blocks.h"
#include "analysis/profile/profile.h"
#include "analysis/report/source_cache.h"
#include "binary/disasm/instruction.h"

#define LINE_NONE UINT32_MAX
#define LANE_LIMIT 6

/* Start with the options set, and the rest zeroed. It keeps the source files that it has read. */
struct annotator {
	bool intel_syntax, hides_source, hides_inlines, full_paths;
	/* A source file's path loses so many folders, and then gets this in front. */
	unsigned prefix_strip;
	const char *prefix;
	struct warnings *warnings; /* may be NULL: annotations hold the same as notes */

	struct disassembler *disassembler;
	struct source_cache sources;
};

void annotator_free(struct annotator *annotator);

enum line_kind {
	LINE_NOTE, /* about source that is missing or too new; these come first */
	LINE_INLINE, /* names the inlined function that the deeper lines below it come from */
	LINE_SOURCE,
	LINE_INSTRUCTION,
};

struct annotation_line {
	enum line_kind kind;
	const char *text; /* printable */
	uint32_t depth; /* of inlining */
	/* Of source, and of an instruction's innermost source. The file is NULL if not known. */
	struct source_position position;

	/* The rest is for instructions. */
	uint64_t offset, address;
	const uint8_t *bytes;
	struct instruction instruction;
	uint32_t target; /* the line that it jumps to, or LINE_NONE */
	const struct symbol *callee; /* another function of the module that it enters, or NULL */
	bool is_target;

	/* Jumps are drawn in lanes. A bit for each lane whose arrow leaves the line up, or down. */
	uint8_t lanes_up, lanes_down;
};

/* What branch stacks say about an instruction. */
struct timing {
	uint64_t runs, cycles; /* of the blocks that end with it */
	uint64_t held_instructions, held_cycles; /* of all the runs that hold it */
};

/* An event that branches log, and for each line, the blocks that end with it. */
struct logged_event {
	const struct event *event;
	struct logged_count {
		uint64_t runs, count;
		bool is_saturated;
	} * counts;
};

/* Zeroed, it is empty. */
struct annotation {
	struct module *module;
	const struct symbol *symbol;
	VECTOR(struct annotation_line) lines;

	/* Events are numbered as in the header. */
	size_t event_count;
	struct weight **weights; /* see annotation_weight() */
	struct weight *totals; /* for each event: of the function */
	struct weight *wholes; /* for each event: of the profile */
	struct timing *timings; /* for each line; NULL without branch stacks that have cycles */
	VECTOR(struct logged_event) logged;

	VECTOR(uint32_t) instructions; /* their lines */
	unsigned lane_count;
	struct arena texts;
};

static inline bool annotation_is_of_language(const struct annotation *annotation)
{
	return module_is(annotation->module, TRAIT_RUNTIME);
}

/*
 * Makes the lines, without weights. Fails if the function's code cannot be had or read. `locations`
 * are a profile's with `detail.addresses`, and tell which lines a language's function has.
 */
MUST_USE struct error *annotation_make(struct annotation *annotation, struct annotator *annotator,
				       struct module *module, const struct symbol *symbol,
				       const struct locations *locations, size_t event_count);
void annotation_free(struct annotation *annotation);

/* Sets the weights from a profile that was made with `detail.addresses`. */
void annotation_count(struct annotation *annotation, const struct profile *profile);
/* The same from some of its stack counts, which hold all of the function's. */
void annotation_count_some(struct annotation *annotation, const struct profile *profile,
			   const struct stack_count *counts, size_t count);
/* After that: adds cycles and branch counters. */
void annotation_count_blocks(struct annotation *annotation, const struct blocks *blocks,
			     const struct header *header, struct warnings *warnings);
/* Leaves only the lines. */
void annotation_clear(struct annotation *annotation);

/* The line of the instruction that holds `offset`, or LINE_NONE. */
uint32_t annotation_find(const struct annotation *annotation, uint64_t offset);

/* Zero for lines other than instructions. */
static inline struct weight annotation_weight(const struct annotation *annotation, size_t line,
					      size_t event)
{
	return annotation->weights[event] ? annotation->weights[event][line] : (struct weight){ 0 };
}
