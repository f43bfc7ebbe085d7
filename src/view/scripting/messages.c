#include "view/scripting/messages.h"

#include "analysis/profile/locations.h"
#include "format/data_source.h"
#include "view/scripting/interpreter.h"
#include "view/scripting/sample_view.h"

/* A frame's `memo`: the numbers of its functions, as a leaf and as a return address. */
struct frame_numbers {
	uint32_t first[2], count[2];
	uint64_t address[2]; /* that it had when it was described */
};

/* One sample on its way. Its message gathers apart, so that what it refers to can go first. */
struct sending {
	struct messages *messages;
	struct worker *worker;
	const struct sample_context *context;
	const struct sample *sample;
	struct buffer *out;
};

/* Numbers the keys of a map from 0. True if this one is new. */
static bool number_get(struct map *numbers, uint64_t key, int64_t *number)
{
	struct map_entry *entry = map_insert(numbers, key);
	bool is_new = !entry->number;

	if (is_new)
		entry->number = numbers->entries.count;
	*number = (int64_t)entry->number - 1;
	return is_new;
}

static struct buffer *scratch_text(struct messages *messages)
{
	messages->text.length = 0;
	return &messages->text;
}

static void layout_add(const struct tracing *tracing, const struct event *event, struct buffer *out)
{
	const struct tracing_layout *layout = tracing_layout(tracing, event);
	AUTO_VECTOR tracing_names names = { 0 };

	pickle_string(out, layout->system);
	pickle_string(out, layout->name);
	pickle_open(out);
	vector_each(field, &layout->fields)
		pickle_string(out, field->name);
	pickle_close(out);
	pickle_open(out);
	tracing_list_names(tracing, event, &names);
	vector_each(name, &names) {
		pickle_open(out);
		pickle_string(out, name->field);
		pickle_string(out, name->separator);
		pickle_unsigned(out, name->value);
		pickle_string(out, name->name);
		pickle_close(out);
	}
	pickle_close(out);
}

static int64_t event_number(struct messages *messages, const struct event *event,
			    struct buffer *out)
{
	int64_t number;

	if (!number_get(&messages->events, (uintptr_t)event, &number))
		return number;
	message_open(out, "event");
	pickle_string(out, event->name ?: UNKNOWN_NAME);
	pickle_bytes(out, &event->attr, sizeof(event->attr));
	if (tracing_layout(messages->tracing, event))
		layout_add(messages->tracing, event, out);
	pickle_close(out);
	return number;
}

/* These two give -1 for NULL. */
static int64_t module_number(struct messages *messages, struct module *module, struct buffer *out)
{
	int64_t number = -1;

	if (!module || !number_get(&messages->modules, (uintptr_t)module, &number))
		return number;
	struct build_id id = module_build_id(module);

	message_open(out, "module");
	pickle_string(out, module_dso_name(module));
	pickle_string(out, module->name);
	pickle_string(out, module->listed_path ?: module->path);
	build_id_format(&id, scratch_text(messages));
	pickle_text(out, buffer_text(&messages->text));
	pickle_close(out);
	return number;
}

static int64_t symbol_number(struct messages *messages, struct frame *frame, struct buffer *out)
{
	const struct symbol *symbol = frame_symbol(frame);
	int64_t number = -1;

	if (!symbol || !number_get(&messages->symbols, (uintptr_t)symbol, &number))
		return number;
	message_open(out, "symbol");
	pickle_unsigned(out, symbol->start);
	pickle_unsigned(out, symbol->start + symbol->size);
	pickle_unsigned(out, symbol->binding);
	pickle_string(out, module_symbol_name(frame->module, symbol));
	pickle_close(out);
	return number;
}

static void source_describe(struct messages *messages, uint64_t source, struct buffer *out)
{
	int64_t number;

	if (!number_get(&messages->sources, source, &number))
		return;
	message_open(out, "data_source");
	pickle_unsigned(out, source);
	data_source_describe(source, scratch_text(messages));
	pickle_text(out, buffer_text(&messages->text));
	pickle_close(out);
}

