/*
 * The events that tell of system calls.
 *
 * A BPF program writes each entry and return to the rings, with strings and paths. Without BPF, the
 * two raw_syscalls tracepoints do, and those of single calls add their strings where the kernel has
 * any. Closing a tracepoint takes the kernel 50 ms, so those are few. A recording always has the
 * two tracepoints, for perf's sake, and the program then only adds to them.
 */
#pragma once

#include "capture/bpf/bpf.h"
#include "format/tracepoint/signatures.h"
#include "record/source.h"

/* Set the first fields, and leave the others zeroed. */
struct syscall_capture {
	struct signatures *signatures; /* borrowed */
	bool is_for_file, needs_no_details, avoids_bpf;

	struct bpf_set bpf;
	size_t entry_event; /* the BPF program's, in the list; its returns follow */
};

/* Borrows `syscalls`. Live `trace` has no recorder, and calls the source's three steps itself. */
struct record_source syscall_source(struct syscall_capture *syscalls);
/* Adds the events. Warns if they will lack details. */
MUST_USE struct error *syscall_capture_prepare(void *context, struct event_list *list,
					       const struct target *target,
					       struct capture_options *options);
MUST_USE struct error *syscall_capture_attach(void *context, struct capture *capture);
/* Warns if the program may have missed something. */
void syscall_capture_close(void *context, struct warnings *warnings);
