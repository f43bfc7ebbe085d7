#include "analysis/events/kmem.h"

#include "binary/kallsyms.h"
#include "format/tracepoint/tracing_data.h"
#include "replay/recorded.h"

#define NODE_COUNT 1024
/* What a request for no bytes gets. It and NULL are no memory, but may be freed. */
#define ZERO_SIZE_POINTER 16

enum use {
	USE_PAGE_ALLOC,
	USE_PAGE_FREE,
	USE_KFREE,
	USE_CACHE_FREE,
	USE_KMALLOC, /* and all that follow */
};

#define SLAB_FIELDS "ptr call_site bytes_req bytes_alloc ?node"

/* Linux 6.1 gave `node` to the first two that allocate, and dropped the other two. */
static const struct payload_use uses[] = {
	{ "kmem:mm_page_alloc", "pfn order migratetype gfp_flags" },
	{ "kmem:mm_page_free", "pfn order" },
	{ "kmem:kfree", "ptr" },
	{ "kmem:kmem_cache_free", "ptr" },
	{ "kmem:kmalloc", SLAB_FIELDS },
	{ "kmem:kmem_cache_alloc", SLAB_FIELDS },
	{ "kmem:kmalloc_node", SLAB_FIELDS },
	{ "kmem:kmem_cache_alloc_node", SLAB_FIELDS },
	{ 0 },
};

/* How the names of the page allocator's own functions start, once their underscores are off. */
static const char page_functions[] =
	"perf_trace_ traceiter_ alloc_page alloc_frozen_page get_free_page get_zeroed_page "
	"folio_alloc vma_alloc_folio";

static void amount_add(struct kmem_amount *amount, uint64_t bytes)
{
	amount->count++;
	amount->bytes += bytes;
}

/* Takes an allocation out of the rows that are only for what is still allocated. */
static void holding_end(struct kmem *kmem, enum kmem_allocator allocator,
			struct kmem_holding *holding)
{
	bool leaves = holding->is_held && kmem->is_live && allocator == KMEM_PAGE;

	kmem->orders[holding->order][holding->migrate_type] -= leaves;
	for (size_t i = 0; leaves && i < KMEM_GROUPING_COUNT; i++) {
		if (!kmem->fills[i])
			continue;
		struct kmem_row *row = &kmem->tables[allocator][i].rows.items[holding->rows[i]];

		row->hits--;
		row->allocated -= holding->bytes;
	}
	holding->is_held = false;
}

/* `one` is a row that has only this allocation. */
static void allocation_count(struct kmem *kmem, enum kmem_allocator allocator,
			     const struct kmem_row *one, uint32_t cpu)
{
	struct map_entry *place = map_insert(&kmem->held[allocator], one->key.address);

	if (!place->number) {
		place->number = kmem->holdings.count + 1;
		vector_extend(&kmem->holdings, place->number);
	}
	struct kmem_holding *holding = &kmem->holdings.items[place->number - 1];

	/* If it is still held, then the recording lacks its free. */
	holding_end(kmem, allocator, holding);
	*holding = (struct kmem_holding){ .bytes = one->allocated,
					  .cpu = cpu,
					  .order = (uint8_t)one->key.order,
					  .migrate_type = (uint8_t)one->key.migrate_type,
					  .is_held = allocator == KMEM_PAGE ||
						     one->key.address > ZERO_SIZE_POINTER };
	for (size_t i = 0; i < KMEM_GROUPING_COUNT; i++) {
		struct kmem_table *table = &kmem->tables[allocator][i];
		struct kmem_key key = one->key;

		if (!kmem->fills[i])
			continue;
		if (i == KMEM_BY_CALLER)
			key.address = 0;
		else if (allocator == KMEM_SLAB)
			key.call_site = 0;
		holding->rows[i] =
			strings_add(&table->keys, (struct text){ (const char *)&key, sizeof(key) });
		if (holding->rows[i] == table->rows.count)
			vector_push(&table->rows,
				    (struct kmem_row){ key, one->caller, one->is_past_frame });
		struct kmem_row *row = &table->rows.items[holding->rows[i]];

		row->hits++;
		row->requested += one->requested;
		row->allocated += one->allocated;
	}
}