/* Sends a message for each function of a frame, the innermost first. Returns how many. */
static uint32_t frame_describe(struct messages *messages, const struct stack_entry *entry,
			       struct buffer *out)
{
	struct frame *frame = entry->frame;
	struct resolved_frame resolved = frame_resolve(
		frame, resolve_parts(messages->inlines,
				     messages->inlines || module_is(frame->module, TRAIT_RUNTIME)));
	int64_t module = module_number(messages, frame->module, out);
	int64_t symbol = symbol_number(messages, frame, out);

	for (uint32_t i = 0; i < resolved.count; i++) {
		struct location location = resolved_location(&resolved, i);

		message_open(out, "frame");
		pickle_unsigned(out, entry->address);
		pickle_signed(out, module);
		pickle_signed(out, symbol);
		pickle_unsigned(out, frame->offset + entry->is_past_frame);
		pickle_string(out,
			      frame_is_marker(frame) ? frame_function(frame) : location.inlined);
		pickle_string(out, location.file);
		pickle_unsigned(out, location.line);
		pickle_close(out);
	}
	return resolved.count;
}

/* The frames' numbers; and their addresses, unless all are as they were described. */
static void stack_add(const struct sending *sending)
{
	struct messages *messages = sending->messages;
	const struct stack *stack = NULL;
	size_t count = 0;
	bool has_moved = false;

	messages->frames.length = messages->addresses.length = 0;
	if (event_has_stacks(sending->context->event)) {
		stack = worker_stack_uncounted(sending->worker, sending->context, sending->sample);
		/* Scripts were written for perf, whose stacks end without a mark. */
		count = stack->count - (stack->count && stack_is_truncated(stack));
	}
	for (size_t i = 0; i < MIN_OF(count, messages->max_stack); i++) {
		const struct stack_entry *entry = &stack->entries[i];
		bool is_past = entry->is_past_frame;

		if (!entry->frame->memo)
			entry->frame->memo = ARENA_NEW(&messages->arena, struct frame_numbers);
		struct frame_numbers *numbers = entry->frame->memo;

		if (!numbers->count[is_past]) {
			numbers->first[is_past] = messages->frame_count;
			numbers->count[is_past] =
				frame_describe(messages, entry, sending->worker->out);
			numbers->address[is_past] = entry->address;
			messages->frame_count += numbers->count[is_past];
		}
		has_moved |= numbers->address[is_past] != entry->address;
		for (uint32_t function = 0; function < numbers->count[is_past]; function++) {
			buffer_add_u32(&messages->frames, numbers->first[is_past] + function);
			buffer_add_u64(&messages->addresses, entry->address);
		}
	}
	pickle_bytes(sending->out, messages->frames.data, messages->frames.length);
	pickle_bytes(sending->out, messages->addresses.data,
		     has_moved ? messages->addresses.length : 0);
}

/* What the host calls a location, or None where nothing is mapped. */
static void location_add(const struct sending *sending, struct frame *frame, uint64_t address)
{
	bool in_kernel = module_is_in_kernel(frame->module);
	const struct mapping *mapping = maps_find(sending->context->task.maps, in_kernel, address);
	struct buffer *out = sending->out;

	if (!frame->module || !mapping) {
		pickle_none(out);
		return;
	}
	pickle_open(out);
	pickle_signed(out, module_number(sending->messages, frame->module, sending->worker->out));
	pickle_signed(out, symbol_number(sending->messages, frame, sending->worker->out));
	pickle_unsigned(out, frame->offset);
	pickle_unsigned(out, mapping->start);
	pickle_unsigned(out, mapping->end);
	pickle_unsigned(out, in_kernel ? 0 : mapping->offset);
	pickle_close(out);
}

static void branches_add(const struct sending *sending)
{
	pickle_open(sending->out);
	for (size_t i = 0; i < branch_count(sending->sample); i++) {
		struct branch branch = branch_at(sending->sample, i);
		const uint64_t ends[] = { branch.from, branch.to };

		pickle_open(sending->out);
		for (const uint64_t *end = ends; end < ends + COUNT_OF(ends); end++) {
			pickle_unsigned(sending->out, *end);
			location_add(sending,
				     worker_branch_end(sending->worker, sending->context, *end),
				     *end);
		}
		pickle_unsigned(sending->out, branch.flags);
		pickle_close(sending->out);
	}
	pickle_close(sending->out);
}

