#include "view/script/script.h"

#include "base/clock.h"
#include "format/auxtrace.h"
#include "replay/addresses.h"
#include "replay/trace_text.h"
#include "view/record_text.h"
#include "view/script/script_dumps.h"
#include "view/script/script_hardware.h"
#include "view/spool.h"

#define COMM_WIDTH 16
#define NARROW_COMM_WIDTH 8
#define ID_WIDTH 7

struct script {
	const struct script_options *options;
	struct trace_text *trace_text;
	int name_width;
	bool shows_stacks; /* for any event */
	uint64_t fields; /* of any event */
	struct hardware_text hardware;
	struct clock_reference clock; /* if the time of day is shown */
	struct event_dumps dumps;
	struct map guests; /* if they are shown; see guests_note() */
};

static void id_add(struct buffer *out, uint32_t id, int width, char after)
{
	size_t start = out->length;

	buffer_add_signed(out, (int32_t)id);
	buffer_pad(out, start, width);
	buffer_add_char(out, after);
}

static void task_format(const struct script_line *line, struct buffer *out)
{
	uint64_t fields = line->fields;

	if (fields & FIELD(COMM)) {
		AUTO_FREE char *number = line->comm ? NULL : string_format(":%d", (int)line->tid);
		struct text name = text_of(line->comm ?: number);

		if (line->options->is_narrow)
			name.length = MIN_OF(name.length, NARROW_COMM_WIDTH);
		buffer_add_printable(out, name);
		if (line->options->is_narrow)
			buffer_pad(out, 0, NARROW_COMM_WIDTH);
		else if (!line->script->shows_stacks || !(fields & FIELD(IP)))
			buffer_pad(out, 0, COMM_WIDTH);
		buffer_add_char(out, ' ');
	}
	if (fields & FIELD(PID))
		id_add(out, line->pid, ID_WIDTH, fields & FIELD(TID) ? '/' : ' ');
	if (fields & FIELD(TID))
		id_add(out, line->tid, fields & FIELD(PID) ? -ID_WIDTH : ID_WIDTH, ' ');
}

void line_add_guest(struct script_line *line)
{
	const struct map_entry *guest = map_find(&line->script->guests, line->sample->id);

	if (guest && line->fields & FIELD(MACHINE_PID))
		buffer_format(line->out, "VM:%5d ", (int32_t)(guest->number >> 32));
	if (guest && line->fields & FIELD(VCPU))
		buffer_format(line->out, "VCPU:%03d ", (int32_t)guest->number);
}

void line_add_task(struct script_line *line)
{
	const char *comm = line->context->task.comm;

	if (!line->task.length || line->comm != comm || line->pid != line->sample->pid ||
	    line->tid != line->sample->tid) {
		line->comm = comm;
		line->pid = line->sample->pid;
		line->tid = line->sample->tid;
		line->task.length = 0;
		task_format(line, &line->task);
	}
	buffer_add_text(line->out, buffer_text(&line->task));
}

void line_add_cpu(struct script_line *line)
{
	if (line->options->is_narrow) {
		id_add(line->out, line->sample->cpu, 3, ' ');
		return;
	}
	buffer_add_char(line->out, '[');
	if (line->sample->cpu == SAMPLE_UNKNOWN)
		buffer_add_string(line->out, "-01");
	else
		buffer_add_decimal(line->out, line->sample->cpu, 3, '0');
	buffer_add_string(line->out, "] ");
}

void line_add_misc(struct script_line *line)
{
	static const char modes[PERF_RECORD_MISC_CPUMODE_MASK + 1] = "\0KUHGg";
	const struct record *record = &line->context->record;
	struct buffer *out = line->out;
	size_t start = out->length;
	uint32_t type = record->type;

	if (modes[record_mode(record)])
		buffer_add_char(out, modes[record_mode(record)]);
	/* One bit has a meaning for each of these types. */
	if (record->misc & PERF_RECORD_MISC_MMAP_DATA) {
		if (type == PERF_RECORD_MMAP || type == PERF_RECORD_MMAP2)
			buffer_add_char(out, 'M');
		else if (type == PERF_RECORD_COMM)
			buffer_add_char(out, 'E');
		else if (type == PERF_RECORD_SWITCH || type == PERF_RECORD_SWITCH_CPU_WIDE)
			buffer_add_string(out, record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ?
						       "Sp" :
						       "S");
	}
	buffer_pad(out, start, -6);
}

