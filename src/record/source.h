/*
 * A source adds to a recording what the user's events do not give, such as waits or system calls.
 * sources_choose() in cmd/record/record.c makes the list. Each callback is optional, gets `context`
 * first, and is called for the sources in the list's order.
 *
 * Who calls what, in this order, on the thread that drains the rings:
 *  1. The command calls prepare(), once the events are parsed and the target is known. --dry-run
 *     ends after this step.
 *  2. The recorder calls open(), after capture_open(), while a command is still held.
 *  3. Each output calls describe() before it writes its header. With --switch-output there are
 *     several outputs, and one is still being completed while the next begins.
 *  4. The recorder calls enable() when it starts, and whenever the first event is switched.
 *  5. The output calls drain() after each capture_drain(), and cut() when it ends. The last output
 *     also calls drain(), cut() and enable(false) before it stops the capture.
 *  6. The recorder calls close() before it frees the capture, even if an earlier step failed or was
 *     never reached.
 */
#pragma once

#include "capture/capture.h"

/* Edits the records of one output, on that output's own thread. It needs `capture->unwinds`. */
struct record_rewriter {
	void *state;
	/*
	 * Takes records in time order, as record/chains.h or the rewriter before it left them, and
	 * gives those that belong in the recording. They last until the next call.
	 */
	struct text (*rewrite)(void *state, struct text records);
	/* Optional. After the last record. */
	void (*explain)(const void *state, struct warnings *warnings);
	void (*free)(void *state);
} DESIGNATED;

struct record_source {
	void *context;
	/* Checks its options. It may add events, and change the capture's options. */
	struct error *(*prepare)(void *context, struct event_list *list,
				 const struct target *target, struct capture_options *options);
	/* It may add to the capture's `header` and `polled`, and shorten its `drain_interval`. */
	struct error *(*open)(void *context, struct capture *capture);
	/* Changes the header that the output will write. It may fill in all of `rewriter`. */
	struct error *(*describe)(void *context, struct header *header,
				  struct record_rewriter *rewriter);
	/* For a command that is held, its exec will do the enabling. */
	void (*enable)(void *context, bool enable);
	/*
	 * Sees the new records, mappings among them, which lie in `out` from `start` on, and adds
	 * its own. Once `out` is `limit` bytes long, it adds only what must not be lost.
	 */
	void (*drain)(void *context, struct buffer *out, size_t start, size_t limit);
	/* Adds the records that end one output. It may be called twice in a row. */
	void (*cut)(void *context, struct buffer *out);
	void (*close)(void *context, struct warnings *warnings);
} DESIGNATED;

typedef VECTOR(struct record_source) source_list;

static inline void sources_enable(const source_list *sources, bool enable)
{
	vector_each(source, sources)
		if (source->enable)
			source->enable(source->context, enable);
}
