/*
 * Records on their way to a worker, with their contexts and references to all that they point into.
 */
#pragma once

#include "replay/replay.h"

struct batch {
	VECTOR(struct sample_context) contexts;
	VECTOR(struct storage *) storages;
	VECTOR(struct maps_snapshot *) snapshots;
	size_t size; /* of the records */
	struct buffer out;
};

/* Keeps `storage` until the batch is cleared. */
static inline void batch_hold(struct batch *batch, struct storage *storage)
{
	if (!batch->storages.count || *vector_last(&batch->storages) != storage)
		vector_push(&batch->storages, storage_hold(storage));
}

static inline void batch_add(struct batch *batch, const struct sample_context *context,
			     struct storage *storage)
{
	struct maps_snapshot *maps = context->task.maps;

	batch_hold(batch, storage);
	if (maps && (!batch->snapshots.count || *vector_last(&batch->snapshots) != maps))
		vector_push(&batch->snapshots, maps_hold(maps));
	vector_push(&batch->contexts, *context);
	batch->size += context->record.size;
}

static inline void batch_clear(struct batch *batch)
{
	vector_each(storage, &batch->storages)
		storage_drop(*storage);
	vector_each(maps, &batch->snapshots)
		maps_drop(*maps);
	batch->contexts.count = batch->storages.count = batch->snapshots.count = 0;
	batch->size = batch->out.length = 0;
}

/* Hands the sink each record that the filters keep. */
void worker_run(struct worker *worker, const struct sink *sink, const filter_chain *filters,
		struct batch *batch);
