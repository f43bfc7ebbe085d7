#include "format/batching.h"

/* AX to FLAGS, and R8 to R15. */
#define RECORDED_REGISTERS UINT64_C(0xff03ff)

bool batching_is_possible(const struct event_attr *attr, struct buffer *why)
{
	uint64_t type = attr->sample_type;
	bool is_hardware = attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT &&
			   attr->type != PERF_TYPE_BREAKPOINT;
	bool has_registers = type & PERF_SAMPLE_REGS_USER && !(type & PERF_SAMPLE_STACK_USER);
	const struct {
		bool is_there;
		const char *text;
	} obstacles[] = {
		{ !is_hardware, "it is no hardware event" },
		{ is_hardware && !attr->precise_ip, "it is not precise (add :p)" },
		{ attr->freq, "its period varies (use -c)" },
		{ type & (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_STACK_USER), "call stacks (-g)" },
		{ type & PERF_SAMPLE_READ, "counter values (:S)" },
		{ type & PERF_SAMPLE_RAW, "raw data (-R)" },
		{ type & PERF_SAMPLE_CGROUP, "cgroups (--all-cgroups)" },
		{ type & PERF_SAMPLE_DATA_PAGE_SIZE, "--data-page-size" },
		{ has_registers && !attr->exclude_kernel,
		  "user registers in kernel code (add :u)" },
		{ has_registers && attr->sample_regs_user & ~RECORDED_REGISTERS,
		  "segment registers (name others in --user-regs)" },
	};
	size_t count = 0;

	for (size_t i = 0; i < COUNT_OF(obstacles); i++) {
		count += obstacles[i].is_there;
		if (obstacles[i].is_there && why)
			buffer_format(why, "%s%s", count > 1 ? "; " : "", obstacles[i].text);
	}
	/* Last, since a recorder gives up its own clock once nothing else is in the way. */
	if (!count && attr->use_clockid && why)
		buffer_add_string(why, "it has a clock other than -k perf");
	return !count && !attr->use_clockid;
}
