/* The binary interface between perf and its filters, as perf-dlfilter(1) documents it. */
#pragma once

#include "base/abi.h"

struct dlfilter_sample {
	uint32_t size;
	uint16_t instruction_latency, third_weight;
	uint64_t ip;
	int32_t pid, tid;
	uint64_t time, address, id, stream_id, period, weight, transaction;
	uint64_t instruction_count, cycle_count;
	int32_t cpu;
	uint32_t flags; /* enum step_flag */
	uint64_t data_source, physical_address, data_page_size, code_page_size, cgroup;
	uint8_t mode, names_address;
	uint16_t misc;
	uint32_t raw_size;
	const void *raw;
	uint64_t branch_count;
	const void *branches;
	uint64_t callchain_count;
	const void *callchain;
	const char *event;
	int32_t machine_pid, vcpu;
};

/* A filter of an earlier perf has a shorter one, and says so in `size`. */
struct dlfilter_location {
	uint32_t size, symbol_offset;
	const char *symbol;
	uint64_t address, symbol_start, symbol_end;
	const char *dso;
	uint8_t binding, is_64_bit, is_kernel;
	uint32_t build_id_size;
	const uint8_t *build_id;
	uint8_t is_filtered; /* this and `comm` only for the sample's own address */
	const char *comm;
	void *private;
};

/* The start of the filter's variable perf_dlfilter_fns, whose rest is reserved. */
struct dlfilter_services {
	const struct dlfilter_location *(*resolve_ip)(void *context);
	const struct dlfilter_location *(*resolve_addr)(void *context);
	char **(*args)(void *context, int *count);
	int32_t (*resolve_address)(void *context, uint64_t address, struct dlfilter_location *out);
	const uint8_t *(*insn)(void *context, uint32_t *length);
	const char *(*srcline)(void *context, uint32_t *line);
	const struct event_attr *(*attr)(void *context);
	int32_t (*object_code)(void *context, uint64_t address, void *out, uint32_t size);
	void (*al_cleanup)(void *context, struct dlfilter_location *location);
} DESIGNATED;

/* Gives 0 to keep the sample, 1 to drop it, or a negative error. */
typedef int dlfilter_test(void *data, const struct dlfilter_sample *sample, void *context);

_Static_assert(sizeof(struct dlfilter_sample) == 208 && sizeof(struct dlfilter_location) == 88,
	       "the layouts are perf's");