/* The times, and then each counter. An event that reads none has one of zeros, as in perf. */
static void counters_add(const struct sending *sending)
{
	uint64_t format = sending->context->event->attr.read_format;
	struct sample_counter counter = { 0 };
	struct buffer *out = sending->out;

	if (!sample_counter(sending->sample->read, format, 0, &counter)) {
		pickle_none(out);
		return;
	}
	pickle_open(out);
	pickle_unsigned(out, counter.time_enabled);
	pickle_unsigned(out, counter.time_running);
	for (size_t i = 0; sample_counter(sending->sample->read, format, i, &counter); i++) {
		pickle_open(out);
		pickle_unsigned(out, counter.id);
		pickle_unsigned(out, counter.value);
		pickle_unsigned(out, counter.lost);
		pickle_close(out);
	}
	pickle_close(out);
}

static void registers_add(const struct sending *sending, struct sample_registers registers,
			  uint64_t mask)
{
	struct buffer *text = scratch_text(sending->messages);

	hardware_format_registers(&sending->messages->hardware, registers, mask, text);
	pickle_text(sending->out, buffer_text(text));
}

/* perf makes a str only of some printable ASCII characters that a zero follows. */
static void array_add(const struct tracing_field *field, const struct sample *sample,
		      struct buffer *out)
{
	struct text room = tracing_field_room(field, sample), text = { room.data };

	while (text.length < room.length && text.data[text.length] >= ' ' &&
	       text.data[text.length] <= '~')
		text.length++;
	if (field->is_string && text.length && text.length < room.length && !room.data[text.length])
		pickle_text(out, text);
	else
		pickle_bytearray(out, room);
}

/* A tracepoint's common_pid, and then its own fields. */
static void fields_add(const struct sending *sending)
{
	const struct tracing_layout *layout =
		tracing_layout(sending->messages->tracing, sending->context->counted);
	struct tracing_field pid = { .offset = 4,
				     .size = 4,
				     .is_signed = true,
				     .is_big_endian = sending->messages->header->was_big_endian };
	struct buffer *out = sending->out;

	if (!layout) {
		pickle_none(out);
		return;
	}
	pickle_open(out);
	pickle_signed(out, (int64_t)tracing_field_number(&pid, sending->sample));
	vector_each(field, &layout->fields) {
		if (field->is_array)
			array_add(field, sending->sample, out);
		else if (field->is_signed)
			pickle_signed(out, (int64_t)tracing_field_number(field, sending->sample));
		else
			pickle_unsigned(out, tracing_field_number(field, sending->sample));
	}
	pickle_close(out);
}

static void step_add(const struct sending *sending)
{
	struct trace_step step = trace_step_of(sending->context->event, &sending->context->record);
	struct buffer *text = scratch_text(sending->messages);

	if (step.flags)
		trace_flags_format(step.flags, text);
	pickle_unsigned(sending->out, step.length);
	pickle_unsigned(sending->out, step.flags);
	pickle_text(sending->out, text_trim(buffer_text(text)));
}

void messages_add_sample(struct messages *messages, struct worker *worker,
			 const struct sample_context *context, const struct sample *sample)
{
	const struct event *event = context->event;
	const struct sample shown = sample_as_in_perf(context, sample);
	const struct sending sending = { messages, worker, context, sample, &messages->sample };
	const uint64_t numbers[] = {
		shown.id,
		shown.stream_id,
		shown.cpu,
		shown.ip,
		shown.time,
		shown.period,
		shown.physical_address,
		shown.address,
		shown.weight,
		shown.instruction_latency,
		shown.transaction,
		shown.data_source,
		record_mode(&context->record),
	};
	struct buffer *out = sending.out;

	source_describe(messages, shown.data_source, worker->out);
	out->length = 0;
	message_open(out, "sample");
	pickle_signed(out, event_number(messages, context->counted, worker->out));
	pickle_string(out, context->task.comm);
	pickle_signed(out, (int32_t)sample->pid);
	pickle_signed(out, (int32_t)sample->tid);
	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		pickle_unsigned(out, numbers[i]);
	pickle_bytes(out, sample->raw, sample->raw_size);
	struct stack_entry leaf = worker_leaf_entry(worker, context, sample);

	location_add(&sending, leaf.frame, leaf.address);
	pickle_bool(out, event_names_address(event));
	if (event_names_address(event))
		location_add(&sending, worker_address(worker, context, sample->address),
			     sample->address);
	else
		pickle_none(out);
	stack_add(&sending);
	branches_add(&sending);
	counters_add(&sending);
	registers_add(&sending, sample->interrupt_registers, event->attr.sample_regs_intr);
	registers_add(&sending, sample->user_registers, event->attr.sample_regs_user);
	step_add(&sending);
	fields_add(&sending);
	pickle_close(out);
	buffer_add_text(worker->out, buffer_text(out));
}

