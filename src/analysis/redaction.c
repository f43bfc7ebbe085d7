#include "analysis/redaction.h"

#define REGISTER_FIELDS (PERF_SAMPLE_REGS_USER | PERF_SAMPLE_REGS_INTR)

/* Paths, addresses and times say what a call did. Data and command lines are not needed for it. */
static const char kept_kinds[] = { ARGUMENT_FILE,      ARGUMENT_STRING,      ARGUMENT_NEW_STRING,
				   ARGUMENT_ADDRESS,   ARGUMENT_NEW_ADDRESS, ARGUMENT_MESSAGE,
				   ARGUMENT_TIME,      ARGUMENT_CLONE,       ARGUMENT_OPEN_HOW,
				   ARGUMENT_NEW_FILES, ARGUMENT_NEW_STATUS };

static bool event_is_of_program(const struct event *event)
{
	return !string_compare(event->name, SYSCALL_ENTRY_EVENT) ||
	       !string_compare(event->name, SYSCALL_RETURN_EVENT);
}

/* NULL unless the event is a call's entry, which new kernels give copies of its strings. */
static const struct tracing_layout *entry_layout(const struct redaction *redaction,
						 const struct event *event)
{
	const struct tracing_layout *layout = tracing_layout(redaction->tracing, event);

	if (!layout || strcmp(layout->system, "syscalls") != 0)
		return NULL;
	return layout->fields.count && vector_last(&layout->fields)->is_dynamic ? layout : NULL;
}

bool redaction_open(struct redaction *redaction, const struct header *header)
{
	*redaction = (struct redaction){ tracing_new(header, NULL) };
	vector_each(event, &header->events) {
		redaction->has_stacks |= (*event)->attr.sample_type & PERF_SAMPLE_STACK_USER;
		redaction->has_registers |= (*event)->attr.sample_type & REGISTER_FIELDS;
		if (!redaction->signatures &&
		    (event_is_of_program(*event) || entry_layout(redaction, *event)))
			redaction->signatures =
				signatures_new(header_feature_text(header, FEATURE_ARCH));
	}
	return redaction->has_stacks || redaction->has_registers || redaction->signatures;
}

void redaction_free(struct redaction *redaction)
{
	signatures_free(redaction->signatures);
	tracing_free(redaction->tracing);
}

struct event_attr redaction_stack_attr(struct event_attr attr)
{
	if (!(attr.sample_type & PERF_SAMPLE_STACK_USER))
		return attr;
	/* See chain_was_unwound() for what the two together mean. */
	attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
	attr.exclude_callchain_user = true;
	attr.sample_type &= ~(uint64_t)(PERF_SAMPLE_STACK_USER | PERF_SAMPLE_REGS_USER);
	attr.sample_regs_user = attr.sample_stack_user = 0;
	return attr;
}

struct event_attr redaction_attr(struct event_attr attr)
{
	attr = redaction_stack_attr(attr);
	attr.sample_type &= ~(uint64_t)REGISTER_FIELDS;
	attr.sample_regs_user = attr.sample_regs_intr = attr.sample_stack_user = 0;
	return attr;
}

static bool argument_is_kept(const struct signature *signature, size_t index)
{
	return index < signature->count &&
	       memchr(kept_kinds, (int)signature->arguments[index].kind, sizeof(kept_kinds));
}

/* `raw` is a copy of the sample's raw data. See format/tracepoint/syscall_record.h. */
static void details_redact(const struct redaction *redaction, const struct event *event,
			   const struct sample *sample, char *raw)
{
	size_t values = strcmp(event->name, SYSCALL_ENTRY_EVENT) ? 1 : SYSCALL_ARGUMENT_LIMIT;
	size_t size = sizeof(struct syscall_head) + 8 * values;
	struct syscall_head head;

	if (sample->raw_size < size)
		return;
	memcpy(&head, raw, sizeof(head));
	const struct signature *signature =
		signatures_get(redaction->signatures, head.is_32bit, head.number);
	struct cursor in = cursor_of(sample->raw, MIN_OF(head.size, sample->raw_size));

	for (cursor_bytes(&in, size); in.left;) {
		const uint8_t *detail = in.at;
		size_t index = cursor_u8(&in);

		cursor_u8(&in); /* whether it is cut */
		cursor_bytes(&in, cursor_u16(&in));
		if (in.overrun || !argument_is_kept(signature, index))
			continue;
		memcpy(raw + size, detail, (size_t)(in.at - detail));
		size += (size_t)(in.at - detail);
	}
	memset(raw + size, 0, sample->raw_size - size);
	head.size = (uint16_t)size;
	memcpy(raw, &head, sizeof(head));
}

