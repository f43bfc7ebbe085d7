#include "analysis/profile/profile_derive.h"

#include "analysis/profile/profile_builder.h"

/* One source on its way in. */
struct reading {
	struct derive_source source;
	stack_count_list counts; /* those that are kept */
	VECTOR(struct other_sums) others; /* of those; they do not decay */
	uint32_t *numbers; /* for each node: 1 if it is needed, and then its number in the result */
	struct frame *frames; /* for each location; those that are needed have hits */
};

static bool zoom_has_key(const struct zoom *zoom, const struct sample_key *key)
{
	return (!(zoom->key_parts & KEY_COMM) || !strcmp(key->comm, zoom->key.comm)) &&
	       (!(zoom->key_parts & KEY_PID) || key->pid == zoom->key.pid) &&
	       (!(zoom->key_parts & KEY_TID) || key->tid == zoom->key.tid);
}

bool zoom_has_location(const struct zoom *zoom, const struct location *location)
{
	return (!zoom->is_kernel || location->mode == PERF_RECORD_MISC_KERNEL) &&
	       (!zoom->module ||
		(location->module && !strcmp(location->module->name, zoom->module)));
}

/* How many of the next `count` samples stay. */
static uint64_t survivors_count(struct derive_source *source, uint64_t count)
{
	if (!source->decay)
		return count;
	source->phase = source->phase % source->decay + count;
	return count - source->phase / source->decay;
}

static uint64_t value_scale(uint64_t value, uint64_t part, uint64_t whole)
{
	return part == whole ? value :
			       (uint64_t)(((unsigned __int128)value * part + whole / 2) / whole);
}

static struct weight weight_decay(struct derive_source *source, struct weight weight)
{
	uint64_t left = survivors_count(source, weight.samples);

	return (struct weight){ left, value_scale(weight.period, left, weight.samples) };
}

/* Also sums up the events. */
static void counts_choose(struct profile *into, struct reading *reading)
{
	struct derive_source *source = &reading->source;
	const struct profile *from = source->profile;
	const struct node *nodes = from->nodes.items;
	AUTO_FREE uint32_t *keys = memory_new(from->nodes.count, sizeof(*keys));

	vector_extend(&into->events, from->events.count);
	for (size_t i = 0; i < from->events.count; i++) {
		into->events.items[i].other_covered += from->events.items[i].other_covered;
		weight_add(&into->events.items[i].covered,
			   weight_decay(source, weight_less(from->events.items[i].covered,
							    from->events.items[i].passed)));
	}
	for (size_t i = 1; i < from->nodes.count; i++)
		keys[i] = nodes[i].parent ? keys[nodes[i].parent] : nodes[i].label;
	vector_each(count, &from->counts) {
		const struct sample_key *key = &from->keys.items[keys[count->node]];
		struct event_weights *totals = &into->events.items[key->event + key->member];
		struct stack_count kept = { count->node, count->own,
					    weight_decay(source, count->weight) };

		weight_add(&totals->covered, kept.weight);
		if (!kept.weight.samples || !zoom_has_key(&source->zoom, key) ||
		    !zoom_has_location(&source->zoom, &from->locations.all.items[kept.own]))
			continue;
		weight_add(&totals->passed, kept.weight);
		vector_push(&reading->counts, kept);
		if (from->others.count) {
			vector_push(&reading->others,
				    from->others.items[count - from->counts.items]);
			totals->other_passed += vector_last(&reading->others)->period;
		}
		reading->numbers[kept.node] = reading->frames[kept.own].hits = 1;
	}
}

static struct named_frame *location_as_frame(struct locations *locations,
					     const struct location *location,
					     struct arena *named_frames)
{
	struct named_frame *named = arena_allocate(named_frames, sizeof(*named) + sizeof(uint32_t));

	named->locations[0] = named->own = locations_add(locations, location);
	named->count = 1;
	return named;
}

/* A JIT's symbols are looked up anew, so those of the source need not exist any more. */
static void locations_name(struct profile *into, struct reading *reading, unsigned threads,
			   struct arena *named_frames)
{
	const struct profile *from = reading->source.profile;
	AUTO_VECTOR VECTOR(struct frame *) needed = { 0 };