static inline void fraction_add(struct script_line *line, uint64_t time)
{
	buffer_add_char(line->out, '.');
	if (line->options->nanoseconds)
		buffer_add_decimal(line->out, time % NS_PER_SECOND, 9, '0');
	else
		buffer_add_decimal(line->out, time % NS_PER_SECOND / 1000, 6, '0');
}

void line_add_time_of_day(struct script_line *line)
{
	struct clock_reference clock = line->script->clock;
	uint64_t time = line->sample->time - clock.time + clock.time_of_day;

	if (!line->date.length || line->second != time / NS_PER_SECOND) {
		line->second = time / NS_PER_SECOND;
		line->date.length = 0;
		calendar_format((int64_t)line->second, &line->date);
	}
	buffer_add_text(line->out, buffer_text(&line->date));
	fraction_add(line, time);
	buffer_add_char(line->out, ' ');
}

/* Records about what ran before the recording have the time 0, and are no origin. */
static uint64_t time_since_origin(struct script_line *line, uint64_t time)
{
	uint64_t origin = line->origin ?: time;

	if (!time)
		return 0;
	line->origin = line->options->time_origin == FROM_LAST_LINE ? time : origin;
	return time - origin;
}

void line_add_time(struct script_line *line)
{
	struct buffer *out = line->out;
	uint64_t time = line->sample->time;

	if (UNLIKELY(line->options->time_origin))
		time = time_since_origin(line, time);
	if (UNLIKELY(line->options->time_origin && time >> 63)) {
		size_t start = out->length;

		time = -time; /* the record was stored too late to be put in order */
		buffer_format(out, "-%lu", time / NS_PER_SECOND);
		buffer_pad(out, start, 5);
	} else {
		buffer_add_decimal(out, time / NS_PER_SECOND, 5, ' ');
	}
	fraction_add(line, time);
	buffer_add_string(out, ": ");
}

void line_add_period(struct script_line *line)
{
	buffer_add_decimal(line->out, line->sample->period, 10, ' ');
	buffer_add_char(line->out, ' ');
}

void line_add_event(struct script_line *line)
{
	buffer_add_text(line->out, buffer_text(&line->name));
}

void line_add_trace(struct script_line *line)
{
	trace_text_add(line->script->trace_text, line->worker, line->context, line->sample,
		       line->out);
}

/* The address of a page fault is shown with what is mapped there. */
void line_add_address(struct script_line *line)
{
	uint64_t address = line->sample->address;

	if (line->fields & FIELD(TARGET))
		return;
	if (!event_is_of_faults(line->event)) {
		buffer_add_hex(line->out, address, 16, ' ');
		return;
	}
	struct stack_entry entry = { worker_address(line->worker, line->context, address),
				     address };

	script_frame_add(&line->frame_texts, line_name_style(line), &entry, line->out);
}

void line_add_cgroup(struct script_line *line)
{
	const struct surroundings *around = line->context->surroundings;

	buffer_add_char(line->out, ' ');
	buffer_add_printable(line->out,
			     text_of(around && around->cgroup ? around->cgroup : "unknown"));
}

void line_add_location(struct script_line *line)
{
	if (!line->style.in_stack) {
		struct stack_entry leaf =
			worker_leaf_entry(line->worker, line->context, line->sample);

		buffer_add_char(line->out, ' ');
		script_frame_add(&line->frame_texts, line->style, &leaf, line->out);
		return;
	}
	const struct stack *stack =
		worker_stack_uncounted(line->worker, line->context, line->sample);
	size_t count = MIN_OF(stack->count, line->options->max_stack);
	const struct strings *last = &line->options->last_functions;

	for (size_t i = 0; last->texts.count && i < count; i++)
		if (filter_names_frame(last, stack->entries[i].frame, line->style.inlines))
			count = i + 1;
	buffer_add_char(line->out, '\n');
	script_stack_add(&line->frame_texts, line->style, stack->entries, count, line->out);
}

