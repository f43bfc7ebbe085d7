/*
 * Changes the mappings of a recording that is being copied: gives them build-ids, and adds one for
 * a binary or a JIT's function only when a sample first needs it. For one thread, in time order.
 */
#pragma once

#include "replay/replay.h"

struct mapper_options {
	struct header *header;
	struct modules *modules;
	bool maps_jit; /* each function of a jitdump becomes a file */
	bool adds_build_ids;
	bool drops_unused; /* with `adds_build_ids` */
	const char *folder; /* absolute: see jit_image_write() */
	void *context;
	struct build_id (*identify)(void *context, struct module *module);
	/* A function's file has been written. */
	void (*take_file)(void *context, const char *path, const struct build_id *id);
} DESIGNATED;

struct mapper *mapper_new(const struct mapper_options *options);
void mapper_free(struct mapper *mapper);

/* Adds the records that must come before a sample. The worker must hold the sample's stack. */
MUST_USE struct error *mapper_take_sample(struct mapper *mapper, struct worker *worker,
					  const struct sample_context *context,
					  const struct sample *sample, struct buffer *out);
/* The same for any other record. Sets `is_replaced` if the record itself is to be left out. */
MUST_USE struct error *mapper_take_record(struct mapper *mapper,
					  const struct sample_context *context,
					  const struct sample *trailer, bool *is_replaced,
					  struct buffer *out);
