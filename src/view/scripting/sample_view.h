/* A sample as perf shows it to the code of users: to Python scripts, and to dlfilters. */
#pragma once

#include "binary/disasm/instruction.h"
#include "format/auxtrace.h"
#include "replay/addresses.h"

/* The data source of a sample that has none: each part says "not available". */
#define DATA_SOURCE_NONE UINT64_C(0x1e05080021)

/* Changes the fields that the event does not sample to what perf has in them. */
static inline struct sample sample_as_in_perf(const struct sample_context *context,
					      const struct sample *recorded)
{
	const struct event *event = context->event;
	uint64_t type = event->attr.sample_type;
	struct sample sample = *recorded;
	struct sample_counter counter;

	if (!(type & (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER)))
		sample.id = UINT64_MAX;
	if (!(type & PERF_SAMPLE_STREAM_ID))
		sample.stream_id = event->is_synthesized ? sample.id : UINT64_MAX;
	if (!(type & PERF_SAMPLE_DATA_SRC) && !event->is_synthesized)
		sample.data_source = DATA_SOURCE_NONE;
	/* The sample of a group's member has the id of that member's counter. */
	for (size_t i = 0; context->counted != event &&
			   sample_counter(sample.read, event->attr.read_format, i, &counter);
	     i++)
		vector_each(id, &context->counted->ids)
			sample.id = *id == counter.id ? *id : sample.id;
	return sample;
}

/* Whether a sample's `address` is worth naming: a page fault's, or a branch's target. */
static inline bool event_names_address(const struct event *event)
{
	return event->attr.sample_type & PERF_SAMPLE_ADDR &&
	       (event_is_of_faults(event) || event_is_of_branches(event));
}

static inline bool module_is_in_kernel(const struct module *module)
{
	return module_is(module, TRAIT_KERNEL | TRAIT_RELOCATABLE);
}

static inline const char *module_dso_name(const struct module *module)
{
	return module_is_in_kernel(module) ? module->name : module->path;
}

/* The bytes of the instruction at an offset. `length` is what a trace says of it, or 0. */
static inline struct code instruction_bytes(struct module *module, uint64_t offset, size_t length)
{
	struct code code = module ? module_code(module, offset) : (struct code){ 0 };
	struct instruction instruction;

	if (!length && instruction_decode(code, 0, &instruction))
		length = instruction.length;
	code.size = MIN_OF(length, code.size);
	return code;
}

/* The innermost source position at an offset. Its file is NULL if that is not known. */
static inline struct source_position position_find(struct module *module, uint64_t offset)
{
	struct source_chain chain =
		module ? module_source(module, offset, true) : (struct source_chain){ 0 };

	return chain.count ? chain.positions[0] : (struct source_position){ 0 };
}