static struct frame_style style_of(const struct script_options *options, const struct event *event)
{
	bool in_stack = !options->hides_stacks && event_has_stacks(event);

	return (struct frame_style){ field_choice_for(&options->fields, event, in_stack), in_stack,
				     options->inlines, options->full_paths,
				     options->shows_kernel_path };
}

static void line_change_event(struct script_line *line, const struct sample_context *context)
{
	const struct script *script = line->script;

	line->event = context->event;
	line->counted = context->counted;
	line->style = style_of(script->options, context->event);
	/* If a pipe announces this event late, nothing would replace its marks. */
	line->fields = line->style.fields &= script->fields | ~FIELD(DATA_SRC);
	field_formatters_list(line->fields, line->formatters);
	line->name.length = line->task.length = 0;
	buffer_add_printable(&line->name, text_of(context->counted->name ?: UNKNOWN_NAME));
	buffer_pad(&line->name, 0, script->name_width);
	buffer_add_string(&line->name, ": ");
}

static inline struct script_line *line_begin(struct worker *worker,
					     const struct sample_context *context,
					     const struct sample *sample)
{
	struct script_line *line = worker->state;

	line->worker = worker;
	line->out = worker->out;
	line->context = context;
	line->sample = sample;
	if (UNLIKELY(line->event != context->event || line->counted != context->counted))
		line_change_event(line, context);
	return line;
}

static inline void line_format(struct script_line *line, field_formatter **formatters)
{
	while (*formatters)
		(*formatters++)(line);
}

static bool stack_is_shown(void *self, struct worker *worker, const struct sample_context *context,
			   const struct sample *sample)
{
	const struct script_line *line = line_begin(worker, context, sample);

	(void)self;
	return line->style.in_stack && line->fields & FIELD(IP);
}

static void sample_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	struct script *script = self;
	struct script_line *line = line_begin(worker, context, sample);

	if (!line->fields ||
	    (line->options->graph_functions.texts.count && !trace_is_in_graph(line)))
		return;
	if (UNLIKELY(script->dumps.prefix)) {
		struct event_dump *dump = event_dumps_get(&script->dumps, context->counted);

		dump->samples++;
		line->out = &dump->text;
	}
	if (line->fields & FIELD(BRCNTR) && line->fields & FIELDS_OF_PATH)
		buffer_add_text(line->out, buffer_text(&script->hardware.legend));
	line_format(line, line->formatters);
	buffer_add_char(line->out, '\n');
	if (UNLIKELY(line->fields & FIELD(SRCCODE)))
		extras_add_source(line);
}

/*
 * Maps each id of a guest's event to its machine's pid, in the upper half, and its virtual CPU.
 * Those follow the entries of an ID_INDEX, where a guest's recording was injected.
 */
static void guests_note(struct map *guests, const struct record *record)
{
	struct cursor in = record_body(record);
	uint64_t count = cursor_u64(&in);
	struct cursor entries = in;

	cursor_array(&in, count, 4 * sizeof(uint64_t));
	for (; count && !in.overrun; count--) {
		uint64_t id = cursor_u64(&entries), pid = cursor_u64(&in), vcpu = cursor_u64(&in);

		cursor_array(&entries, 3, sizeof(uint64_t));
		if (id && pid && !in.overrun)
			map_insert(guests, id)->number = pid << 32 | (uint32_t)vcpu;
	}
}

