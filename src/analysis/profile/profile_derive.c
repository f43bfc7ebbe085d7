#include "analysis/profile/profile_derive.h"

struct blend {
	struct profile *profile;
	struct pairs nodes;
	struct tally_index tallies;
	unsigned threads;
};

/* One ingredient on its way in. */
struct pouring {
	struct ingredient ingredient;
	tally_list tallies; /* those that are kept */
	uint32_t *numbers; /* for each node: 1 if it is needed, and then its number in the blend */
	struct frame *frames; /* for each place; those that are needed have hits */
};

static bool zoom_has_origin(const struct zoom *zoom, const struct origin *origin)
{
	return (!(zoom->origin_parts & ORIGIN_COMM) || !strcmp(origin->comm, zoom->origin.comm)) &&
	       (!(zoom->origin_parts & ORIGIN_PID) || origin->pid == zoom->origin.pid) &&
	       (!(zoom->origin_parts & ORIGIN_TID) || origin->tid == zoom->origin.tid);
}

bool zoom_has_place(const struct zoom *zoom, const struct place *place)
{
	return (!zoom->is_kernel || place->mode == PERF_RECORD_MISC_KERNEL) &&
	       (!zoom->module || (place->module && !strcmp(place->module->name, zoom->module)));
}

/* How many of the next `count` samples stay. */
static uint64_t survivors_count(struct ingredient *ingredient, uint64_t count)
{
	if (!ingredient->fading)
		return count;
	ingredient->phase = ingredient->phase % ingredient->fading + count;
	return count - ingredient->phase / ingredient->fading;
}

static uint64_t value_scale(uint64_t value, uint64_t part, uint64_t whole)
{
	return part == whole ? value :
			       (uint64_t)(((unsigned __int128)value * part + whole / 2) / whole);
}

static struct weight weight_fade(struct ingredient *ingredient, struct weight weight)
{
	uint64_t left = survivors_count(ingredient, weight.samples);

	return (struct weight){ left, value_scale(weight.period, left, weight.samples) };
}

/* Also sums up the events. */
static void tallies_choose(struct profile *into, struct pouring *pouring)
{
	struct ingredient *ingredient = &pouring->ingredient;
	const struct profile *from = ingredient->profile;
	const struct node *nodes = from->nodes.items;
	AUTO_FREE uint32_t *origins = memory_new(from->nodes.count, sizeof(*origins));

	vector_extend(&into->events, from->events.count);
	for (size_t i = 0; i < from->events.count; i++)
		weight_add(&into->events.items[i].covered,
			   weight_fade(ingredient, weight_less(from->events.items[i].covered,
							       from->events.items[i].passed)));
	for (size_t i = 1; i < from->nodes.count; i++)
		origins[i] = nodes[i].parent ? origins[nodes[i].parent] : nodes[i].label;
	vector_each(tally, &from->tallies) {
		const struct origin *origin = &from->origins.items[origins[tally->node]];
		struct event_weights *totals = &into->events.items[origin->event + origin->member];
		struct tally kept = { tally->node, tally->own,
				      weight_fade(ingredient, tally->weight) };

		weight_add(&totals->covered, kept.weight);
		if (!kept.weight.samples || !zoom_has_origin(&ingredient->zoom, origin) ||
		    !zoom_has_place(&ingredient->zoom, &from->places.all.items[kept.own]))
			continue;
		weight_add(&totals->passed, kept.weight);
		vector_push(&pouring->tallies, kept);
		pouring->numbers[kept.node] = pouring->frames[kept.own].hits = 1;
	}
}

static struct naming *naming_of_place(struct places *places, const struct place *place,
				      struct arena *namings)
{
	struct naming *naming = arena_allocate(namings, sizeof(*naming) + sizeof(uint32_t));

	naming->places[0] = naming->own = places_add(places, place);
	naming->count = 1;
	return naming;
}

/* A JIT's symbols are looked up anew, so those of the ingredient need not exist any more. */
static void places_name(const struct blend *blend, struct pouring *pouring, struct arena *namings)
{
	const struct profile *from = pouring->ingredient.profile;
	struct profile *into = blend->profile;
	AUTO_VECTOR VECTOR(struct frame *) needed = { 0 };

	for (size_t i = from->nodes.count - 1; i; i--) {
		const struct node *node = &from->nodes.items[i];

		if (!pouring->numbers[i] || !node->parent)
			continue;
		pouring->numbers[node->parent] = 1;
		pouring->frames[node->label].hits |= into->options.stacks;
	}
	for (size_t i = 0; i < from->places.all.count; i++) {
		const struct place *place = &from->places.all.items[i];

		if (!pouring->frames[i].hits)
			continue;
		if (from->is_joint) {
			pouring->frames[i].memo = naming_of_place(&into->places, place, namings);
			continue;
		}
		bool is_named = place->symbol && !module_is_generated(place->module);

		pouring->frames[i] = (struct frame){ .module = place->module,
						     .symbol = is_named ? place->symbol : NULL,
						     .has_sought_symbol = is_named,
						     .offset = place->offset,
						     .mode = (uint8_t)place->mode };
		vector_push(&needed, &pouring->frames[i]);
	}
	frames_name(&(struct namer){ into->options.detail, blend->threads, &into->places,
				     &into->texts, namings },
		    needed.items, needed.count);
}

