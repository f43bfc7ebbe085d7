/* The second ring of a CPU or thread, to which a PMU writes its trace. */
#pragma once

#include "capture/ring.h"
#include "format/auxtrace.h"

struct aux_ring {
	struct perf_event_mmap_page *page; /* the first ring's, which has the head and the tail */
	const uint8_t *data;
	size_t size; /* a power of two of pages */
	size_t entry_size; /* no entry lies across the end; 1 if the trace is a stream of bytes */
	struct trace_piece origin; /* its `ring`, `tid` and `cpu` */
	uint64_t taken; /* the head at the last reading, counted on across wraps */
};

/*
 * Set `size` first. With `overwrites`, the kernel never waits for the reader, who takes snapshots.
 * The error's code is as for ring_map().
 */
MUST_USE struct error *aux_ring_map(struct aux_ring *aux, const struct ring *ring, bool overwrites);
void aux_ring_unmap(struct aux_ring *aux);

/* Moves what is new to an AUXTRACE record. False if nothing is. */
bool aux_ring_drain(struct aux_ring *aux, struct buffer *out);
/* Adds such a record with the latest `limit` bytes, if there are any. Stop the event first. */
void aux_ring_snapshot(struct aux_ring *aux, size_t limit, struct buffer *out);
