#include "view/jsonl.h"

#include "base/file.h"

struct jsonl_worker {
	struct arena texts; /* a frame's `memo` is a struct text here */
	struct buffer scratch;
	/* The last sample's event and name, as JSON. */
	const struct event *event;
	const char *comm;
	struct buffer names;
};

static void text_add(struct buffer *out, const char *before, const char *text)
{
	buffer_add_string(out, before);
	buffer_add_json(out, text_of(text));
}

static void number_add(struct buffer *out, const char *before, uint64_t number, bool is_known)
{
	buffer_add_string(out, before);
	if (is_known)
		buffer_add_decimal(out, number, 0, 0);
	else
		buffer_add_string(out, "null");
}

/* An object for each of its functions, the innermost first. */
static void frame_format(const struct jsonl *jsonl, struct frame *frame, struct buffer *out)
{
	AUTO_BUFFER struct buffer scratch = { 0 };
	struct source_chain chain = frame_source(frame, jsonl->inlines, jsonl->inlines);
	size_t count = MAX_OF(chain.count, 1);
	struct place place = { frame->module, frame_symbol(frame), .offset = frame->offset,
			       .mode = frame->mode };

	for (size_t i = 0; i < count; i++) {
		const struct source_position *position = chain.count ? &chain.positions[i] : NULL;
		bool is_inlined = position && i + 1 < count;

		text_add(out, i ? ",{\"function\":" : "{\"function\":",
			 is_inlined ?
				 position->function ?: UNKNOWN_NAME :
				 label_stack_name(&(struct label_style){ 0 }, &place, &scratch));
		if (frame->module)
			text_add(out, ",\"module\":", frame->module->name);
		if (frame->mode != MODE_TRUNCATED)
			buffer_format(out, ",\"address\":\"0x%lx\"", frame_address(frame));
		if (position && position->file) {
			text_add(out, ",\"file\":", position->file);
			number_add(out, ",\"line\":", position->line, true);
		}
		buffer_add_string(out, is_inlined ? ",\"inlined\":true}" : "}");
	}
}

static void frame_add(const struct jsonl *jsonl, struct worker *worker, struct frame *frame)
{
	struct jsonl_worker *state = worker->state;

	if (UNLIKELY(!frame->memo)) {
		state->scratch.length = 0;
		frame_format(jsonl, frame, &state->scratch);
		struct text text = { arena_string(&state->texts, buffer_text(&state->scratch)),
				     state->scratch.length };

		frame->memo = arena_copy(&state->texts, &text, sizeof(text));
	}
	buffer_add_text(worker->out, *(const struct text *)frame->memo);
}

static void names_add(const struct jsonl *jsonl, struct worker *worker, const struct item *item)
{
	struct jsonl_worker *state = worker->state;

	if (UNLIKELY(!state))
		worker->state = state = NEW(struct jsonl_worker);
	if (state->event != item->counted || state->comm != item->task.comm) {
		state->event = item->counted;
		state->comm = item->task.comm;
		state->names.length = 0;
		text_add(&state->names, ",\"event\":", item->counted->name ?: UNKNOWN_NAME);
		text_add(&state->names, ",\"unit\":",
			 export_unit(!jsonl->options->counts_samples &&
				     event_counts_time(item->counted)));
		text_add(&state->names, ",\"comm\":", item->task.comm);
	}
	buffer_add_text(worker->out, buffer_text(&state->names));
}

static bool sample_is_wanted(void *context, struct worker *worker, const struct item *item,
			     const struct sample *sample)
{
	const struct jsonl *jsonl = context;

	return (!jsonl->event ||
		groups_slot(jsonl->cores, item->counted->index).counted == jsonl->event->index) &&
	       filter_covers(jsonl->filter, sample) &&
	       filter_passes(jsonl->filter, worker, item, sample);
}

static void sample_take(void *context, struct worker *worker, const struct item *item,
			const struct sample *sample)
{
	const struct jsonl *jsonl = context;
	struct buffer *out = worker->out;

	if (!sample_is_wanted(context, worker, item, sample))
		return;
	number_add(out, "{\"time\":", sample->time, sample->time && sample->time <= INT64_MAX);
	names_add(jsonl, worker, item);
	number_add(out, ",\"pid\":", sample->pid, sample->pid != SAMPLE_UNKNOWN);
	number_add(out, ",\"tid\":", sample->tid, sample->tid != SAMPLE_UNKNOWN);
	number_add(out, ",\"cpu\":", sample->cpu, sample->cpu != SAMPLE_UNKNOWN);
	number_add(out, ",\"weight\":", jsonl->options->counts_samples ? 1 : sample->period, true);
	if (event_is_wall(item->event))
		text_add(out, ",\"state\":", state_name(sample_state(sample)));
	buffer_add_string(out, ",\"stack\":[");
	const struct stack *stack = worker_stack_uncounted(worker, item, sample);

	for (size_t i = 0; i < MIN_OF(stack->count, jsonl->max_stack); i++) {
		buffer_fill(out, ',', i > 0);
		frame_add(jsonl, worker, stack->entries[i].frame);
	}
	if (!stack->count)
		frame_add(jsonl, worker, worker_leaf(worker, item, sample));
	buffer_add_string(out, "]}\n");
}

static struct error *lines_emit(void *context, struct buffer *out)
{
	struct jsonl *jsonl = context;

	jsonl->has_written |= out->length > 0;
	return file_write(jsonl->options->fd, jsonl->options->name, out->data, out->length);
}

struct sink jsonl_sink(struct jsonl *jsonl)
{
	return (struct sink){ jsonl, sample_take, .emit = lines_emit,
			      .wants_stack = sample_is_wanted };
}

void jsonl_finish(const struct replay *replay)
{
	struct worker *worker;

	for (size_t i = 0; (worker = replay_worker(replay, i)); i++) {
		struct jsonl_worker *state = worker->state;

		if (!state)
			continue;
		arena_free(&state->texts);
		buffer_free(&state->scratch);
		buffer_free(&state->names);
		free(state);
		worker->state = NULL;
	}
}
