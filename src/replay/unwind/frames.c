#include "replay/unwind/frames.h"

_Static_assert(sizeof(struct frame) == CACHE_LINE, "a frame is one cache line");

struct frame *frames_get(struct frames *frames, struct module *module, uint64_t offset,
			 unsigned mode)
{
	struct hash_cursor cursor = frame_cursor(module, offset, mode);
	uint32_t id = (uint32_t)frames->all.count;
	struct frame *frame;

	for (uint32_t entry; index_next(&frames->index, &cursor, &entry);) {
		frame = frames_at(frames, entry);
		if (frame_is(frame, module, offset, mode))
			return frame;
	}
	if (id % CHUNK_FRAMES == 0)
		vector_push(&frames->chunks,
			    memory_check(aligned_alloc(CACHE_LINE, CHUNK_FRAMES * sizeof(*frame))));
	frame = frames_at(frames, id);
	*frame = (struct frame){
		.module = module, .offset = offset, .id = id, .mode = (uint8_t)mode
	};
	index_add(&frames->index, &cursor, id);
	vector_push(&frames->all, frame);
	return frame;
}

struct frame *frames_find_slowly(struct frames *frames, const struct maps_snapshot *maps,
				 unsigned mode, uint64_t address)
{
	bool in_kernel = mode == PERF_RECORD_MISC_KERNEL;
	const struct mapping *mapping = in_kernel || mode == PERF_RECORD_MISC_USER ?
						maps_find(maps, in_kernel, address) :
						NULL;

	if (mode_is_guest(mode))
		mapping = space_find(mode == PERF_RECORD_MISC_GUEST_USER ? maps->guest_user :
									   maps->guest_kernel,
				     address);
	if (!mapping || !mapping->is_code)
		return frames_get(frames, NULL, address, mode);
	return frames_get(frames, mapping->module, address - mapping->start + mapping->offset,
			  mode);
}

void frame_seek_symbol(struct frame *frame)
{
	const struct symbol *symbol =
		frame->module ? module_symbol(frame->module, frame->offset) : NULL;

	/*
	 * The kernel's chain does not mark the place of an interrupt, so that is taken for a return
	 * address. At a function's first byte, its frame then lies in padding, which never runs.
	 */
	if (symbol && frame->mode == PERF_RECORD_MISC_KERNEL &&
	    (!strncmp(symbol->raw_name, "__pfx_", 6) || !strncmp(symbol->raw_name, "__cfi_", 6)))
		symbol = module_symbol(frame->module, frame->offset + 1);
	frame->symbol = symbol;
	frame->has_sought_symbol = true;
}

void frames_free(struct frames *frames)
{
	vector_free(&frames->all);
	index_free(&frames->index);
	vector_each(chunk, &frames->chunks)
		free(*chunk);
	vector_free(&frames->chunks);
}
