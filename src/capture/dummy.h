/* An event that counts nothing, which anyone may open who may profile at all. */
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include "base/abi.h"

static const struct event_attr dummy_attr = {
	.type = PERF_TYPE_SOFTWARE,
	.config = PERF_COUNT_SW_DUMMY,
	.size = PERF_ATTR_SIZE_VER0,
	.exclude_kernel = true,
	.exclude_hv = true,
};

/* Opens that, or a variant of it. Returns -1, with errno, if it fails. */
static inline int dummy_open(struct event_attr attr, pid_t tid, int cpu)
{
	return (int)syscall(SYS_perf_event_open, &attr, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}
