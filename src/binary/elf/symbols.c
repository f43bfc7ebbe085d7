#include "binary/elf/symbols.h"

#include <stdatomic.h>

#include "base/containers/arena.h"
#include "base/containers/radix.h"
#include "base/os/lock.h"
#include "binary/elf/demangle.h"

#define STUB_SUFFIX "@plt"

/* Workers make symbols side by side, and would put each other to sleep in malloc(). */
struct symbol_store {
	pthread_mutex_t lock; /* a waiter spins first */
	struct arena arena;
};

static void *store_allocate(struct symbol_store *store, size_t size)
{
	AUTO_LOCK(&store->lock);
	return arena_allocate(&store->arena, size);
}

static struct symbol_candidate *candidate_at(const struct symbols *symbols, size_t position)
{
	return &symbols->candidates.items[(uint32_t)symbols->order[position]];
}

/* The aliases at one start. */
struct group {
	size_t end; /* the position after them */
	uint32_t rank, size; /* the best rank, and the largest size that has it */
	uint64_t room; /* up to the start at `end` */
};

static inline struct group group_at(const struct symbols *symbols, size_t position)
{
	const struct symbol_candidate *first = candidate_at(symbols, position);
	struct group group = { position + 1, first->rank, first->size, UINT64_MAX };

	for (; group.end < symbols->candidates.count; group.end++) {
		const struct symbol_candidate *next = candidate_at(symbols, group.end);

		if (next->start != first->start || symbols->later_wins) {
			group.room = next->start - first->start;
			break;
		}
		if (next->rank > group.rank ||
		    (next->rank == group.rank && next->size > group.size)) {
			group.rank = next->rank;
			group.size = next->size;
		}
	}
	if (group.rank == RANK_UNSIZED && !symbols->later_wins)
		group.size = (uint32_t)MIN_OF(group.size, group.room);
	return group;
}

static uint32_t priority_at(const struct symbols *symbols, size_t position)
{
	return (uint32_t)(symbols->later_wins ? symbols->order[position] : position);
}

/* Walks up through the offsets, with a heap of the symbols that have begun. */
struct sweep {
	struct symbols *symbols;
	uint64_t at;
	VECTOR(struct begun {
		uint64_t end;
		uint32_t priority, position;
	}) heap;
};

static void sweep_push(struct sweep *sweep, struct begun begun)
{
	size_t at = sweep->heap.count;

	vector_push(&sweep->heap, begun);
	for (; at && sweep->heap.items[(at - 1) / 2].priority < begun.priority; at = (at - 1) / 2)
		sweep->heap.items[at] = sweep->heap.items[(at - 1) / 2];
	sweep->heap.items[at] = begun;
}

static void sweep_pop(struct sweep *sweep)
{
	struct begun *items = sweep->heap.items, last = items[--sweep->heap.count];
	size_t at = 0;

	for (size_t child; (child = 2 * at + 1) < sweep->heap.count; at = child) {
		child += child + 1 < sweep->heap.count &&
			 items[child + 1].priority > items[child].priority;
		if (items[child].priority < last.priority)
			break;
		items[at] = items[child];
	}
	items[at] = last;
}

/* Gives out the offsets below `limit`. The heap is then empty, unless a symbol holds `limit`. */
static void sweep_to(struct sweep *sweep, uint64_t limit)
{
	while (sweep->heap.count) {
		struct begun top = sweep->heap.items[0];
		uint64_t end = MIN_OF(top.end, limit);

		if (end > sweep->at) {
			vector_push(&sweep->symbols->ranges,
				    (struct symbol_range){ sweep->at, (uint32_t)(end - sweep->at),
							   top.position });
			sweep->at = end;
		}
		if (top.end > limit)
			break;
		sweep_pop(sweep);
	}
	sweep->at = limit;
}

static uint64_t range_start(const void *ranges, size_t position)
{
	return ((const struct symbol_range *)ranges)[position].start;
}

