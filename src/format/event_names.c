#include "format/event_names.h"

#include <inttypes.h>
#include <linux/hw_breakpoint.h>

const struct event_spellings hardware_event_names[HARDWARE_EVENT_COUNT] = {
	{ { "cycles", "cpu-cycles" } },
	{ { "instructions" } },
	{ { "cache-references" } },
	{ { "cache-misses" } },
	{ { "branches", "branch-instructions" } },
	{ { "branch-misses" } },
	{ { "bus-cycles" } },
	{ { "stalled-cycles-frontend", "idle-cycles-frontend" } },
	{ { "stalled-cycles-backend", "idle-cycles-backend" } },
	{ { "ref-cycles" } },
};

const struct event_spellings software_event_names[SOFTWARE_EVENT_COUNT] = {
	{ { "cpu-clock" } },
	{ { "task-clock" } },
	{ { "page-faults", "faults" } },
	{ { "context-switches", "cs" } },
	{ { "cpu-migrations", "migrations" } },
	{ { "minor-faults" } },
	{ { "major-faults" } },
	{ { "alignment-faults" } },
	{ { "emulation-faults" } },
	{ { "dummy" } },
	{ { "bpf-output" } },
	{ { "cgroup-switches" } },
};

const struct event_spellings cache_names[CACHE_COUNT] = {
	{ { "L1-dcache", "l1-d", "l1d", "L1-data" } },
	{ { "L1-icache", "l1-i", "l1i", "L1-instruction" } },
	{ { "LLC", "L2" } },
	{ { "dTLB", "d-tlb", "Data-TLB" } },
	{ { "iTLB", "i-tlb", "Instruction-TLB" } },
	{ { "branch", "bpu", "btb", "bpc" } },
	{ { "node" } },
};

const struct event_spellings cache_operation_names[CACHE_OPERATION_COUNT] = {
	{ { "load", "loads", "read" } },
	{ { "store", "stores", "write" } },
	{ { "prefetch", "prefetches", "speculative-read", "speculative-load" } },
};

const struct event_spellings cache_result_names[CACHE_RESULT_COUNT] = {
	{ { "refs", "Reference", "ops", "access" } },
	{ { "misses", "miss" } },
};

bool cache_event_is_valid(uint64_t config)
{
	uint8_t cache = (uint8_t)config, operation = (uint8_t)(config >> 8);

	if (cache >= CACHE_COUNT || operation >= CACHE_OPERATION_COUNT ||
	    config >> 16 >= CACHE_RESULT_COUNT)
		return false;
	if (cache == PERF_COUNT_HW_CACHE_ITLB || cache == PERF_COUNT_HW_CACHE_BPU)
		return operation == PERF_COUNT_HW_CACHE_OP_READ;
	return cache != PERF_COUNT_HW_CACHE_L1I || operation != PERF_COUNT_HW_CACHE_OP_WRITE;
}

bool generic_event_format(uint32_t type, uint64_t config, struct buffer *out)
{
	/* On a hybrid CPU, the upper half says which PMU counts. */
	uint32_t id = (uint32_t)config;
	bool is_miss = id >> 16;

	if (type == PERF_TYPE_HARDWARE && id < HARDWARE_EVENT_COUNT)
		buffer_add_string(out, hardware_event_names[id].names[0]);
	else if (type == PERF_TYPE_SOFTWARE && config < SOFTWARE_EVENT_COUNT)
		buffer_add_string(out, software_event_names[config].names[0]);
	else if (type == PERF_TYPE_HW_CACHE && cache_event_is_valid(id))
		buffer_format(out, "%s-%s%s", cache_names[id & 0xff].names[0],
			      cache_operation_names[id >> 8 & 0xff].names[!is_miss],
			      is_miss ? "-misses" : "");
	else
		return false;
	return true;
}

static void letter_add(struct buffer *out, bool wanted, char letter)
{
	if (wanted)
		buffer_add_char(out, letter);
}

static void modifiers_format(const struct event_attr *attr, struct buffer *out)
{
	bool has_levels = attr->exclude_kernel || attr->exclude_user || attr->exclude_hv;
	/* Old versions of perf counted guests by default exactly when there was such a modifier. */
	bool has_sides =
		attr->exclude_host || attr->exclude_guest == (has_levels || attr->precise_ip);
	size_t start = out->length;

	buffer_add_char(out, ':');
	letter_add(out, has_levels && !attr->exclude_kernel, 'k');
	letter_add(out, has_levels && !attr->exclude_user, 'u');
	letter_add(out, has_levels && !attr->exclude_hv, 'h');
	buffer_fill(out, 'p', attr->precise_ip);
	letter_add(out, has_sides && !attr->exclude_host, 'H');
	letter_add(out, has_sides && !attr->exclude_guest, 'G');
	if (out->length == start + 1)
		out->length = start;
}

void event_attr_format_name(const struct event_attr *attr, struct buffer *out)
{
	if (attr->type == PERF_TYPE_RAW) {
		buffer_format(out, "raw 0x%" PRIx64, attr->config);
	} else if (attr->type == PERF_TYPE_BREAKPOINT) {
		buffer_format(out, "mem:0x%" PRIx64 ":", attr->bp_addr);
		letter_add(out, attr->bp_type & HW_BREAKPOINT_R, 'r');
		letter_add(out, attr->bp_type & HW_BREAKPOINT_W, 'w');
		letter_add(out, attr->bp_type & HW_BREAKPOINT_X, 'x');
	} else if (attr->type == PERF_TYPE_TRACEPOINT) {
		buffer_format(out, "unknown tracepoint %" PRIu64, attr->config);
		return;
	} else if (!generic_event_format(attr->type, attr->config, out)) {
		buffer_format(out, "type=%u/config=0x%" PRIx64 "/", attr->type, attr->config);
		return;
	}
	modifiers_format(attr, out);
}
