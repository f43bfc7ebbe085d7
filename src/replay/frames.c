#include "replay/frames.h"

struct frame *frames_get(struct frames *frames, struct module *module, uint64_t offset,
			 unsigned mode)
{
	struct probe probe = probe_of(hash_pair((uintptr_t)module + mode, offset));
	struct frame *frame;

	for (uint32_t entry; index_next(&frames->index, &probe, &entry);) {
		frame = frames->all.items[entry];
		if (frame->offset == offset && frame->module == module && frame->mode == mode)
			return frame;
	}
	frame = ARENA_NEW(&frames->arena, struct frame);
	frame->module = module;
	frame->offset = offset;
	frame->mode = (uint8_t)mode;
	frame->id = (uint32_t)frames->all.count;
	index_add(&frames->index, &probe, frame->id);
	vector_push(&frames->all, frame);
	return frame;
}

struct frame *frames_find_slowly(struct frames *frames, const struct view *view, unsigned mode,
				 uint64_t address)
{
	bool in_kernel = mode == PERF_RECORD_MISC_KERNEL;
	const struct mapping *mapping = in_kernel || mode == PERF_RECORD_MISC_USER ?
						view_find(view, in_kernel, address) :
						NULL;

	if (!mapping || !mapping->is_code)
		return frames_get(frames, NULL, address, mode);
	return frames_get(frames, mapping->module, address - mapping->start + mapping->offset,
			  mode);
}

void frames_free(struct frames *frames)
{
	vector_free(&frames->all);
	index_free(&frames->index);
	arena_free(&frames->arena);
}
