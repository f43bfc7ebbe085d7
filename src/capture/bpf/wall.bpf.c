/*
 * Runs at each context switch of the profiled tasks, just after the tracepoint that --wall samples.
 * A program on the tracepoint itself would run for every task of the machine.
 */
#include "capture/bpf/relay.h"

SEC("perf_event")
int perch_wall(void *context)
{
	return switch_relay(context);
}
