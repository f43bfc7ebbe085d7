/*
 * --stitch-lbr: the CPU keeps only a thread's innermost calls, in a ring of registers. If a
 * sample's outermost call is still the one that the thread's last sample had in that register, the
 * callers beyond it are taken to be the same too. For one thread, which sees the samples in time
 * order.
 */
#pragma once

#include "format/branch.h"

/* Set `header`, and leave the rest zeroed. */
struct lbr_stitcher {
	const struct header *header;
	VECTOR(uint64_t) ring_sizes; /* by the index of the event; 0 if unknown */
	struct map threads;
};

typedef VECTOR(struct branch) call_list;

/*
 * The calls of a sample that has some, with those that can be stitched on, the outermost first.
 * Valid until the next call.
 */
const call_list *lbr_stitch(struct lbr_stitcher *stitcher, const struct event *event,
			    const struct sample *sample);
/* Learns the sizes of the rings. False if no event has what stitching needs. */
bool lbr_stitcher_prepare(struct lbr_stitcher *stitcher);
void lbr_stitcher_forget_threads(struct lbr_stitcher *stitcher);
void lbr_stitcher_free(struct lbr_stitcher *stitcher);
