/* The fields of a sample. Arrays are borrowed from the record, at any alignment. */
#pragma once

#include "format/header.h"

/* `count` values of 64 bits. */
struct words {
	const uint8_t *bytes;
	uint64_t count;
};

static inline uint64_t words_at(struct words words, size_t index)
{
	return load_u64(words.bytes + 8 * index);
}

struct sample_registers {
	uint64_t abi; /* PERF_SAMPLE_REGS_ABI_NONE if the task had none */
	struct words values; /* one for each bit of the event's mask, lowest first */
};

#define SAMPLE_UNKNOWN UINT32_MAX

/* A field that the event does not sample is 0, unless its comment says otherwise. */
struct sample {
	uint64_t id, ip, time, address, stream_id;
	uint32_t pid, tid, cpu; /* SAMPLE_UNKNOWN if not sampled */
	uint64_t period; /* the event's own if not sampled */
	struct words read; /* see sample_counter() */
	struct words callchain;
	const uint8_t *raw;
	uint32_t raw_size;
	uint64_t branch_index;
	struct words branches; /* three for each branch: from, to, flags */
	struct words branch_counters;
	struct sample_registers user_registers, interrupt_registers;
	const uint8_t *stack;
	uint64_t stack_room; /* the bytes that the record keeps for the stack */
	uint64_t stack_size; /* those that the kernel filled */
	uint64_t weight;
	uint16_t instruction_latency, third_weight;
	uint64_t data_source, transaction, physical_address, cgroup, data_page_size, code_page_size;
	const uint8_t *aux;
	uint64_t aux_size;
};

/* False for a record that is too short for the event's fields. */
bool sample_decode(const struct event *event, const struct record *record, struct sample *out);
/*
 * Newer versions of perf write a wait of "offcpu-time" from whichever task runs before the waiter,
 * with the true thread, period, call chain and cgroup in the raw data. This puts those in their
 * places. False if they are cut short.
 */
bool sample_unpack_wait(struct sample *sample);
/* Where those fields end, or else the record. */
const uint8_t *sample_end(const struct event *event, const struct record *record);

/* Reads the fields that sample_id_all adds to a record that is no sample. */
void sample_decode_trailer(const struct event *event, const struct record *record,
			   struct sample *out);
/* Adds those fields to a record that is being built. */
void sample_encode_trailer(const struct event *event, const struct sample *in, struct buffer *out);
/*
 * Begins a sample, with the event's fields up to the raw data, other than counters. Add any later
 * ones, and give record_end() what this returns. `raw_size` is 4 more than a multiple of 8.
 */
size_t sample_encode_begin(const struct event *event, const struct sample *in, unsigned mode,
			   struct buffer *out);

/* One counter of what read() gives for an event, or of a sample's `read`. */
struct sample_counter {
	uint64_t value, id, lost, time_enabled, time_running;
};

/* Takes the words of one read, in the attribute's `read_format`. */
struct words sample_read_decode(struct cursor *in, uint64_t read_format);
/* False if there is no counter `index`. */
bool sample_counter(struct words read, uint64_t read_format, size_t index,
		    struct sample_counter *out);

/*
 * Sets only the thread, time, CPU and raw data, at a fraction of the cost of sample_decode(). False
 * for a sample that lacks one of them, reads counters or is damaged.
 */
static inline bool sample_peek(const struct event *event, const struct record *record,
			       struct sample *out)
{
	struct cursor in = cursor_of(record->bytes, record->size);

	if (!event->peek_offset)
		return false;
	cursor_bytes(&in, event->peek_offset);
	if (UNLIKELY(event->attr.sample_type & PERF_SAMPLE_CALLCHAIN))
		cursor_array(&in, cursor_u64(&in), 8);
	out->raw_size = cursor_u32(&in);
	out->raw = cursor_bytes(&in, out->raw_size);
	if (in.overrun)
		return false;
	uint64_t ids = load_u64(record->bytes + event->tid_offset);

	out->pid = (uint32_t)ids;
	out->tid = (uint32_t)(ids >> 32);
	out->time = load_u64(record->bytes + event->time_offset);
	out->cpu = (uint32_t)load_u64(record->bytes + event->cpu_offset);
	return true;
}

/* The event must sample the register of that bit, and the sample must have registers. */
static inline uint64_t sample_user_register(const struct event *event, const struct sample *sample,
					    unsigned bit)
{
	uint64_t before = event->attr.sample_regs_user & ((UINT64_C(1) << bit) - 1);

	return words_at(sample->user_registers.values, (size_t)__builtin_popcountll(before));
}
