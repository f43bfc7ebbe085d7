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
#include "capture/capture.h"
#include "format/tracepoint/signatures.h"

/* Set the first fields, and leave the others zeroed. */
struct syscall_capture {
	struct signatures *signatures; /* borrowed */
	bool is_for_file, needs_no_details, avoids_bpf;

	struct bpf_set bpf;
	size_t entry_event; /* the BPF program's, in the list; its returns follow */
};

/* Adds the events, before capture_open(). Warns if they will lack details. */
MUST_USE struct error *syscall_capture_prepare(struct syscall_capture *syscalls,
					       struct event_list *list, const struct target *target,
					       const struct capture_options *options,
					       struct warnings *warnings);
/* After capture_open(). */
MUST_USE struct error *syscall_capture_attach(struct syscall_capture *syscalls,
					      struct capture *capture);
/* Warns if the program may have missed something. */
void syscall_capture_close(struct syscall_capture *syscalls, struct warnings *warnings);