/* The first field is the call's number, and "__NAME_val" holds what the argument NAME points to. */
static void strings_redact(const struct redaction *redaction, const struct tracing_layout *layout,
			   const struct sample *sample, char *raw)
{
	const struct signature *signature =
		signatures_get(redaction->signatures, redaction->signatures->is_32bit,
			       (int32_t)tracing_field_number(layout->fields.items, sample));

	for (size_t i = 1; i < layout->fields.count; i++) {
		AUTO_FREE char *name = string_format("__%s_val", layout->fields.items[i].name);
		const struct tracing_field *field = tracing_field_find(layout, name);
		struct text room = field ? tracing_field_room(field, sample) : text_of("");

		if (room.length && !argument_is_kept(signature, i - 1))
			memset(raw + (room.data - (const char *)sample->raw), 0, room.length);
	}
}

/* A sample that is being copied, without some of its fields. */
struct copy {
	const uint8_t *at;
	struct buffer *out;
};

/* Copies up to a field, and passes over that. */
static void copy_until(struct copy *copy, const uint8_t *start, const uint8_t *end)
{
	buffer_add(copy->out, copy->at, (size_t)(start - copy->at));
	copy->at = end;
}

static void registers_skip(struct copy *copy, struct words values)
{
	copy_until(copy, values.bytes - 8, values.bytes + 8 * values.count);
}

static void stack_skip(struct copy *copy, const struct sample *sample)
{
	copy_until(copy, sample->stack - 8,
		   sample->stack + (sample->stack_room ? sample->stack_room + 8 : 0));
}

/* Where a sample's call chain starts, or would. */
static const uint8_t *chain_place(const struct sample_context *context)
{
	const uint64_t before = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
				PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
				PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD;

	return context->record.bytes + RECORD_HEADER_SIZE +
	       8 * (size_t)__builtin_popcountll(context->event->attr.sample_type & before);
}

static void chain_replace(struct copy *copy, const struct stack *stack,
			  const struct sample_context *context, const struct sample *sample)
{
	const uint8_t *start = chain_place(context) + 8 * sample->read.count;
	size_t size = sample->callchain.bytes ? 8 + 8 * sample->callchain.count : 0;
	/* The new chain's count takes the place of the stack's size. */
	size_t kept = context->record.size - size - sample->stack_room;

	copy_until(copy, start, start + size);
	size_t count_at = copy->out->length;

	buffer_add_u64(copy->out, 0);
	uint64_t count = stack_encode(stack, (RECORD_SIZE_LIMIT - kept) / 8, copy->out);

	memcpy(copy->out->data + count_at, &count, sizeof(count));
}

static void raw_copy(struct copy *copy, const struct redaction *redaction,
		     const struct event *event, const struct sample *sample)
{
	const struct tracing_layout *layout = entry_layout(redaction, event);

	copy_until(copy, sample->raw + sample->raw_size, sample->raw + sample->raw_size);
	char *raw = copy->out->data + copy->out->length - sample->raw_size;

	if (layout)
		strings_redact(redaction, layout, sample, raw);
	else if (event_is_of_program(event))
		details_redact(redaction, event, sample, raw);
}

void redaction_take_sample(void *self, struct worker *worker, const struct sample_context *context,
			   const struct sample *sample)
{
	const struct redaction *redaction = self;
	uint64_t type = context->event->attr.sample_type;
	struct copy copy = { context->record.bytes, worker->out };
	size_t start = worker->out->length;

	if (type & PERF_SAMPLE_STACK_USER)
		chain_replace(&copy, worker_stack_uncounted(worker, context, sample), context,
			      sample);
	if (redaction->signatures && sample->raw)
		raw_copy(&copy, redaction, context->event, sample);
	if (type & PERF_SAMPLE_REGS_USER)
		registers_skip(&copy, sample->user_registers.values);
	if (type & PERF_SAMPLE_STACK_USER)
		stack_skip(&copy, sample);
	if (type & PERF_SAMPLE_REGS_INTR)
		registers_skip(&copy, sample->interrupt_registers.values);
	copy_until(&copy, sample_end(context->event, &context->record), NULL);
	record_end(worker->out, start);
}

void redaction_convert_stack(const struct stack *stack, const struct sample_context *context,
			     const struct sample *sample, struct buffer *out)
{
	struct copy copy = { context->record.bytes, out };
	size_t start = out->length;

	chain_replace(&copy, stack, context, sample);
	if (context->event->attr.sample_type & PERF_SAMPLE_REGS_USER)
		registers_skip(&copy, sample->user_registers.values);
	stack_skip(&copy, sample);
	copy_until(&copy, sample_end(context->event, &context->record), NULL);
	record_end(out, start);
}
