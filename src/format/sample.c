#include "format/sample.h"

#define READ_FORMAT_TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

static inline struct words words_decode(struct cursor *in, uint64_t count, uint64_t words_each)
{
	const uint8_t *bytes = cursor_array(in, count, 8 * words_each);

	return (struct words){ bytes, bytes ? count * words_each : 0 };
}

/* The next word if the event has the field, and otherwise 0. */
static inline uint64_t field_decode(struct cursor *in, uint64_t present)
{
	return present ? cursor_u64(in) : 0;
}

static size_t counter_words(uint64_t read_format)
{
	return 1 + (size_t)__builtin_popcountll(read_format & (PERF_FORMAT_ID | READ_FORMAT_LOST));
}

struct words sample_read_decode(struct cursor *in, uint64_t read_format)
{
	const uint8_t *start = in->at;
	uint64_t count = read_format & PERF_FORMAT_GROUP ? cursor_u64(in) : 1;

	cursor_array(in, (uint64_t)__builtin_popcountll(read_format & READ_FORMAT_TIMES), 8);
	cursor_array(in, count, 8 * counter_words(read_format));
	return (struct words){ start, in->overrun ? 0 : (uint64_t)(in->at - start) / 8 };
}

bool sample_counter(struct words read, uint64_t read_format, size_t index,
		    struct sample_counter *out)
{
	struct cursor in = cursor_of(read.bytes, 8 * read.count);
	uint64_t first = cursor_u64(&in);

	out->time_enabled = field_decode(&in, read_format & PERF_FORMAT_TOTAL_TIME_ENABLED);
	out->time_running = field_decode(&in, read_format & PERF_FORMAT_TOTAL_TIME_RUNNING);
	if (read_format & PERF_FORMAT_GROUP) {
		cursor_array(&in, index, 8 * counter_words(read_format));
		out->value = cursor_u64(&in);
	} else if (index) {
		return false;
	} else {
		out->value = first;
	}
	out->id = field_decode(&in, read_format & PERF_FORMAT_ID);
	out->lost = field_decode(&in, read_format & READ_FORMAT_LOST);
	return !in.overrun;
}

static struct sample_registers registers_decode(struct cursor *in, uint64_t mask)
{
	uint64_t abi = cursor_u64(in);

	return (struct sample_registers){
		abi, words_decode(in, abi ? (uint64_t)__builtin_popcountll(mask) : 0, 1)
	};
}

static void branches_decode(struct cursor *in, const struct event *event, struct sample *out)
{
	uint64_t count = cursor_u64(in);

	out->branch_index =
		field_decode(in, event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX);
	out->branches = words_decode(in, count, 3);
	if (event->leader->has_branch_counters)
		out->branch_counters = words_decode(in, count, 1);
}

static void stack_decode(struct cursor *in, struct sample *out)
{
	out->stack_room = cursor_u64(in);
	out->stack = cursor_bytes(in, out->stack_room);
	out->stack_size = field_decode(in, out->stack_room);
	if (out->stack_size > out->stack_room)
		cursor_fail(in);
}

/* The fields from the branch stack on, which most events lack. */
static void rare_fields_decode(struct cursor *in, const struct event *event, struct sample *out)
{
	const struct event_attr *attr = &event->attr;
	uint64_t type = attr->sample_type;

	if (type & PERF_SAMPLE_BRANCH_STACK)
		branches_decode(in, event, out);
	if (type & PERF_SAMPLE_REGS_USER)
		out->user_registers = registers_decode(in, attr->sample_regs_user);
	if (type & PERF_SAMPLE_STACK_USER)
		stack_decode(in, out);
	if (type & PERF_SAMPLE_WEIGHT) {
		out->weight = cursor_u64(in);
	} else if (type & PERF_SAMPLE_WEIGHT_STRUCT) {
		out->weight = cursor_u32(in);
		out->instruction_latency = cursor_u16(in);
		out->third_weight = cursor_u16(in);
	}
	out->data_source = field_decode(in, type & PERF_SAMPLE_DATA_SRC);
	out->transaction = field_decode(in, type & PERF_SAMPLE_TRANSACTION);
	if (type & PERF_SAMPLE_REGS_INTR)
		out->interrupt_registers = registers_decode(in, attr->sample_regs_intr);
	out->physical_address = field_decode(in, type & PERF_SAMPLE_PHYS_ADDR);
	out->cgroup = field_decode(in, type & PERF_SAMPLE_CGROUP);
	out->data_page_size = field_decode(in, type & PERF_SAMPLE_DATA_PAGE_SIZE);
	out->code_page_size = field_decode(in, type & PERF_SAMPLE_CODE_PAGE_SIZE);
	out->aux_size = field_decode(in, type & PERF_SAMPLE_AUX);
	out->aux = cursor_bytes(in, out->aux_size);
}

static inline void task_decode(struct cursor *in, uint64_t type, struct sample *out)
{
	out->pid = type & PERF_SAMPLE_TID ? cursor_u32(in) : SAMPLE_UNKNOWN;
	out->tid = type & PERF_SAMPLE_TID ? cursor_u32(in) : SAMPLE_UNKNOWN;
	out->time = field_decode(in, type & PERF_SAMPLE_TIME);
}

