#include "analysis/hit_set.h"

#include "replay/addresses.h"

static void sample_take(void *context, struct worker *worker, const struct item *item,
			const struct sample *sample)
{
	(void)context;
	/* Where a BPF program wrote its data says nothing of the recorded programs. */
	if (item->event->attr.type == PERF_TYPE_SOFTWARE &&
	    item->event->attr.config == PERF_COUNT_SW_BPF_OUTPUT && !event_has_stacks(item->event))
		return;
	worker_stack(worker, item, sample);
	/* A precise sample's own address need not be in its stack. */
	worker_leaf(worker, item, sample);
	for (size_t i = 0; i < branch_count(sample); i++) {
		worker_branch_end(worker, item, branch_at(sample, i).from);
		worker_branch_end(worker, item, branch_at(sample, i).to);
	}
	worker_data(worker, item, sample->address);
}

const struct sink visits_sink = { .take_sample = sample_take,
				  .wants_stack = sink_wants_every_stack };

static void offset_add(struct visits *visits, const struct frame *frame, uint64_t offset)
{
	vector_extend(&visits->modules, (size_t)frame->module->id + 1);
	struct module_hits *hits = &visits->modules.items[frame->module->id];

	/* The room doubles whenever the count reaches a power of two. */
	if (!(hits->count & (hits->count - 1)))
		hits->offsets =
			memory_resize(hits->offsets, MAX_OF(2 * hits->count, 1), sizeof(uint64_t));
	hits->module = frame->module;
	hits->offsets[hits->count++] = offset;
}

static void frame_add(struct visits *visits, const struct frame *frame)
{
	offset_add(visits, frame, frame->offset);
	/* See frame_seek_symbol(). */
	if (frame->mode == PERF_RECORD_MISC_KERNEL)
		offset_add(visits, frame, frame->offset + 1);
}

void visits_gather(struct visits *visits, const struct replay *replay)
{
	const struct worker *worker;

	for (size_t i = 0; (worker = replay_worker(replay, i)); i++) {
		vector_extend(&visits->seen, (size_t)worker->index + 1);
		for (size_t *seen = &visits->seen.items[worker->index];
		     *seen < worker->frames.all.count; ++*seen)
			if (worker->frames.all.items[*seen]->module)
				frame_add(visits, worker->frames.all.items[*seen]);
	}
}

void visits_collect(struct visits *visits, const struct replay *replay)
{
	size_t kept = 0;

	visits_gather(visits, replay);
	vector_each(hits, &visits->modules)
		if (hits->count)
			visits->modules.items[kept++] = *hits;
	visits->modules.count = kept;
}

void visits_free(struct visits *visits)
{
	vector_each(hits, &visits->modules)
		free(hits->offsets);
	vector_free(&visits->modules);
	vector_free(&visits->seen);
}

void visits_choose_rules(struct visits *visits, const struct header *header)
{
	vector_each(event, &header->events)
		if ((*event)->attr.sample_type & PERF_SAMPLE_STACK_USER)
			vector_each(hits, &visits->modules)
				hits->unwinds = true;
}

void visits_store_names(struct visits *visits, unsigned workers, struct header *header)
{
	visits_choose_rules(visits, header);
	names_encode(visits->modules.items, visits->modules.count, workers,
		     header_set_feature(header, FEATURE_PERCH_NAMES));
}
