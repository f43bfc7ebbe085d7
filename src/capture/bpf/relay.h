/*
 * Passes a context switch on to the program of runtimes.bpf.c, once the recorder has loaded that.
 * A task inherits its events' programs only as it starts, but sees this map change at any time.
 */
#pragma once

#include "capture/bpf/common.h"

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} relay SEC(".maps");

/* Either way, the sample is kept. */
static __always_inline int switch_relay(void *context)
{
	bpf_tail_call(context, &relay, 0);
	return 1;
}
