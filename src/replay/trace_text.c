#include "replay/trace_text.h"

#include "base/os/lock.h"
#include "format/tracepoint/tracing.h"

struct trace_text {
	pthread_mutex_t lock; /* libtraceevent keeps state between calls, some of it global */
	struct tracing *tracing;
};

struct naming {
	struct worker *worker;
	const struct maps_snapshot *maps;
};

struct trace_text *trace_text_new(const struct header *header, struct warnings *warnings)
{
	struct tracing *tracing = tracing_new(header, warnings);

	if (!tracing)
		return NULL;
	struct trace_text *text = NEW(struct trace_text);

	pthread_mutex_init(&text->lock, NULL);
	text->tracing = tracing;
	return text;
}

void trace_text_free(struct trace_text *text)
{
	if (!text)
		return;
	pthread_mutex_destroy(&text->lock);
	tracing_free(text->tracing);
	free(text);
}

void trace_text_show_raw(struct trace_text *text)
{
	if (text)
		tracing_show_raw(text->tracing);
}

static const char *address_name(void *context, uint64_t address, uint64_t *start)
{
	const struct naming *naming = context;
	struct frame *frame = frames_find(&naming->worker->frames, naming->maps,
					  PERF_RECORD_MISC_KERNEL, address);
	const struct symbol *symbol = frame_symbol(frame);

	if (!symbol)
		return NULL;
	*start = address - (frame->offset - symbol->start);
	return frame_function(frame);
}

void trace_text_add(struct trace_text *text, struct worker *worker,
		    const struct sample_context *context, const struct sample *sample,
		    struct buffer *out)
{
	struct naming naming = { worker, context->task.maps };

	if (!text)
		return;
	AUTO_LOCK(&text->lock);
	tracing_format(text->tracing, context->event, sample, address_name, &naming, out);
}