/* Undoes symbols_finish(). Returns the symbols that have been made, by candidate. */
static struct symbol **symbols_reopen(struct symbols *symbols)
{
	struct symbol **made = memory_new(symbols->candidates.count, sizeof(struct symbol *));

	vector_each(range, &symbols->ranges)
		made[(uint32_t)symbols->order[range->position]] = symbols->found[range->position];
	symbols->ranges.count = 0;
	free(symbols->found);
	free(symbols->order);
	free(symbols->buckets.firsts);
	return made;
}

void symbols_finish(struct symbols *symbols)
{
	size_t count = symbols->candidates.count;
	struct sweep sweep = { symbols };

	if (!count)
		return;
	AUTO_FREE struct symbol **made = symbols->store ? symbols_reopen(symbols) : NULL;
	struct radix radix = radix_of(count);

	radix_sort(&radix, &symbols->candidates.items->start, sizeof(struct symbol_candidate));
	symbols->order = radix.order;
	vector_reserve(&symbols->ranges, count);
	for (size_t position = 0; position < count;) {
		/* Symbol tables are in no order, so each candidate would be a cache miss. */
		prefetch(candidate_at(symbols, MIN_OF(position + 32, count - 1)));
		uint64_t start = candidate_at(symbols, position)->start;
		struct group group = group_at(symbols, position);

		if (sweep.heap.count)
			sweep_to(&sweep, start);
		sweep.at = start;
		/* Nearly every symbol overlaps none. A label in a function does not rename it. */
		if (!sweep.heap.count && group.size <= group.room)
			vector_push(&symbols->ranges,
				    (struct symbol_range){ start, group.size, (uint32_t)position });
		else if (group.rank != RANK_UNSIZED || !sweep.heap.count)
			sweep_push(&sweep, (struct begun){ start + group.size,
							   priority_at(symbols, position),
							   (uint32_t)position });
		position = group.end;
	}
	sweep_to(&sweep, UINT64_MAX);
	vector_free(&sweep.heap);
	symbols->buckets =
		bucket_index_of(symbols->ranges.items, symbols->ranges.count, range_start);
	symbols->found = memory_new(count, sizeof(*symbols->found));
	for (size_t position = 0; made && position < count; position++)
		symbols->found[position] = made[(uint32_t)symbols->order[position]];
	if (made)
		return;
	symbols->store = NEW(struct symbol_store);
	symbols->store->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}

static void name_format(const char *raw_name, struct buffer *out)
{
	struct text name = text_of(raw_name);
	size_t suffix = text_ends(name, STUB_SUFFIX) ? strlen(STUB_SUFFIX) : 0;
	AUTO_FREE char *copy =
		suffix ? text_copy((struct text){ raw_name, name.length - suffix }) : NULL;
	const char *callee = copy ?: raw_name;

	if (!demangle(callee, false, out))
		buffer_add_string(out, callee);
	buffer_add_string(out, suffix ? STUB_SUFFIX : "");
}

/* As perf chooses: the fewest leading underscores, and then the longest name. */
static int64_t name_merit(const char *raw_name)
{
	AUTO_BUFFER struct buffer name = { 0 };

	name_format(raw_name, &name);
	return (int64_t)name.length - (int64_t)strspn(buffer_string(&name), "_") * INT32_MAX;
}

static const struct symbol_candidate *group_choose(const struct symbols *symbols, size_t position,
						   struct group group)
{
	const struct symbol_candidate *best = NULL;
	int64_t best_merit = 0;

	if (group.end == position + 1)
		return candidate_at(symbols, position);
	for (; position < group.end; position++) {
		const struct symbol_candidate *alias = candidate_at(symbols, position);

		if (alias->rank != group.rank)
			continue;
		/* Of aliases without a size, as all of the kernel's are, perf shows the last. */
		bool is_by_name = group.rank != RANK_UNSIZED && group.rank != RANK_INDIRECT_STUB;
		int64_t merit = is_by_name ? name_merit(alias->name) : (int64_t)position;

		if (!best || merit > best_merit) {
			best = alias;
			best_merit = merit;
		}
	}
	return best;
}

