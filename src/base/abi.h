/*
 * The kernel's perf_event interface, with the parts that are newer than some systems' headers.
 * Those have names of their own here, so that they do not clash with a newer header's.
 */
#pragma once

#include <linux/perf_event.h>

#include "base/macros.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "perch runs on little-endian machines");

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"

#define READ_FORMAT_LOST (UINT64_C(1) << 4)
#define BRANCH_SAMPLE_COUNTERS (UINT64_C(1) << 19)
/* In a call chain: the user part comes in a later record, whose cookie follows. */
#define CONTEXT_USER_DEFERRED ((uint64_t)-640)

/* struct perf_event_attr, whatever the age of the system's header. Never copy it by `size`. */
struct event_attr {
	uint32_t type, size;
	uint64_t config;
	union {
		uint64_t sample_period, sample_freq;
	};
	uint64_t sample_type, read_format;
	union {
		uint64_t flags;
		struct {
			uint64_t disabled : 1, inherit : 1, pinned : 1, exclusive : 1,
				exclude_user : 1, exclude_kernel : 1, exclude_hv : 1,
				exclude_idle : 1, mmap : 1, comm : 1, freq : 1, inherit_stat : 1,
				enable_on_exec : 1, task : 1, watermark : 1, precise_ip : 2,
				mmap_data : 1, sample_id_all : 1, exclude_host : 1,
				exclude_guest : 1, exclude_callchain_kernel : 1,
				exclude_callchain_user : 1, mmap2 : 1, comm_exec : 1,
				use_clockid : 1, context_switch : 1, write_backward : 1,
				namespaces : 1, ksymbol : 1, bpf_event : 1, aux_output : 1,
				cgroup : 1, text_poke : 1, build_id : 1, inherit_thread : 1,
				remove_on_exec : 1, sigtrap : 1, defer_callchain : 1,
				defer_output : 1;
			/* Named, so that an initialiser clears them: the kernel refuses any. */
			uint64_t future_flags : 24;
		};
	};
	union {
		uint32_t wakeup_events, wakeup_watermark;
	};
	uint32_t bp_type;
	union {
		uint64_t config1, bp_addr;
	};
	union {
		uint64_t config2, bp_len;
	};
	uint64_t branch_sample_type, sample_regs_user;
	uint32_t sample_stack_user;
	int32_t clockid;
	uint64_t sample_regs_intr;
	uint32_t aux_watermark;
	uint16_t sample_max_stack, reserved;
	uint32_t aux_sample_size, aux_action;
	uint64_t sig_data, config3, config4;
	uint64_t future[14]; /* fields that perch does not know, kept for writing back */
};

_Static_assert(offsetof(struct event_attr, config3) == 128, "the layout is the kernel's");

/* The smallest published size that holds every field in use. Old readers refuse larger ones. */
static inline uint32_t event_attr_least_size(const struct event_attr *attr)
{
	static const uint16_t published[] = { 64, 72, 80, 96, 104, 112, 120, 128, 136, 144 };
	const uint8_t *bytes = (const uint8_t *)attr;
	size_t used = sizeof(*attr);

	while (used && !bytes[used - 1])
		used--;
	for (size_t i = 0; i < COUNT_OF(published); i++)
		if (used <= published[i])
			return published[i];
	return (uint32_t)align_up(used, 8);
}

static inline bool attr_is_dummy(const struct event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY;
}

/* cpu-clock or task-clock, whose periods are nanoseconds. */
static inline bool attr_is_clock(const struct event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && attr->config <= PERF_COUNT_SW_TASK_CLOCK;
}
