/* Items on their way to a worker, with references to all that they point into. */
#pragma once

#include "replay/replay.h"

struct batch {
	VECTOR(struct item) items;
	VECTOR(struct storage *) storages;
	VECTOR(struct view *) views;
	size_t size; /* of the items' records */
	struct buffer out;
};

/* Keeps `storage` until the batch is cleared. */
static inline void batch_hold(struct batch *batch, struct storage *storage)
{
	if (!batch->storages.count || *vector_last(&batch->storages) != storage)
		vector_push(&batch->storages, storage_hold(storage));
}

static inline void batch_add(struct batch *batch, const struct item *item, struct storage *storage)
{
	struct view *view = item->task.view;

	batch_hold(batch, storage);
	if (view && (!batch->views.count || *vector_last(&batch->views) != view))
		vector_push(&batch->views, view_hold(view));
	vector_push(&batch->items, *item);
	batch->size += item->record.size;
}

static inline void batch_clear(struct batch *batch)
{
	vector_each(storage, &batch->storages)
		storage_drop(*storage);
	vector_each(view, &batch->views)
		view_drop(*view);
	batch->items.count = batch->storages.count = batch->views.count = 0;
	batch->size = batch->out.length = 0;
}

/* Hands each item to the sink. */
void worker_run(struct worker *worker, const struct sink *sink, struct batch *batch);