static uint32_t origin_add(struct profile *into, const struct origin *from)
{
	unsigned parts = into->options.origin_parts;
	const char *comm = strings_intern(&into->texts, text_of(from->comm));
	uint64_t member = into->options.groups ? from->member : 0;
	struct origin key = {
		(uint32_t)(from->event + from->member - member),
		parts & ORIGIN_PID ? from->pid : 0,
		parts & ORIGIN_TID ? from->tid : 0,
		parts & ORIGIN_CPU ? from->cpu : 0,
		parts & ORIGIN_COMM ? comm : NULL,
		.trace = parts & ORIGIN_TRACE ? from->trace : NULL,
		.facts = from->facts,
		.member = member,
		.state = parts & ORIGIN_STATE ? from->state : 0,
	};

	return profile_add_origin(into, key, comm, from->named_at);
}

static uint32_t node_add(struct blend *blend, uint32_t parent, uint32_t label)
{
	return pairs_add_child(&blend->nodes, hash_pair(parent, label), parent, label);
}

static void stacks_add(struct blend *blend, struct pouring *pouring)
{
	const struct profile *from = pouring->ingredient.profile;
	struct profile *into = blend->profile;
	uint32_t *numbers = pouring->numbers;

	for (size_t i = 1; i < from->nodes.count; i++) {
		const struct node *node = &from->nodes.items[i];

		if (!numbers[i])
			continue;
		numbers[i] = node->parent ?
				     numbers[node->parent] :
				     node_add(blend, 0,
					      origin_add(into, &from->origins.items[node->label]));
		if (!node->parent || !into->options.stacks)
			continue;
		const struct naming *naming = pouring->frames[node->label].memo;

		for (uint32_t inner = naming->count; inner--;)
			numbers[i] = node_add(blend, numbers[i], naming->places[inner]);
	}
	vector_each(tally, &pouring->tallies) {
		const struct naming *naming = pouring->frames[tally->own].memo;

		tallies_add(&into->tallies, &blend->tallies,
			    (struct tally){ numbers[tally->node], naming->own, tally->weight });
	}
}

/* Blocks belong to no thread, so a zoom leaves them alone. */
static void blocks_add(struct blocks *into, struct ingredient *ingredient)
{
	CLEANUP(blocks_free) struct blocks faded = { 0 };

	vector_each(block, &ingredient->profile->blocks.all) {
		struct basic_block kept = *block;

		kept.runs = survivors_count(ingredient, block->runs);
		kept.cycles = value_scale(kept.cycles, kept.runs, block->runs);
		for (size_t i = 0; i < BLOCK_COUNTER_LIMIT; i++)
			kept.counts[i] = value_scale(kept.counts[i], kept.runs, block->runs);
		if (kept.runs)
			vector_push(&faded.all, kept);
	}
	blocks_merge(into, &faded);
}

static void ingredient_pour(struct blend *blend, const struct ingredient *ingredient)
{
	const struct profile *from = ingredient->profile;
	AUTO_FREE uint32_t *numbers = memory_new(from->nodes.count, sizeof(*numbers));
	AUTO_FREE struct frame *frames = memory_new(from->places.all.count, sizeof(*frames));
	CLEANUP(arena_free) struct arena namings = { 0 };
	struct pouring pouring = { *ingredient, .numbers = numbers, .frames = frames };

	blend->profile->is_joint |= from->is_joint;
	tallies_choose(blend->profile, &pouring);
	places_name(blend, &pouring, &namings);
	stacks_add(blend, &pouring);
	if (blend->profile->options.blocks)
		blocks_add(&blend->profile->blocks, &pouring.ingredient);
	vector_free(&pouring.tallies);
}

struct profile *profile_blend(const struct ingredient *ingredients, size_t count,
			      const struct profile_options *options, unsigned threads)
{
	struct blend blend = { profile_new(&(struct profile_options){}, NULL), .threads = threads };

	blend.profile->options = *options;
	pairs_add(&blend.nodes, 0, INDEX_NONE, 0);
	for (size_t i = 0; i < count; i++)
		if (ingredients[i].profile)
			ingredient_pour(&blend, &ingredients[i]);
	tally_index_free(&blend.tallies);
	index_free(&blend.nodes.index);
	profile_link(blend.profile, blend.nodes.all.items, blend.nodes.all.count);
	pairs_free(&blend.nodes);
	blocks_finish(&blend.profile->blocks);
	return blend.profile;
}