	for (size_t i = from->nodes.count - 1; i; i--) {
		const struct node *node = &from->nodes.items[i];

		if (!reading->numbers[i] || !node->parent)
			continue;
		reading->numbers[node->parent] = 1;
		reading->frames[node->label].hits |= into->options.stacks;
	}
	for (size_t i = 0; i < from->locations.all.count; i++) {
		const struct location *location = &from->locations.all.items[i];

		if (!reading->frames[i].hits)
			continue;
		if (from->is_merged) {
			reading->frames[i].memo =
				location_as_frame(&into->locations, location, named_frames);
			continue;
		}
		bool is_named = location->symbol && !module_is_generated(location->module);

		reading->frames[i] = (struct frame){ .module = location->module,
						     .symbol = is_named ? location->symbol : NULL,
						     .has_sought_symbol = is_named,
						     .offset = location->offset,
						     .mode = (uint8_t)location->mode };
		vector_push(&needed, &reading->frames[i]);
	}
	frames_name(&(struct namer){ into->options.detail, threads, &into->locations, &into->texts,
				     named_frames },
		    needed.items, needed.count);
}

static uint32_t key_add(struct profile *into, const struct sample_key *from)
{
	unsigned parts = into->options.key_parts;
	const char *comm = strings_intern(&into->texts, text_of(from->comm));
	uint64_t member = into->options.groups ? from->member : 0;
	struct sample_key key = {
		(uint32_t)(from->event + from->member - member),
		parts & KEY_PID ? from->pid : 0,
		parts & KEY_TID ? from->tid : 0,
		parts & KEY_CPU ? from->cpu : 0,
		parts & KEY_COMM ? comm : NULL,
		.trace = parts & KEY_TRACE ? from->trace : NULL,
		.dimensions = from->dimensions,
		.member = member,
		.state = parts & KEY_STATE ? from->state : 0,
	};

	return profile_add_key(into, key, comm, from->named_at);
}

static void stacks_add(struct profile_builder *builder, struct reading *reading)
{
	const struct profile *from = reading->source.profile;
	struct profile *into = builder->profile;
	uint32_t *numbers = reading->numbers;

	for (size_t i = 1; i < from->nodes.count; i++) {
		const struct node *node = &from->nodes.items[i];

		if (!numbers[i])
			continue;
		numbers[i] =
			node->parent ?
				numbers[node->parent] :
				builder_add_node(builder, 0,
						 key_add(into, &from->keys.items[node->label]));
		if (!node->parent || !into->options.stacks)
			continue;
		const struct named_frame *named = reading->frames[node->label].memo;

		for (uint32_t inner = named->count; inner--;)
			numbers[i] = builder_add_node(builder, numbers[i], named->locations[inner]);
	}
	vector_each(count, &reading->counts) {
		const struct named_frame *named = reading->frames[count->own].memo;
		uint32_t number = builder_add_count(
			builder,
			(struct stack_count){ numbers[count->node], named->own, count->weight });

		if (reading->others.count)
			profile_add_other(into, number,
					  &reading->others.items[count - reading->counts.items]);
	}
}

/* Blocks belong to no thread, so a zoom leaves them alone. */
static void blocks_add(struct blocks *into, struct derive_source *source)
{
	CLEANUP(blocks_free) struct blocks decayed = { 0 };

	vector_each(block, &source->profile->blocks.all) {
		struct basic_block kept = *block;

		kept.runs = survivors_count(source, block->runs);
		kept.cycles = value_scale(kept.cycles, kept.runs, block->runs);
		for (size_t i = 0; i < BLOCK_COUNTER_LIMIT; i++)
			kept.counts[i] = value_scale(kept.counts[i], kept.runs, block->runs);
		if (kept.runs)
			vector_push(&decayed.all, kept);
	}
	blocks_merge(into, &decayed);
}

static void source_add(struct profile_builder *builder, const struct derive_source *source,
		       unsigned threads)
{
	const struct profile *from = source->profile;
	AUTO_FREE uint32_t *numbers = memory_new(from->nodes.count, sizeof(*numbers));
	AUTO_FREE struct frame *frames = memory_new(from->locations.all.count, sizeof(*frames));
	CLEANUP(arena_free) struct arena named_frames = { 0 };
	struct reading reading = { *source, .numbers = numbers, .frames = frames };

	builder->profile->is_merged |= from->is_merged;
	counts_choose(builder->profile, &reading);
	locations_name(builder->profile, &reading, threads, &named_frames);
	stacks_add(builder, &reading);
	if (builder->profile->options.blocks)
		blocks_add(&builder->profile->blocks, &reading.source);
	vector_free(&reading.counts);
	vector_free(&reading.others);
}

struct profile *profile_derive(const struct derive_source *sources, size_t count,
			       const struct profile_options *options, unsigned threads)
{
	CLEANUP(builder_free) struct profile_builder builder = builder_start(options, NULL);

	for (size_t i = 0; i < count; i++)
		if (sources[i].profile)
			source_add(&builder, &sources[i], threads);
	return builder_finish(&builder);
}