static void record_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	struct script *script = self;
	const struct script_options *options = script->options;
	uint32_t type = context->record.type;

	if (type == RECORD_ID_INDEX && script->fields & FIELDS_OF_GUESTS)
		guests_note(&script->guests, &context->record);
	if (type >= 128 || !(options->shown_records[type / 64] >> type % 64 & 1))
		return;
	if (context->event) {
		struct script_line *line = line_begin(worker, context, sample);
		field_formatter *formatters[FIELD_COUNT + 1];

		if (!filter_covers_cpu(options->filter, sample->cpu))
			return;
		field_formatters_list(line->fields & FIELDS_OF_RECORDS, formatters);
		line_format(line, formatters);
	}
	if (type == RECORD_AUXTRACE_ERROR)
		trace_error_format(&context->record, worker->out);
	else
		record_format_line(&context->record, worker->out);
}

static struct error *text_emit(void *context, struct buffer *out)
{
	struct script *script = context;

	if (script->fields & FIELD(DATA_SRC)) {
		hardware_text_align(&script->hardware, out);
		vector_each(dump, &script->dumps.all)
			hardware_text_align(&script->hardware, &(*dump)->text);
	}
	TRY(event_dumps_write(&script->dumps));
	return spool_print(out);
}

static void *line_new(void *self)
{
	struct script_line *line = NEW(struct script_line);

	line->script = self;
	line->options = line->script->options;
	line->text = &line->script->hardware;
	return line;
}

static void line_free(void *state)
{
	struct script_line *line = state;

	arena_free(&line->frame_texts);
	buffer_free(&line->name);
	buffer_free(&line->task);
	buffer_free(&line->date);
	source_cache_free(&line->sources);
	map_free(&line->positions);
	map_free(&line->roots);
	disassembler_free(line->disassembler);
	free(line);
}

struct sink script_sink(struct script *script)
{
	const uint64_t *shown = script->options->shown_records;
	bool may_show_data = script->fields & FIELD(ADDR) || script->options->is_pipe;
	bool shows_names = script->fields & (FIELD(SYM) | FIELD(BRSTACKSYM));
	bool needs_order = script->options->time_origin || script->dumps.prefix ||
			   script->options->graph_functions.texts.count ||
			   script->fields & (FIELD(SRCCODE) | FIELDS_OF_GUESTS);

	return (struct sink){ .context = script,
			      .needs = (may_show_data ? SINK_DATA_MAPS : 0) |
				       (shows_names ? SINK_KERNEL_NAMES : 0) |
				       (needs_order ? SINK_ONE_WORKER : 0) |
				       (script->fields & FIELD(CGROUP) ? SINK_SURROUNDINGS : 0),
			      .worker_new = line_new,
			      .worker_free = line_free,
			      .take_sample = sample_take,
			      .take_record =
				      shown[0] || shown[1] || script->fields & FIELDS_OF_GUESTS ?
					      record_take :
					      NULL,
			      .wants_stack = stack_is_shown,
			      .emit = text_emit };
}

struct script *script_new(const struct script_options *options, const struct header *header)
{
	struct script *script = NEW(struct script);

	script->dumps.prefix = options->dump_prefix;
	script->options = options;
	script->trace_text = trace_text_new(header, options->warnings);
	vector_each(event, &header->events) {
		script->name_width = MAX_OF(script->name_width, (int)strlen((*event)->name));
		script->shows_stacks |= !options->hides_stacks && event_has_stacks(*event);
		script->fields |= style_of(options, *event).fields;
		if (options->dump_prefix)
			event_dumps_get(&script->dumps, *event);
	}
	hardware_text_prepare(&script->hardware, header, script->fields & FIELD(BRCNTR),
			      options->warnings);
	return script;
}

struct error *script_begin(struct script *script, const struct header *header)
{
	if (script->fields & FIELD(TOD))
		TRY(error_prefix(header_clock_reference(header, &script->clock), "-F tod"));
	return event_dumps_write(&script->dumps);
}

struct error *script_finish(struct script *script)
{
	return event_dumps_publish(&script->dumps);
}

void script_free(struct script *script)
{
	trace_text_free(script->trace_text);
	hardware_text_free(&script->hardware);
	map_free(&script->guests);
	event_dumps_free(&script->dumps);
	free(script);
}
