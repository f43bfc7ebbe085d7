/* Takes out of a recording's samples what they copied from its programs' memory and registers. */
#pragma once

#include "format/tracepoint/signatures.h"
#include "replay/replay.h"

struct redaction {
	struct tracing *tracing;
	struct signatures *signatures; /* NULL unless system calls were traced */
	bool has_stacks, has_registers;
};

/* False if the samples hold nothing of the kind. Free it in either case. */
bool redaction_open(struct redaction *redaction, const struct header *header);
void redaction_free(struct redaction *redaction);

/*
 * A sink's `take_sample`, with the redaction as its context: adds the sample to `worker->out`. A
 * copied stack becomes a call chain. With `signatures`, it is for one worker.
 */
void redaction_take_sample(void *self, struct worker *worker, const struct sample_context *context,
			   const struct sample *sample);
/* What an event's attribute is after that. */
struct event_attr redaction_attr(struct event_attr attr);

/* Adds a sample with `stack` in place of its copied stack and its user registers. */
void redaction_convert_stack(const struct stack *stack, const struct sample_context *context,
			     const struct sample *sample, struct buffer *out);
/* What an event's attribute is after that. */
struct event_attr redaction_stack_attr(struct event_attr attr);