static const struct symbol_range *range_find(const struct symbols *symbols, uint64_t offset)
{
	size_t count = symbols->ranges.count;

	if (!count)
		return NULL;
	const struct symbol_range *range =
		symbols->ranges.items + bucket_index_narrow(&symbols->buckets, offset, &count);

	for (; count > 1; count -= count / 2) {
		prefetch(range + count / 4);
		prefetch(range + count / 2 + count / 4);
		range += range[count / 2].start <= offset ? count / 2 : 0;
	}
	return offset - range->start < range->size ? range : NULL;
}

bool symbols_give_whole(const struct symbols *symbols, const struct symbol_candidate *candidate)
{
	const struct symbol_range *range = range_find(symbols, candidate->start);

	return range && range->size == candidate->size &&
	       candidate_at(symbols, range->position)->name == candidate->name;
}

static void stub_name_format(const struct symbols *symbols, const struct symbol_candidate *stub,
			     struct buffer *out)
{
	const struct symbol_candidate *callee = stub;

	if (stub->rank == RANK_INDIRECT_STUB) {
		const struct symbol_range *range = range_find(symbols, stub->resolver);

		if (range && range->start == stub->resolver)
			callee = group_choose(symbols, range->position,
					      group_at(symbols, range->position));
	}
	if (callee->rank == RANK_INDIRECT_STUB)
		buffer_format(out, "offset_%#lx", stub->start);
	else
		buffer_add_string(out, callee->name);
	buffer_add(out, STUB_SUFFIX, sizeof(STUB_SUFFIX));
}

static struct symbol *symbol_make(const struct symbols *symbols, size_t position)
{
	AUTO_BUFFER struct buffer stub_name = { 0 };
	struct group group = group_at(symbols, position);
	const struct symbol_candidate *chosen = group_choose(symbols, position, group);

	if (chosen->rank >= RANK_STUB)
		stub_name_format(symbols, chosen, &stub_name);
	struct symbol *symbol = store_allocate(symbols->store, sizeof(*symbol) + stub_name.length);

	*symbol = (struct symbol){ chosen->start,
				   group.size,
				   stub_name.length ?
					   memcpy(symbol + 1, stub_name.data, stub_name.length) :
					   chosen->name,
				   priority_at(symbols, position),
				   chosen->binding,
				   .store = symbols->store };
	return symbol;
}

const struct symbol *symbols_find(const struct symbols *symbols, uint64_t offset)
{
	const struct symbol_range *range = range_find(symbols, offset);

	if (!range)
		return NULL;
	struct symbol *known = atomic_load(&symbols->found[range->position]);

	if (LIKELY(known))
		return known;
	struct symbol *made = symbol_make(symbols, range->position);

	return atomic_compare_exchange_strong(&symbols->found[range->position], &known, made) ?
		       made :
		       known;
}

const char *symbol_name(const struct symbol *symbol)
{
	_Atomic(char *) *shown = &((struct symbol *)symbol)->shown_name;
	char *known = atomic_load(shown);
	struct buffer name = { 0 };

	if (LIKELY(known))
		return known;
	name_format(symbol->raw_name, &name);
	char *made = symbol->store ? store_allocate(symbol->store, name.length + 1) :
				     memory_new(name.length + 1, 1);

	memcpy(made, buffer_string(&name), name.length + 1);
	buffer_free(&name);
	if (atomic_compare_exchange_strong(shown, &known, made))
		return made;
	if (!symbol->store)
		free(made);
	return known;
}

void symbol_clear(struct symbol *symbol)
{
	free(symbol->shown_name);
}

void symbols_free(struct symbols *symbols)
{
	if (symbols->store)
		arena_free(&symbols->store->arena);
	free(symbols->store);
	free(symbols->found);
	free(symbols->order);
	free(symbols->buckets.firsts);
	vector_free(&symbols->ranges);
	vector_free(&symbols->candidates);
	*symbols = (struct symbols){ 0 };
}
