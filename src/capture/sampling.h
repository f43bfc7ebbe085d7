/* What each sample holds, and how often one is taken. */
#pragma once

#include "pmu/events/event_list.h"

enum stack_mode {
	STACKS_NONE,
	STACKS_FRAME_POINTERS,
	STACKS_BRANCHES, /* the calls that the CPU's branch stack holds */
	STACKS_COPY, /* perf's "dwarf": registers and a part of the stack */
	STACKS_UNWOUND, /* all that an unwinder can use, for record/chains.h */
};

/* The most that a record has room for. The kernel takes less to fit the other fields in. */
#define STACK_COPY_LIMIT 65528
#define STACK_COPY_DEFAULT 8192
#define STACK_FIELDS (PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)
#define FREQUENCY_DEFAULT 4000
#define FREQUENCY_MOST UINT64_MAX
#define CLOCK_OF_KERNEL (-1) /* perf's own, which no program can read */

struct sampling_options {
	uint64_t frequency, period; /* at most one of them; with neither, a default */
	uint64_t unwound_frequency; /* in place of that default for STACKS_UNWOUND, or 0 */
	bool strict_frequency; /* refuse a rate above the kernel's limit, rather than lower it */
	enum stack_mode call_graph;
	uint32_t stack_size; /* for STACKS_COPY; 0 for the default */
	uint16_t depth; /* of the kernel's call chains; 0 for its limit */
	uint64_t fields; /* further PERF_SAMPLE_* */
	uint64_t branch_type; /* PERF_SAMPLE_BRANCH_*, or 0 for no branch stacks */
	uint64_t user_registers, interrupt_registers; /* masks */
	int clock;
	bool insists_on_clock; /* even if it keeps precise samples from being batched */
	bool inherit;
	bool inherit_reads; /* also for events with :S */
	bool only_user, only_kernel;
	bool switch_events;
	bool only_user_chains, only_kernel_chains;
	bool counts_threads; /* each thread's counts go in a READ record when it ends */
	bool reads_times; /* counts come with the times for which they were enabled and running */
	bool takes_no_samples, omits_period;
} DESIGNATED;

MUST_USE struct error *stack_mode_parse(struct text name, enum stack_mode *call_graph);

/* Tells STACKS_UNWOUND, which alone takes both a stack and the kernel's idea of its callers. */
static inline bool attr_is_for_unwinding(const struct event_attr *attr)
{
	return attr->sample_type & PERF_SAMPLE_STACK_USER && !attr->exclude_callchain_user;
}

/* Neither a timer nor a counter of the CPU's. */
static inline bool attr_is_raised_by_kernel(const struct event_attr *attr)
{
	return attr->type == PERF_TYPE_TRACEPOINT || attr->type == PERF_TYPE_BREAKPOINT ||
	       (attr->type == PERF_TYPE_SOFTWARE && !attr_is_clock(attr));
}

/* The highest rate that the kernel allows. */
uint64_t sampling_frequency_limit(void);

/*
 * Fills in the attributes of all events, but for their rates. A list that is empty gets the
 * default event.
 */
MUST_USE struct error *sampling_configure(struct event_list *list,
					  const struct sampling_options *options);
/* The rate that suits `cpu_count` busy CPUs, each with a ring of `ring_size` bytes. */
uint64_t sampling_default_frequency(const struct event_attr *attr,
				    const struct sampling_options *options, size_t ring_size,
				    size_t cpu_count);
/* Sets the rates, by default to that. */
MUST_USE struct error *sampling_pace(struct event_list *list,
				     const struct sampling_options *options, size_t ring_size,
				     size_t cpu_count, struct warnings *warnings);
