#include "view/script/script.h"

#include "replay/trace_text.h"
#include "view/record_text.h"
#include "view/script/script_trace.h"
#include "view/spool.h"

#define COMM_WIDTH 16
#define ID_WIDTH 7

struct script {
	const struct script_options *options;
	struct trace_text *trace_text;
	int name_width;
	bool shows_stacks; /* for any event */
	uint64_t fields; /* of any event */
	struct hardware_text hardware;
};

struct script_worker {
	struct arena texts;
	/* What was worked out for the last sample, which the next one usually shares. */
	const struct event *event, *counted;
	struct frame_style style;
	struct buffer name;
	const char *comm;
	uint32_t pid, tid;
	struct buffer task;
	bool is_of_branches;
	struct disassembler *disassembler;
};

static void id_add(struct buffer *out, uint32_t id, int width, char after)
{
	size_t start = out->length;

	buffer_add_signed(out, (int32_t)id);
	buffer_pad(out, start, width);
	buffer_add_char(out, after);
}

static void task_add(const struct script *script, uint64_t fields, const char *comm,
		     const struct sample *sample, struct buffer *out)
{
	size_t start = out->length;

	if (fields & FIELD(COMM)) {
		if (comm)
			buffer_add_printable(out, text_of(comm));
		else
			buffer_format(out, ":%d", (int)sample->tid);
		if (!script->shows_stacks || !(fields & FIELD(IP)))
			buffer_pad(out, start, COMM_WIDTH);
		buffer_add_char(out, ' ');
	}
	if (fields & FIELD(PID))
		id_add(out, sample->pid, ID_WIDTH, fields & FIELD(TID) ? '/' : ' ');
	if (fields & FIELD(TID))
		id_add(out, sample->tid, fields & FIELD(PID) ? -ID_WIDTH : ID_WIDTH, ' ');
}

static void misc_add(const struct record *record, struct buffer *out)
{
	static const char modes[PERF_RECORD_MISC_CPUMODE_MASK + 1] = "\0KUHGg";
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

static void moment_add(const struct script *script, uint64_t fields, const struct record *record,
		       const struct sample *sample, struct buffer *out)
{
	uint64_t nanoseconds = sample->time % NS_PER_SECOND;

	if (fields & FIELD(CPU)) {
		buffer_add_char(out, '[');
		if (sample->cpu == SAMPLE_UNKNOWN)
			buffer_add_string(out, "-01");
		else
			buffer_add_decimal(out, sample->cpu, 3, '0');
		buffer_add_string(out, "] ");
	}
	if (fields & FIELD(MISC))
		misc_add(record, out);
	if (!(fields & FIELD(TIME)))
		return;
	buffer_add_decimal(out, sample->time / NS_PER_SECOND, 5, ' ');
	buffer_add_char(out, '.');
	if (script->options->nanoseconds)
		buffer_add_decimal(out, nanoseconds, 9, '0');
	else
		buffer_add_decimal(out, nanoseconds / 1000, 6, '0');
	buffer_add_string(out, ": ");
}

static struct frame_style style_of(const struct script_options *options, const struct event *event)
{
	bool in_stack = !options->hides_stacks && event_has_stacks(event);

	return (struct frame_style){ field_choice_for(&options->fields, event, in_stack), in_stack,
				     options->inlines, options->full_paths };
}

static inline struct script_worker *state_for_event(struct script *script, struct worker *worker,
						    const struct sample_context *context)
{
	struct script_worker *state = worker->state;

	if (UNLIKELY(state->event != context->event || state->counted != context->counted)) {
		state->event = context->event;
		state->counted = context->counted;
		state->style = style_of(script->options, context->event);
		/* If a pipe announces this event late, nothing would replace its marks. */
		state->style.fields &= script->fields | ~FIELD(DATA_SRC);
		state->is_of_branches = event_is_of_branches(context->event);
		state->name.length = 0;
		buffer_add_printable(
			&state->name,
			text_of(context->counted->name ? context->counted->name : UNKNOWN_NAME));
		buffer_pad(&state->name, 0, script->name_width);
		buffer_add_string(&state->name, ": ");
		state->comm = NULL;
	}
	return state;
}

static struct script_worker *state_for(struct script *script, struct worker *worker,
				       const struct sample_context *context,
				       const struct sample *sample)
{
	struct script_worker *state = state_for_event(script, worker, context);

	if (state->comm != context->task.comm || state->pid != sample->pid ||
	    state->tid != sample->tid) {
		state->comm = context->task.comm;
		state->pid = sample->pid;
		state->tid = sample->tid;
		state->task.length = 0;
		task_add(script, state->style.fields, context->task.comm, sample, &state->task);
	}
	return state;
}

/* The address of a page fault is shown with what is mapped there. */
static void address_add(struct script_worker *state, struct worker *worker,
			const struct sample_context *context, const struct sample *sample)
{
	const struct event_attr *attr = &context->event->attr;
	uint64_t fields =
		state->style.fields & (FIELD(SYM) | FIELD(SYMOFF) | FIELD(DSO) | FIELD(DSOFF));
	uint64_t address = sample->address;

	if (attr->type != PERF_TYPE_SOFTWARE || (attr->config != PERF_COUNT_SW_PAGE_FAULTS &&
						 attr->config != PERF_COUNT_SW_PAGE_FAULTS_MIN &&
						 attr->config != PERF_COUNT_SW_PAGE_FAULTS_MAJ)) {
		buffer_add_hex(worker->out, address, 16, ' ');
		return;
	}
	const struct mapping *mapping =
		maps_find(context->task.maps, (int64_t)address < 0, address);
	struct stack_entry entry = {
		frames_get(&worker->frames, mapping ? mapping->module : NULL,
			   mapping ? address - mapping->start + mapping->offset : address,
			   PERF_RECORD_MISC_CPUMODE_UNKNOWN),
		address,
	};

	script_frame_add(&state->texts, (struct frame_style){ fields }, &entry, worker->out);
}

static void location_add(const struct script *script, struct script_worker *state,
			 struct worker *worker, const struct sample_context *context,
			 const struct sample *sample)
{
	struct buffer *out = worker->out;

	if (!state->style.in_stack) {
		struct stack_entry leaf = { worker_leaf(worker, context, sample), sample->ip };

		buffer_add_char(out, ' ');
		script_frame_add(&state->texts, state->style, &leaf, out);
		return;
	}
	const struct stack *stack = worker_stack_uncounted(worker, context, sample);
	size_t count = MIN_OF(stack->count, script->options->max_stack);

	buffer_add_char(out, '\n');
	script_stack_add(&state->texts, state->style, stack->entries, count, out);
}

static bool stack_is_shown(void *self, struct worker *worker, const struct sample_context *context,
			   const struct sample *sample)
{
	struct frame_style style = state_for_event(self, worker, context)->style;

	(void)sample;
	return style.in_stack && style.fields & FIELD(IP);
}

static void sample_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	struct script *script = self;
	struct buffer *out = worker->out;
	struct script_worker *state = state_for(script, worker, context, sample);
	uint64_t fields = state->style.fields;
	struct hardware_line line = { &script->hardware, &state->texts, worker,
				      context,           sample,        fields };

	if (!fields)
		return;
	if (fields & FIELD(BRCNTR) && fields & FIELDS_OF_PATH)
		buffer_add_text(out, buffer_text(&script->hardware.legend));
	buffer_add_text(out, buffer_text(&state->task));
	moment_add(script, fields, &context->record, sample, out);
	if (fields & FIELD(PERIOD)) {
		buffer_add_decimal(out, sample->period, 10, ' ');
		buffer_add_char(out, ' ');
	}
	if (fields & FIELD(EVENT))
		buffer_add_text(out, buffer_text(&state->name));
	if (fields & FIELD(TRACE))
		trace_text_add(script->trace_text, worker, context, sample, out);
	if (fields >= FIELD(FLAGS))
		trace_add_kind(&line);
	if (fields & FIELD(ADDR) && !state->is_of_branches)
		address_add(state, worker, context, sample);
	if (fields >= FIELD(DATA_SRC))
		hardware_add_costs(&line);
	if (fields & FIELD(IP))
		location_add(script, state, worker, context, sample);
	if (fields & FIELD(ADDR) && state->is_of_branches)
		trace_add_target(&line);
	if (fields >= FIELD(DATA_SRC))
		hardware_add_details(&line);
	if (fields >= FIELD(INSN))
		trace_add_instruction(&line, &state->disassembler);
	buffer_add_char(out, '\n');
}