/* NULL unless the recording has the allocation, and no free of it so far. */
static struct kmem_holding *holding_find(const struct kmem *kmem, enum kmem_allocator allocator,
					 uint64_t address)
{
	const struct map_entry *place = map_find(&kmem->held[allocator], address);
	struct kmem_holding *holding = place ? &kmem->holdings.items[place->number - 1] : NULL;

	return holding && holding->is_held ? holding : NULL;
}

static void slab_allocate(struct kmem *kmem, struct worker *worker,
			  const struct sample_context *context, const struct payload *payload,
			  const struct sample *sample)
{
	struct kmem_row one = {
		.key = { payload_number(payload, 0, sample), payload_number(payload, 1, sample) },
		.requested = payload_number(payload, 2, sample),
		.allocated = payload_number(payload, 3, sample),
	};
	uint32_t node = payload->fields[4] ? (uint32_t)payload_number(payload, 4, sample) : ~0U;

	if (!one.key.address) {
		amount_add(&kmem->totals[KMEM_SLAB].failed, one.requested);
		return;
	}
	if (kmem->fills[KMEM_BY_CALLER])
		one.caller = frames_find(&worker->frames, context->task.maps,
					 PERF_RECORD_MISC_KERNEL, one.key.call_site);
	amount_add(&kmem->totals[KMEM_SLAB].allocated, one.allocated);
	kmem->slab_requested += one.requested;
	kmem->remote += kmem->node_cpus && node < NODE_COUNT &&
			!cpu_set_has(&kmem->node_cpus[node], (int)sample->cpu);
	allocation_count(kmem, KMEM_SLAB, &one, sample->cpu);
}

static void slab_free(struct kmem *kmem, const struct payload *payload, const struct sample *sample)
{
	struct kmem_holding *holding =
		holding_find(kmem, KMEM_SLAB, payload_number(payload, 0, sample));

	if (!holding)
		return;
	amount_add(&kmem->totals[KMEM_SLAB].freed, holding->bytes);
	for (size_t i = 0; i < KMEM_GROUPING_COUNT; i++)
		if (kmem->fills[i] && holding->cpu != sample->cpu)
			kmem->tables[KMEM_SLAB][i].rows.items[holding->rows[i]].pingpongs++;
	holding_end(kmem, KMEM_SLAB, holding);
}

static enum migrate_type migrate_type_of(const struct kmem *kmem, uint64_t number)
{
	if (!kmem->has_old_migrate_types && (number == 1 || number == 2))
		return number == 1 ? MIGRATE_MOVABLE : MIGRATE_RECLAIMABLE;
	return (enum migrate_type)MIN_OF(number, MIGRATE_OTHER);
}

/* The flags' bits differ between kernels, and only the tracepoint's own text names them. */
static void flags_name(struct kmem *kmem, const struct event *event, const struct sample *sample,
		       uint64_t flags)
{
	struct map_entry *entry = map_insert(&kmem->flag_names, flags);

	if (entry->pointer)
		return;
	entry->pointer = payload_text_between(&kmem->payloads, event, sample, "gfp_flags=", " ") ?:
				 string_format("%#lx", flags);
}

static void page_caller_find(const struct stack *stack, struct kmem_row *one)
{
	for (size_t i = 0; i < stack->count; i++) {
		const struct stack_entry *entry = &stack->entries[i];
		const struct symbol *symbol = frame_symbol(entry->frame);

		if (entry->frame->mode != PERF_RECORD_MISC_KERNEL)
			return;
		one->caller = entry->frame;
		one->is_past_frame = entry->is_past_frame;
		one->key.call_site = entry->address;
		if (!symbol || !kernel_function_is_among(symbol->raw_name, page_functions))
			return;
	}
}

