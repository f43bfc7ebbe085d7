/* The fields of tracepoint samples as text, with kernel addresses named. Workers share one. */
#pragma once

#include "replay/replay.h"

/* NULL if the recording has no tracepoint formats; the other functions accept that. */
struct trace_text *trace_text_new(const struct header *header, struct warnings *warnings);
void trace_text_free(struct trace_text *text);
void trace_text_show_raw(struct trace_text *text); /* see tracing_show_raw() */

void trace_text_add(struct trace_text *text, struct worker *worker,
		    const struct sample_context *context, const struct sample *sample,
		    struct buffer *out);
