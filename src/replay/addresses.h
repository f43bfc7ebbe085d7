/* The frames of a sample's other addresses: the ends of its branches, and its data. */
#pragma once

#include "format/branch.h"
#include "replay/replay.h"

/* An entry does not say in which mode it ran, and the top bit tells that only for 64-bit code. */
static inline struct frame *frames_find_branch_end(struct frames *frames,
						   const struct maps_snapshot *maps,
						   uint64_t address)
{
	const unsigned both = PERF_RECORD_MISC_KERNEL | PERF_RECORD_MISC_USER;
	unsigned mode = address_mode(address);
	struct frame *frame = frames_find(frames, maps, mode, address), *other;

	if (LIKELY(frame->module) || address >> 32)
		return frame;
	other = frames_find(frames, maps, mode ^ both, address);
	return other->module ? other : frame;
}

static inline struct frame *worker_branch_end(struct worker *worker,
					      const struct sample_context *context,
					      uint64_t address)
{
	return frames_find_branch_end(&worker->frames, context->task.maps, address);
}

/* Gives the worker a frame for each address of code in a sample. `visit` may be NULL. */
static inline void worker_visit_code(struct worker *worker, const struct sample_context *context,
				     const struct sample *sample,
				     void (*visit)(void *self, const struct frame *frame),
				     void *self)
{
	const struct stack *stack = worker_stack(worker, context, sample);
	/* A precise sample's own address need not be in its stack. */
	const struct frame *frame = worker_sampled(worker, context, sample);

	for (size_t i = 0; visit && i <= stack->count; i++)
		visit(self, i ? stack->entries[i - 1].frame : frame);
	for (size_t i = 0; i < 2 * branch_count(sample); i++) {
		struct branch branch = branch_at(sample, i / 2);

		frame = worker_branch_end(worker, context, i % 2 ? branch.to : branch.from);
		if (visit)
			visit(self, frame);
	}
}

static inline bool event_is_of_faults(const struct event *event)
{
	uint64_t config = event->attr.config;

	return event->attr.type == PERF_TYPE_SOFTWARE &&
	       (config == PERF_COUNT_SW_PAGE_FAULTS || config == PERF_COUNT_SW_PAGE_FAULTS_MIN ||
		config == PERF_COUNT_SW_PAGE_FAULTS_MAJ);
}

/* The frame of an address in any mapping, of code or of data. */
static inline struct frame *worker_address(struct worker *worker,
					   const struct sample_context *context, uint64_t address)
{
	const struct mapping *mapping =
		maps_find(context->task.maps, (int64_t)address < 0, address);

	return frames_get(&worker->frames, mapping ? mapping->module : NULL,
			  mapping ? address - mapping->start + mapping->offset : address,
			  PERF_RECORD_MISC_CPUMODE_UNKNOWN);
}

/* What holds a data address, or NULL. As in perf, the kernel's accesses see only the kernel. */
static inline const struct mapping *context_data_mapping(const struct sample_context *context,
							 uint64_t address)
{
	unsigned mode = record_mode(&context->record);

	return mode == PERF_RECORD_MISC_KERNEL || mode == PERF_RECORD_MISC_USER ?
		       maps_find(context->task.maps, mode == PERF_RECORD_MISC_KERNEL, address) :
		       NULL;
}

/* The frame whose symbol, if it has one, is the variable at `address`. NULL outside any binary. */
static inline struct frame *worker_data(struct worker *worker, const struct sample_context *context,
					uint64_t address)
{
	const struct mapping *mapping = address ? context_data_mapping(context, address) : NULL;

	/* Past its first page, a .bss is anonymous memory that follows its binary's data. */
	if (mapping && module_is(mapping->module, TRAIT_MEMORY)) {
		mapping = context_data_mapping(context, mapping->start - 1);
		if (mapping && mapping->is_code)
			return NULL;
	}
	if (!mapping || module_is(mapping->module, TRAIT_MEMORY))
		return NULL;
	return frames_get(&worker->frames, mapping->module,
			  address - mapping->start + mapping->offset,
			  record_mode(&context->record));
}