static void record_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	const struct script *script = self;
	const struct script_options *options = script->options;
	uint32_t type = context->record.type;

	if (type >= 128 || !(options->shown_records[type / 64] >> type % 64 & 1))
		return;
	if (context->event) {
		uint64_t fields = style_of(script->options, context->event).fields;

		if (!filter_covers_cpu(options->filter, sample->cpu))
			return;
		task_add(script, fields, context->task.comm, sample, worker->out);
		moment_add(script, fields, &context->record, sample, worker->out);
	}
	if (type == RECORD_AUXTRACE_ERROR)
		trace_error_format(&context->record, worker->out);
	else
		record_format_line(&context->record, worker->out);
}

static struct error *text_emit(void *context, struct buffer *out)
{
	struct script *script = context;

	if (script->fields & FIELD(DATA_SRC))
		hardware_text_align(&script->hardware, out);
	return spool_print(out);
}

static void *state_new(void *self)
{
	(void)self;
	return NEW(struct script_worker);
}

static void state_free(void *untyped)
{
	struct script_worker *state = untyped;

	arena_free(&state->texts);
	buffer_free(&state->name);
	buffer_free(&state->task);
	if (state->disassembler)
		disassembler_free(state->disassembler);
	free(state);
}

struct sink script_sink(struct script *script)
{
	const uint64_t *shown = script->options->shown_records;
	bool may_show_data = script->fields & FIELD(ADDR) || script->options->is_pipe;
	bool shows_names = script->fields & (FIELD(SYM) | FIELD(BRSTACKSYM));

	return (struct sink){ .context = script,
			      .needs = (may_show_data ? SINK_DATA_MAPS : 0) |
				       (shows_names ? SINK_KERNEL_NAMES : 0),
			      .worker_new = state_new,
			      .worker_free = state_free,
			      .take_sample = sample_take,
			      .take_record = shown[0] || shown[1] ? record_take : NULL,
			      .wants_stack = stack_is_shown,
			      .emit = text_emit };
}

struct script *script_new(const struct script_options *options, const struct header *header)
{
	struct script *script = NEW(struct script);

	script->options = options;
	script->trace_text = trace_text_new(header, options->warnings);
	vector_each(event, &header->events) {
		script->name_width = MAX_OF(script->name_width, (int)strlen((*event)->name));
		script->shows_stacks |= !options->hides_stacks && event_has_stacks(*event);
		script->fields |= style_of(options, *event).fields;
	}
	hardware_text_prepare(&script->hardware, header, script->fields & FIELD(BRCNTR),
			      options->warnings);
	return script;
}

void script_free(struct script *script)
{
	trace_text_free(script->trace_text);
	hardware_text_free(&script->hardware);
	free(script);
}
