#include "view/export/jsonl.h"

#include "base/os/file.h"

struct jsonl_worker {
	struct arena texts; /* a frame's `memo` is a struct text here */
	struct buffer scratch;
	/* The last sample's event and name, as JSON. */
	const struct event *event;
	const char *comm;
	struct buffer names;
};

static inline void number_add(struct json_writer *json, const char *key, uint64_t number,
			      bool is_known)
{
	if (is_known)
		json_add_number(json, key, number);
	else
		json_add_raw(json, key, "null");
}

/* An object for each of its functions, the innermost first. */
static void frame_format(const struct jsonl *jsonl, struct frame *frame, struct buffer *out)
{
	AUTO_BUFFER struct buffer scratch = { 0 };
	struct json_writer json = { .out = out };
	struct resolved_frame resolved = frame_resolve(
		frame, RESOLVE_SYMBOL | resolve_parts(jsonl->inlines,
						      jsonl->inlines || module_is(frame->module,
										  TRAIT_RUNTIME)));

	for (uint32_t i = 0; i < resolved.count; i++) {
		struct location location = resolved_location(&resolved, i);

		json_open(&json, NULL, '{');
		json_add_string(&json, "function",
				label_stack_name(&(struct label_style){ 0 }, &location, &scratch));
		if (frame->module)
			json_add_string(&json, "module", frame->module->name);
		if (!frame_is_marker(frame))
			json_add_format(&json, "address", "\"0x%lx\"", frame_address(frame));
		if (location.file) {
			json_add_string(&json, "file", location.file);
			json_add_number(&json, "line", location.line);
		}
		if (location.inlined)
			json_add_bool(&json, "inlined", true);
		json_close(&json, "}");
	}
}

static struct text frame_text(const struct jsonl *jsonl, struct worker *worker, struct frame *frame)
{
	struct jsonl_worker *state = worker->state;

	if (UNLIKELY(!frame->memo)) {
		state->scratch.length = 0;
		frame_format(jsonl, frame, &state->scratch);
		struct text text = { arena_string(&state->texts, buffer_text(&state->scratch)),
				     state->scratch.length };

		frame->memo = arena_copy(&state->texts, &text, sizeof(text));
	}
	return *(const struct text *)frame->memo;
}

static struct text names_text(const struct jsonl *jsonl, struct worker *worker,
			      const struct sample_context *context)
{
	struct jsonl_worker *state = worker->state;

	if (state->event != context->counted || state->comm != context->task.comm) {
		state->event = context->counted;
		state->comm = context->task.comm;
		state->names.length = 0;
		struct json_writer json = { .out = &state->names };

		json_add_string(&json, "event", context->counted->name ?: UNKNOWN_NAME);
		json_add_string(&json, "unit",
				export_unit(!jsonl->options->counts_samples &&
					    event_counts_time(context->counted)));
		json_add_string(&json, "comm", context->task.comm);
	}
	return buffer_text(&state->names);
}

static bool sample_is_wanted(void *self, struct worker *worker,
			     const struct sample_context *context, const struct sample *sample)
{
	const struct jsonl *jsonl = self;

	(void)worker;
	(void)sample;
	return groups_slot(jsonl->cores, context->counted->index).counted == jsonl->event->index;
}

struct sample_filter jsonl_filter(struct jsonl *jsonl)
{
	return (struct sample_filter){ .context = jsonl, .keeps = sample_is_wanted };
}

static void sample_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	const struct jsonl *jsonl = self;
	struct json_writer json = { .out = worker->out };

	json_open(&json, NULL, '{');
	number_add(&json, "time", sample->time, sample->time && sample->time <= INT64_MAX);
	buffer_add_text(json_begin_value(&json, NULL), names_text(jsonl, worker, context));
	number_add(&json, "pid", sample->pid, sample->pid != SAMPLE_UNKNOWN);
	number_add(&json, "tid", sample->tid, sample->tid != SAMPLE_UNKNOWN);
	number_add(&json, "cpu", sample->cpu, sample->cpu != SAMPLE_UNKNOWN);
	json_add_number(&json, "weight", jsonl->options->counts_samples ? 1 : sample->period);
	if (event_is_wall(context->event))
		json_add_string(&json, "state", state_name(sample_state(sample)));
	json_open(&json, "stack", '[');
	const struct stack *stack = worker_stack_uncounted(worker, context, sample);

	for (size_t i = 0; i < MIN_OF(stack->count, jsonl->max_stack); i++)
		buffer_add_text(json_begin_value(&json, NULL),
				frame_text(jsonl, worker, stack->entries[i].frame));
	if (!stack->count)
		buffer_add_text(json_begin_value(&json, NULL),
				frame_text(jsonl, worker, worker_leaf(worker, context, sample)));
	json_close(&json, "]}\n");
}

static struct error *lines_emit(void *context, struct buffer *out)
{
	struct jsonl *jsonl = context;

	jsonl->has_written |= out->length > 0;
	return file_write(jsonl->options->fd, jsonl->options->name, out->data, out->length);
}

static void *state_new(void *self)
{
	(void)self;
	return NEW(struct jsonl_worker);
}

static void state_free(void *untyped)
{
	struct jsonl_worker *state = untyped;

	arena_free(&state->texts);
	buffer_free(&state->scratch);
	buffer_free(&state->names);
	free(state);
}

struct sink jsonl_sink(struct jsonl *jsonl)
{
	return (struct sink){ .context = jsonl,
			      .needs = SINK_DATA_MAPS | SINK_KERNEL_NAMES,
			      .worker_new = state_new,
			      .worker_free = state_free,
			      .take_sample = sample_take,
			      .wants_stack = sink_wants_every_stack,
			      .emit = lines_emit };
}
