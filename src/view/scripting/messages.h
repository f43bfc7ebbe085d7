/*
 * Turns samples and other records into messages for python/host.py, whose methods name their
 * arguments. An event, module, symbol or frame gets a message of its own when it is first needed,
 * and from then on is a number. For one worker.
 */
#pragma once

#include "format/tracepoint/tracing.h"
#include "replay/replay.h"
#include "view/script/script_hardware.h"

/* Start zeroed, but for the first four. */
struct messages {
	const struct header *header;
	struct warnings *warnings;
	bool inlines;
	size_t max_stack;

	struct tracing *tracing;
	struct hardware_text hardware;
	/* Each is from an event, module, symbol or data source to its number, plus 1. */
	struct map events, modules, symbols, sources;
	uint32_t frame_count;
	struct arena arena;
	struct buffer sample, frames, addresses, text;
} DESIGNATED;

void messages_prepare(struct messages *messages);
void messages_free(struct messages *messages);

/* These add to `worker->out`. */
void messages_add_sample(struct messages *messages, struct worker *worker,
			 const struct sample_context *context, const struct sample *sample);
void messages_add_record(struct worker *worker, const struct sample_context *context,
			 const struct sample *sample);

/* The module of a number, or NULL. */
struct module *messages_module(const struct messages *messages, uint64_t number);
