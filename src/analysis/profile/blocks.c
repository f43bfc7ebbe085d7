#include "analysis/profile/blocks.h"

#include "replay/addresses.h"

static struct basic_block *block_find(struct blocks *blocks, const struct basic_block *key)
{
	struct hash_cursor cursor = hash_cursor_of(
		hash_pair(key->end + ((uintptr_t)key->module << 16), key->start + key->event));

	for (uint32_t entry; index_next(&blocks->index, &cursor, &entry);) {
		struct basic_block *block = &blocks->all.items[entry];

		if (block->end == key->end && block->start == key->start &&
		    block->module == key->module && block->event == key->event)
			return block;
	}
	index_add(&blocks->index, &cursor, blocks->all.count);
	vector_push(&blocks->all, (struct basic_block){ key->module, key->symbol, key->start,
							key->end, key->event, UINT16_MAX });
	return vector_last(&blocks->all);
}

void basic_block_add(struct basic_block *block, const struct basic_block *more)
{
	block->least_cycles = MIN_OF(block->least_cycles, more->least_cycles);
	block->most_cycles = MAX_OF(block->most_cycles, more->most_cycles);
	block->runs += more->runs;
	block->cycles += more->cycles;
	for (size_t i = 0; i < BLOCK_COUNTER_LIMIT; i++)
		block->counts[i] += more->counts[i];
	block->saturated |= more->saturated;
}

/* Whoever shows the counters warns if they cannot be read. */
static const struct branch_counters *counters_of(struct blocks *blocks, const struct header *header,
						 const struct event *event)
{
	struct map_entry *entry = map_insert(&blocks->counters, event->index);

	if (!entry->pointer) {
		entry->pointer = NEW(struct branch_counters);
		error_free(branch_counters_find(header, event, entry->pointer));
	}
	return entry->pointer;
}

static void counts_take(struct basic_block *run, const struct branch_counters *counters,
			const struct sample *sample, size_t index)
{
	for (unsigned i = 0; i < MIN_OF(counters->count, BLOCK_COUNTER_LIMIT); i++) {
		run->counts[i] = branch_counter_at(counters, sample, index, i);
		run->saturated |= (run->counts[i] == branch_counter_ceiling(counters)) << i;
	}
}

void blocks_add_sample(struct blocks *blocks, const struct header *header, uint32_t event,
		       struct worker *worker, const struct sample_context *context,
		       const struct sample *sample)
{
	/* Between the branches that pass a filter lies more than one block. */
	bool sees_all = context->event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_ANY;
	size_t count = branch_count(sample);

	/* As in perf, a stack whose newest branch was not timed does not count. */
	if (!count || !branch_at(sample, 0).cycles || context->counted != context->event)
		return;
	const struct branch_counters *counters = counters_of(blocks, header, context->event);

	vector_extend(&blocks->cycles, (size_t)event + 1);
	for (size_t i = 0; i < count; i++) {
		struct branch branch = branch_at(sample, i);
		struct frame *end = worker_branch_end(worker, context, branch.from), *start = NULL;

		blocks->cycles.items[event] += branch.cycles;
		if (!branch.cycles || !frame_symbol(end))
			continue;
		struct basic_block run = { end->module,   end->symbol, BLOCK_START_UNKNOWN,
					   end->offset,   event,       branch.cycles,
					   branch.cycles, 1,           branch.cycles };

		if (sees_all && i + 1 < count)
			start = worker_branch_end(worker, context, branch_at(sample, i + 1).to);
		if (start && frame_symbol(start) == end->symbol && start->offset <= end->offset)
			run.start = start->offset;
		counts_take(&run, counters, sample, i);
		basic_block_add(block_find(blocks, &run), &run);
	}
}

void blocks_merge(struct blocks *into, const struct blocks *from)
{
	vector_each(block, &from->all)
		basic_block_add(block_find(into, block), block);
	vector_extend(&into->cycles, from->cycles.count);
	for (size_t i = 0; i < from->cycles.count; i++)
		into->cycles.items[i] += from->cycles.items[i];
}

static int block_compare(const void *first, const void *second)
{
	const struct basic_block *a = first, *b = second;

	return COMPARE(a->event, b->event)                   ?:
		       COMPARE(a->module->id, b->module->id) ?:
		       COMPARE(a->end, b->end)               ?:
							       COMPARE(a->start, b->start);
}

void blocks_finish(struct blocks *blocks)
{
	index_free(&blocks->index);
	vector_sort(&blocks->all, block_compare);
}

void blocks_free(struct blocks *blocks)
{
	vector_free(&blocks->all);
	vector_free(&blocks->cycles);
	index_free(&blocks->index);
	map_free_pointers(&blocks->counters);
}
