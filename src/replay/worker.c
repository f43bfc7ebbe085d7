/* What a worker does with a batch. */
#include "replay/batch.h"
#include "replay/unwind/batch_unwinder.h"

#define PREFETCH_ITEMS 2
/* A copied stack is seldom used far beyond this. */
#define PREFETCH_SIZE (2 * KIB)
/* Scouts fetch the stack by themselves, and this holds the fields before it. */
#define SCOUT_PREFETCH_ITEMS 4
#define SCOUT_PREFETCH_SIZE 320

static struct stack_input input_of(struct worker *worker, const struct item *item,
				   const struct sample *sample)
{
	return (struct stack_input){ &worker->frames, item->task.view, worker->arch,
				     item->event,     sample,          record_mode(&item->record),
				     item->deferred,  worker->scout,   worker->judges_chains };
}

const struct stack *worker_stack_uncounted(struct worker *worker, const struct item *item,
					   const struct sample *sample)
{
	struct stack *stack = &worker->stack;

	if (event_has_stacks(item->event)) {
		struct stack_input input = input_of(worker, item, sample);

		stack_build(stack, &input);
		worker->ends[stack->loss ?: stack->end]++;
		uint64_t period = item->event->attr.freq ? sample->period : 0;

		worker->period += period;
		worker->cut_period += (stack->loss ?: stack->end) >= STACK_TRUNCATED ? period : 0;
		if (UNLIKELY(stack->loss) && stack->culprit)
			map_insert(&worker->culprits[stack->loss], (uintptr_t)stack->culprit)
				->number++;
	} else {
		stack->entries[0] = (struct stack_entry){ worker_leaf(worker, item, sample),
							  sample->ip, false, true };
		stack->count = 1;
		stack->end = STACK_AS_RECORDED;
	}
	return stack;
}

const struct stack *worker_stack(struct worker *worker, const struct item *item,
				 const struct sample *sample)
{
	const struct stack *stack = worker_stack_uncounted(worker, item, sample);

	for (size_t i = 0; i < stack->count; i++)
		stack->entries[i].frame->hits++;
	return stack;
}

bool sink_wants_every_stack(void *context, struct worker *worker, const struct item *item,
			    const struct sample *sample)
{
	(void)context;
	(void)worker;
	(void)item;
	(void)sample;
	return true;
}

/* Records have left the cache since they were ordered. The size of a copied stack comes last. */
static inline void item_prefetch(const struct batch *batch, const struct item *item, size_t ahead,
				 size_t size)
{
	if ((size_t)(vector_last(&batch->items) - item) < ahead)
		return;
	const struct record *record = &item[ahead].record;

	for (size_t offset = 0; offset < MIN_OF(record->size, size); offset += CACHE_LINE)
		prefetch(record->bytes + offset);
	prefetch(record->bytes + record->size - 16);
}

static inline bool item_decode(const struct item *item, struct sample *sample)
{
	if (UNLIKELY(!sample_decode(item->event, &item->record, sample)))
		return false;
	sample->period = item->period ? item->period : sample->period;
	return true;
}

static inline bool item_has_copied_stack(const struct item *item)
{
	return item->record.type == PERF_RECORD_SAMPLE &&
	       item->event->attr.sample_type & PERF_SAMPLE_STACK_USER;
}

static inline void item_take(struct worker *worker, const struct sink *sink,
			     const struct item *item)
{
	struct sample sample;

	if (item->record.type != PERF_RECORD_SAMPLE) {
		sample = (struct sample){ 0 };
		if (item->event)
			sample_decode_trailer(item->event, &item->record, &sample);
		sink->take_record(sink->context, worker, item, &sample);
	} else if (item_decode(item, &sample)) {
		sink->take_sample(sink->context, worker, item, &sample);
	} else {
		worker->malformed++;
	}
}

/* Takes items from `first` on, with a scout for each wanted stack. Returns how many. */
static size_t items_take_scouted(struct worker *worker, const struct sink *sink,
				 const struct batch *batch, const struct item *first)
{
	size_t count = MIN_OF(SCOUT_COUNT, (size_t)(vector_last(&batch->items) - first) + 1);
	struct scout *of_items[SCOUT_COUNT] = { 0 }, *started[SCOUT_COUNT];
	struct sample samples[SCOUT_COUNT];
	size_t started_count = 0;

	if (!worker->scouts)
		worker->scouts = memory_resize(NULL, SCOUT_COUNT, sizeof(*worker->scouts));
	for (size_t i = 0; i < count; i++) {
		struct stack_input input = input_of(worker, &first[i], &samples[i]);

		item_prefetch(batch, &first[i], SCOUT_PREFETCH_ITEMS, SCOUT_PREFETCH_SIZE);
		if (item_has_copied_stack(&first[i]) && item_decode(&first[i], &samples[i]) &&
		    sink->wants_stack(sink->context, worker, &first[i], &samples[i]) &&
		    scout_start(&worker->scouts[i], &input))
			started[started_count++] = of_items[i] = &worker->scouts[i];
	}
	scouts_run(started, started_count, &worker->frames, worker->arch);
	for (size_t i = 0; i < count; i++) {
		worker->scout = of_items[i];
		if (worker->scout)
			sink->take_sample(sink->context, worker, &first[i], &samples[i]);
		else
			item_take(worker, sink, &first[i]);
	}
	worker->scout = NULL;
	return count;
}

void worker_run(struct worker *worker, const struct sink *sink, struct batch *batch)
{
	worker->out = &batch->out;
	for (size_t i = 0; i < batch->items.count;) {
		const struct item *item = &batch->items.items[i];

		if (sink->wants_stack && item_has_copied_stack(item)) {
			i += items_take_scouted(worker, sink, batch, item);
		} else {
			item_prefetch(batch, item, PREFETCH_ITEMS, PREFETCH_SIZE);
			item_take(worker, sink, item);
			i++;
		}
	}
}
