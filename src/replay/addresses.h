/* The frames of a sample's other addresses: the ends of its branches, and its data. */
#pragma once

#include "format/branch.h"
#include "replay/replay.h"

/* An entry does not say in which mode it ran, and the top bit tells that only for 64-bit code. */
static inline struct frame *worker_branch_end(struct worker *worker, const struct item *item,
					      uint64_t address)
{
	const unsigned both = PERF_RECORD_MISC_KERNEL | PERF_RECORD_MISC_USER;
	unsigned mode = address_mode(address);
	struct frame *frame = frames_find(&worker->frames, item->task.view, mode, address), *other;

	if (LIKELY(frame->module) || address >> 32)
		return frame;
	other = frames_find(&worker->frames, item->task.view, mode ^ both, address);
	return other->module ? other : frame;
}

/* What holds a data address, or NULL. As in perf, the kernel's accesses see only the kernel. */
static inline const struct mapping *item_data_mapping(const struct item *item, uint64_t address)
{
	unsigned mode = record_mode(&item->record);

	return mode == PERF_RECORD_MISC_KERNEL || mode == PERF_RECORD_MISC_USER ?
		       view_find(item->task.view, mode == PERF_RECORD_MISC_KERNEL, address) :
		       NULL;
}

/* The frame whose symbol, if it has one, is the variable at `address`. NULL outside any binary. */
static inline struct frame *worker_data(struct worker *worker, const struct item *item,
					uint64_t address)
{
	const struct mapping *mapping = address ? item_data_mapping(item, address) : NULL;

	/* Past its first page, a .bss is anonymous memory that follows its binary's data. */
	if (mapping && mapping->module->kind == MODULE_OTHER) {
		mapping = item_data_mapping(item, mapping->start - 1);
		if (mapping && mapping->is_code)
			return NULL;
	}
	if (!mapping || mapping->module->kind == MODULE_OTHER)
		return NULL;
	return frames_get(&worker->frames, mapping->module,
			  address - mapping->start + mapping->offset, record_mode(&item->record));
}
