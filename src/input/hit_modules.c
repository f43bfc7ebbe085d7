#include "input/hit_modules.h"

#include "replay/addresses.h"
#include "replay/tasks/mappings.h"

struct hits {
	struct hit_sink sink;
	const struct header *header;
	struct modules *modules;
	VECTOR(bool) seen; /* by module id */
	struct error *failure;
};

static void module_note(struct hits *hits, struct module *module, unsigned mode)
{
	if (!module)
		return;
	vector_extend(&hits->seen, (size_t)module->id + 1);
	if (!hits->seen.items[module->id])
		hits->sink.take_module(hits->sink.context, module, mode);
	hits->seen.items[module->id] = true;
}

static void record_pass(struct hits *hits, struct worker *worker,
			const struct sample_context *context, const struct sample *sample)
{
	if (hits->sink.take_record && !hits->failure)
		hits->failure = hits->sink.take_record(hits->sink.context, worker, context, sample);
}

static void frame_note(void *hits, const struct frame *frame)
{
	module_note(hits, frame->module, frame->mode);
}

static void sample_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	worker_visit_code(worker, context, sample, frame_note, self);
	record_pass(self, worker, context, sample);
}

static void record_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	const struct record *record = &context->record;
	bool is_mapping = record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2;
	unsigned mode = record_mode(record);
	struct mapping_record fields;
	struct hits *hits = self;

	/* The frames of a trace, and of a call chain that comes after its sample, are not seen. */
	hits->sink.takes_all |= record->type == RECORD_AUXTRACE_INFO ||
				(context->event && context->event->attr.defer_callchain);
	if (is_mapping && hits->sink.takes_all && mapping_record_decode(record, &fields)) {
		if (mode == PERF_RECORD_MISC_KERNEL)
			module_note(hits,
				    mapping_of_kernel(hits->modules, hits->header, &fields).module,
				    mode);
		else if (mode == PERF_RECORD_MISC_USER)
			module_note(hits,
				    mapping_of_user(hits->modules, hits->header, &fields).module,
				    mode);
	}
	record_pass(hits, worker, context, sample);
}

static struct error *failure_take(void *context, struct buffer *out)
{
	struct hits *hits = context;
	struct error *failure = hits->failure;

	(void)out;
	hits->failure = NULL;
	return failure;
}

static struct error *pause_pass(void *context)
{
	const struct hit_sink *sink = &((struct hits *)context)->sink;

	return sink->pause ? sink->pause(sink->context) : NULL;
}

struct error *hit_modules_find(struct input *input, const struct hit_sink *sink)
{
	struct hits hits = { *sink, input->header, input->modules };
	struct error *error = input_replay(
		input, &(struct sink){ .context = &hits,
				       .needs = SINK_DATA_MAPS | SINK_VERBATIM | SINK_ONE_WORKER,
				       .take_sample = sample_take,
				       .take_record = record_take,
				       .emit = failure_take,
				       .pause = pause_pass,
				       .wants_stack = sink_wants_every_stack });

	vector_free(&hits.seen);
	return error_first(error, hits.failure);
}
