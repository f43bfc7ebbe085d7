/*
 * A sink is where the pipeline ends: a profile, the text of `script`, a new recording. One chain of
 * filters runs before it.
 *
 * Who calls what, in this order:
 *  1. replay_start() reads the `needs` of the sink and of the filters, and sets the pipeline up.
 *  2. A worker that gets a batch and has no `state` calls worker_new().
 *  3. For each sample, the worker calls the filters' keeps(), each once, until one drops it. If
 *     none does, it may call wants_stack(), and then calls take_sample(). Filters and wants_stack()
 *     may be a few dozen samples ahead of take_sample(). Other records pass no filter.
 *  4. The calling thread gives what each batch wrote to emit(), in time order. It calls pause()
 *     when all is emitted and the source may have to wait.
 *  5. replay_free() calls worker_free() for each `state`. Until then, the workers hold them.
 *
 * Steps 2 and 3 run on several workers at once. Each worker gets its samples in time order.
 */
#pragma once

#include "format/sample.h"

struct sample_context;
struct worker;

enum sink_need {
	/* Addresses outside code are looked up. Without this, see `only_code` in tasks.h. */
	SINK_DATA_MAPS = 1 << 0,
	/* The kernel's symbols will be wanted, so they are loaded beside the other work. */
	SINK_KERNEL_NAMES = 1 << 1,
	/* Each sample has one context, and stays in its place: for sinks that write records. */
	SINK_VERBATIM = 1 << 2,
	/* All records come on the calling thread, and so in time order. */
	SINK_ONE_WORKER = 1 << 3,
	/* No filter runs: the sink follows every sample, and filters what it derives from them. */
	SINK_UNFILTERED = 1 << 4,
	/* Passes over its stacks: the latest branches come first; frames without symbols go. */
	SINK_BRANCH_HISTORY = 1 << 5,
	SINK_NAMED_FRAMES = 1 << 6,
	/* Each sample's context has its `surroundings`. */
	SINK_SURROUNDINGS = 1 << 7,
	/* A pass: a runtime's own native frames go from a stack that has a language's. */
	SINK_FOLDED = 1 << 8,
};

/* `self` is the `context` of the sink or the filter. */
typedef void sample_taker(void *self, struct worker *worker, const struct sample_context *context,
			  const struct sample *sample);
typedef bool sample_test(void *self, struct worker *worker, const struct sample_context *context,
			 const struct sample *sample);

struct sample_filter {
	void *context;
	unsigned needs; /* added to the sink's; SINK_ONE_WORKER if it must see samples in order */
	sample_test *keeps;
	bool keeps_totals; /* what it drops goes to the sink's count_sample() */
	/* Optional, after each emit(): a failure of keeps(), which then ends the run. */
	struct error *(*check)(void *self);
} DESIGNATED;

typedef VECTOR(struct sample_filter) filter_chain;

/* Each function is optional. */
struct sink {
	void *context;
	unsigned needs;
	/* The state may outlive `context`. A sink that takes a state away sets it to NULL. */
	void *(*worker_new)(void *self);
	void (*worker_free)(void *state);
	sample_taker *take_sample;
	sample_taker *count_sample; /* for a sink whose shares are of more than it shows */
	sample_taker *take_record; /* of other records; `sample` has only the trailer's fields */
	/* Whether take_sample() will ask for the stack. Such stacks are unwound together, faster.
	 */
	sample_test *wants_stack;
	struct error *(*emit)(void *self, struct buffer *out); /* what went to `worker->out` */
	struct error *(*pause)(void *self);
	/*
	 * For a sink with one worker that does too little to be worth a batch. Unless there are
	 * filters, a tracepoint's sample then comes straight from the ordering, with no worker, no
	 * task, and only what sample_peek() gives.
	 */
	bool is_inline;
} DESIGNATED;

/* A wants_stack() that always does. */
sample_test sink_wants_every_stack;