static void page_follow(struct kmem *kmem, struct worker *worker,
			const struct sample_context *context, const struct payload *payload,
			const struct sample *sample)
{
	struct kmem_totals *totals = &kmem->totals[KMEM_PAGE];
	struct kmem_row one = { .key = {
					.address = payload_number(payload, 0, sample),
					.order = payload_number(payload, 1, sample) %
						 KMEM_ORDER_COUNT,
					.migrate_type = migrate_type_of(
						kmem, payload_number(payload, 2, sample)),
					.flags = payload_number(payload, 3, sample),
				} };

	one.allocated = kmem->page_size << one.key.order;
	if (payload->use == USE_PAGE_FREE) {
		struct kmem_holding *holding = holding_find(kmem, KMEM_PAGE, one.key.address);

		amount_add(holding ? &totals->freed : &totals->freed_only, one.allocated);
		if (holding)
			holding_end(kmem, KMEM_PAGE, holding);
		return;
	}
	amount_add(&totals->allocated, one.allocated);
	if (one.key.address ==
	    UINT64_MAX >> (64 - 8 * MAX_OF(MIN_OF(payload->fields[0]->size, 8), 1))) {
		amount_add(&totals->failed, one.allocated);
		return;
	}
	kmem->orders[one.key.order][one.key.migrate_type]++;
	if (kmem->fills[KMEM_BY_CALLER] || kmem->fills[KMEM_BY_ALLOCATION]) {
		flags_name(kmem, context->event, sample, one.key.flags);
		page_caller_find(worker_stack(worker, context, sample), &one);
	}
	allocation_count(kmem, KMEM_PAGE, &one, sample->cpu);
}

static void sample_follow(void *self, struct worker *worker, const struct sample_context *context,
			  const struct sample *sample)
{
	struct kmem *kmem = self;
	const struct payload *payload = payload_of(&kmem->payloads, context->event);

	if (!payload || !kmem->follows[payload->use <= USE_PAGE_FREE ? KMEM_PAGE : KMEM_SLAB])
		return;
	if (payload->use <= USE_PAGE_FREE)
		page_follow(kmem, worker, context, payload, sample);
	else if (payload->use < USE_KMALLOC)
		slab_free(kmem, payload, sample);
	else
		slab_allocate(kmem, worker, context, payload, sample);
}

struct sink kmem_sink(struct kmem *kmem)
{
	return (struct sink){ .context = kmem,
			      .needs = SINK_ONE_WORKER,
			      .take_sample = sample_follow };
}

/* Linux 4.4 swapped the numbers of movable and reclaimable pages (commit 016c13daa5c9). */
static bool header_has_old_migrate_types(const struct header *header)
{
	struct text rest = header_feature_text(header, FEATURE_OSRELEASE), part;
	uint64_t major, minor;

	return text_split(&rest, '.', &part) && text_number(part, 10, &major) &&
	       text_split(&rest, '.', &part) && text_number(part, 10, &minor) &&
	       (major < 4 || (major == 4 && minor < 4));
}

struct error *kmem_open(struct kmem *kmem, const struct header *header)
{
	CLEANUP(tracing_data_free) struct tracing_data data;

	tracing_data_decode(header, &data);
	kmem->page_size = data.page_size;
	kmem->has_old_migrate_types = header_has_old_migrate_types(header);
	if (header->features[FEATURE_NUMA_TOPOLOGY].present) {
		kmem->node_cpus = memory_new(NODE_COUNT, sizeof(*kmem->node_cpus));
		recorded_node_cpus(header, kmem->node_cpus, NODE_COUNT);
	}
	TRY(payloads_bind(&kmem->payloads, header, uses));
	if (kmem->follows[KMEM_SLAB] && !(kmem->payloads.present >> USE_KMALLOC))
		return error_new("the recording has no slab allocations; make one with 'perch kmem "
				 "record --slab'");
	if (kmem->follows[KMEM_PAGE] && !(kmem->payloads.present & 1 << USE_PAGE_ALLOC))
		return error_new("the recording has no page allocations; make one with 'perch kmem "
				 "record --page'");
	return NULL;
}

void kmem_free(struct kmem *kmem)
{
	for (size_t allocator = 0; allocator < KMEM_ALLOCATOR_COUNT; allocator++) {
		map_free(&kmem->held[allocator]);
		for (size_t i = 0; i < KMEM_GROUPING_COUNT; i++) {
			vector_free(&kmem->tables[allocator][i].rows);
			strings_free(&kmem->tables[allocator][i].keys);
		}
	}
	map_free_pointers(&kmem->flag_names);
	vector_free(&kmem->holdings);
	free(kmem->node_cpus);
	payloads_free(&kmem->payloads);
}