static inline void origin_decode(struct cursor *in, uint64_t type, struct sample *out)
{
	if (type & PERF_SAMPLE_ID)
		out->id = cursor_u64(in);
	out->stream_id = field_decode(in, type & PERF_SAMPLE_STREAM_ID);
	out->cpu = type & PERF_SAMPLE_CPU ? (uint32_t)cursor_u64(in) : SAMPLE_UNKNOWN;
}

/* Returns what is left of the record. */
static inline struct cursor fields_decode(const struct event *event, const struct record *record,
					  struct sample *out)
{
	const uint64_t common = (PERF_SAMPLE_BRANCH_STACK - 1) | PERF_SAMPLE_IDENTIFIER;
	const struct event_attr *attr = &event->attr;
	struct cursor in = record_body(record);
	uint64_t type = attr->sample_type;

	*out = (struct sample){ 0 };
	out->id = field_decode(&in, type & PERF_SAMPLE_IDENTIFIER);
	out->ip = field_decode(&in, type & PERF_SAMPLE_IP);
	task_decode(&in, type, out);
	out->address = field_decode(&in, type & PERF_SAMPLE_ADDR);
	origin_decode(&in, type, out);
	out->period = type & PERF_SAMPLE_PERIOD ? cursor_u64(&in) : attr->sample_period;
	if (type & PERF_SAMPLE_READ)
		out->read = sample_read_decode(&in, attr->read_format);
	if (type & PERF_SAMPLE_CALLCHAIN)
		out->callchain = words_decode(&in, cursor_u64(&in), 1);
	if (type & PERF_SAMPLE_RAW) {
		out->raw_size = cursor_u32(&in);
		out->raw = cursor_bytes(&in, out->raw_size);
	}
	if (type & ~common)
		rare_fields_decode(&in, event, out);
	return in;
}

bool sample_decode(const struct event *event, const struct record *record, struct sample *out)
{
	return !fields_decode(event, record, out).overrun;
}

bool sample_unpack_wait(struct sample *sample)
{
	struct cursor in = cursor_of(sample->raw, sample->raw_size);

	sample->pid = cursor_u32(&in);
	sample->tid = cursor_u32(&in);
	sample->period = cursor_u64(&in);
	sample->callchain = words_decode(&in, cursor_u64(&in), 1);
	sample->cgroup = cursor_u64(&in);
	/* The first word is the marker of user code. */
	sample->ip = sample->callchain.count > 1 ? words_at(sample->callchain, 1) : 0;
	return !in.overrun;
}

const uint8_t *sample_end(const struct event *event, const struct record *record)
{
	struct sample sample;
	struct cursor rest = fields_decode(event, record, &sample);

	return rest.overrun ? record->bytes + record->size : rest.at;
}

void sample_decode_trailer(const struct event *event, const struct record *record,
			   struct sample *out)
{
	bool fits = event->trailer_size && event->trailer_size + RECORD_HEADER_SIZE <= record->size;
	size_t size = fits ? event->trailer_size : 0;
	struct cursor in = cursor_of(record->bytes + record->size - size, size);
	uint64_t type = fits ? event->attr.sample_type : 0;

	*out = (struct sample){ 0 };
	task_decode(&in, type, out);
	origin_decode(&in, type, out);
	if (type & PERF_SAMPLE_IDENTIFIER)
		out->id = cursor_u64(&in);
}

void sample_encode_trailer(const struct event *event, const struct sample *in, struct buffer *out)
{
	const uint64_t fields[][2] = {
		{ PERF_SAMPLE_TID, in->pid | (uint64_t)in->tid << 32 },
		{ PERF_SAMPLE_TIME, in->time },
		{ PERF_SAMPLE_ID, in->id },
		{ PERF_SAMPLE_STREAM_ID, in->stream_id },
		{ PERF_SAMPLE_CPU, in->cpu },
		{ PERF_SAMPLE_IDENTIFIER, in->id },
	};

	for (size_t i = 0; event->trailer_size && i < COUNT_OF(fields); i++)
		if (event->attr.sample_type & fields[i][0])
			buffer_add_u64(out, fields[i][1]);
}

size_t sample_encode_begin(const struct event *event, const struct sample *in, unsigned mode,
			   struct buffer *out)
{
	const uint64_t fields[][2] = {
		{ PERF_SAMPLE_IDENTIFIER, in->id },
		{ PERF_SAMPLE_IP, in->ip },
		{ PERF_SAMPLE_TID, in->pid | (uint64_t)in->tid << 32 },
		{ PERF_SAMPLE_TIME, in->time },
		{ PERF_SAMPLE_ADDR, in->address },
		{ PERF_SAMPLE_ID, in->id },
		{ PERF_SAMPLE_STREAM_ID, in->stream_id },
		{ PERF_SAMPLE_CPU, in->cpu },
		{ PERF_SAMPLE_PERIOD, in->period },
		{ PERF_SAMPLE_CALLCHAIN, in->callchain.count },
	};
	size_t start = record_begin(out, PERF_RECORD_SAMPLE, (uint16_t)mode);
	uint64_t type = event->attr.sample_type;

	for (size_t i = 0; i < COUNT_OF(fields); i++)
		if (type & fields[i][0])
			buffer_add_u64(out, fields[i][1]);
	if (type & PERF_SAMPLE_CALLCHAIN)
		buffer_add(out, in->callchain.bytes, 8 * in->callchain.count);
	if (type & PERF_SAMPLE_RAW) {
		buffer_add_u32(out, in->raw_size);
		buffer_add(out, in->raw, in->raw_size);
	}
	return start;
}