/* Begins a message about a thread at a time. */
static void moment_open(struct buffer *out, const char *method, const struct sample *moment)
{
	message_open(out, method);
	pickle_unsigned(out, moment->time);
	pickle_signed(out, (int32_t)moment->cpu);
	pickle_signed(out, (int32_t)moment->pid);
	pickle_signed(out, (int32_t)moment->tid);
}

static void switch_add(const struct record *record, const struct sample *sample, struct buffer *out)
{
	struct cursor in = record_body(record);
	bool has_other = record->type == PERF_RECORD_SWITCH_CPU_WIDE;

	moment_open(out, "switch", sample);
	pickle_signed(out, has_other ? (int32_t)cursor_u32(&in) : -1);
	pickle_signed(out, has_other ? (int32_t)cursor_u32(&in) : -1);
	pickle_bool(out, record->misc & PERF_RECORD_MISC_SWITCH_OUT);
	pickle_bool(out, record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT);
}

static void throttle_add(const struct record *record, struct sample moment, struct buffer *out)
{
	struct cursor in = record_body(record);

	moment.time = cursor_u64(&in);
	moment_open(out, "throttle", &moment);
	pickle_unsigned(out, cursor_u64(&in));
	pickle_unsigned(out, cursor_u64(&in));
	pickle_bool(out, record->type == PERF_RECORD_THROTTLE);
}

static void trace_error_add(const struct record *record, struct buffer *out)
{
	struct trace_error error = trace_error_of(record);

	moment_open(
		out, "trace_error",
		&(struct sample){
			.time = error.time, .cpu = error.cpu, .pid = error.pid, .tid = error.tid });
	pickle_unsigned(out, error.type);
	pickle_unsigned(out, error.code);
	pickle_unsigned(out, error.ip);
	pickle_text(out,
		    (struct text){ error.message, strnlen(error.message, sizeof(error.message)) });
}

void messages_add_record(struct worker *worker, const struct sample_context *context,
			 const struct sample *sample)
{
	const struct record *record = &context->record;
	struct sample moment = *sample;
	struct buffer *out = worker->out;
	struct comm_record comm;
	struct task_record task;

	if (record_is_switch(record)) {
		switch_add(record, sample, out);
	} else if (record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE) {
		throttle_add(record, moment, out);
	} else if (record->type == RECORD_AUXTRACE_ERROR) {
		trace_error_add(record, out);
	} else if (record->type == PERF_RECORD_COMM && comm_record_decode(record, &comm)) {
		moment.pid = comm.pid;
		moment.tid = comm.tid;
		moment_open(out, "rename", &moment);
		pickle_text(out, comm.name);
		pickle_bool(out, comm.is_exec);
	} else if (record->type == PERF_RECORD_FORK && task_record_decode(record, &task)) {
		moment.pid = task.pid;
		moment.tid = task.tid;
		moment_open(out, "fork", &moment);
		pickle_signed(out, (int32_t)task.parent_tid);
	} else {
		return;
	}
	pickle_close(out);
}

struct module *messages_module(const struct messages *messages, uint64_t number)
{
	if (number >= messages->modules.entries.count)
		return NULL;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the keys are pointers, in their order. */
	return (struct module *)(uintptr_t)messages->modules.entries.items[number].key;
}

void messages_prepare(struct messages *messages)
{
	messages->tracing = tracing_new(messages->header, messages->warnings);
	hardware_text_prepare(&messages->hardware, messages->header, false, messages->warnings);
}

void messages_free(struct messages *messages)
{
	tracing_free(messages->tracing);
	hardware_text_free(&messages->hardware);
	map_free(&messages->events);
	map_free(&messages->modules);
	map_free(&messages->symbols);
	map_free(&messages->sources);
	arena_free(&messages->arena);
	buffer_free(&messages->sample);
	buffer_free(&messages->frames);
	buffer_free(&messages->addresses);
	buffer_free(&messages->text);
}
