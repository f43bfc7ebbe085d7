#include "replay/unwind/lbr_stitch.h"

#include "format/capabilities.h"
#include "replay/unwind/stack.h"

#define INDEXED_CALLS (PERF_SAMPLE_BRANCH_CALL_STACK | PERF_SAMPLE_BRANCH_HW_INDEX)

/* A thread's last sample. */
struct thread_calls {
	call_list all;
	size_t recorded; /* how many of the last of those were in the ring */
	uint64_t top; /* the register of the innermost */
};

/* How many of the earlier calls lie beyond the sample's outermost. */
static size_t callers_count(const struct thread_calls *last, const struct sample *sample,
			    uint64_t ring_size)
{
	size_t count = branch_count(sample);
	struct branch outermost = branch_at(sample, count - 1);

	if (count > ring_size || sample->branch_index >= ring_size || last->top >= ring_size)
		return 0;
	uint64_t place = (sample->branch_index + ring_size - (count - 1)) % ring_size;
	uint64_t depth = (last->top + ring_size - place) % ring_size;

	if (depth >= last->recorded)
		return 0;
	size_t callers = last->all.count - 1 - depth;
	const struct branch *earlier = &last->all.items[callers];
	bool is_same = earlier->from == outermost.from && earlier->to == outermost.to &&
		       earlier->flags == outermost.flags;

	return is_same && callers <= STACK_DEPTH_LIMIT ? callers : 0;
}

const call_list *lbr_stitch(struct lbr_stitcher *stitcher, const struct event *event,
			    const struct sample *sample)
{
	struct thread_calls *calls =
		map_get_or_new(&stitcher->threads, sample->tid, sizeof(*calls));
	bool is_known = event->index < stitcher->ring_sizes.count;

	calls->all.count = callers_count(calls, sample,
					 is_known ? stitcher->ring_sizes.items[event->index] : 0);
	calls->recorded = branch_count(sample);
	calls->top = sample->branch_index;
	for (size_t i = calls->recorded; i--;)
		vector_push(&calls->all, branch_at(sample, i));
	return &calls->all;
}

bool lbr_stitcher_prepare(struct lbr_stitcher *stitcher)
{
	bool is_possible = false;

	vector_each(event, &stitcher->header->events) {
		const struct event_attr *attr = &(*event)->attr;
		bool is_indexed = (attr->branch_sample_type & INDEXED_CALLS) == INDEXED_CALLS;

		vector_push(&stitcher->ring_sizes,
			    is_indexed ? pmu_capabilities_of(stitcher->header, attr).branches : 0);
		is_possible |= *vector_last(&stitcher->ring_sizes) > 0;
	}
	return is_possible;
}

void lbr_stitcher_forget_threads(struct lbr_stitcher *stitcher)
{
	vector_each(entry, &stitcher->threads.entries)
		vector_free(&((struct thread_calls *)entry->pointer)->all);
	map_free_pointers(&stitcher->threads);
}

void lbr_stitcher_free(struct lbr_stitcher *stitcher)
{
	lbr_stitcher_forget_threads(stitcher);
	vector_free(&stitcher->ring_sizes);
}
