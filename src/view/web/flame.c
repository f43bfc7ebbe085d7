#include "view/web/flame.h"

#include "analysis/profile/timeline.h"
#include "base/containers/pairs.h"
#include "replay/unwind/language.h"
#include "view/labels.h"

/*
 * The timeline may add this many cells to the one that each stack of each key needs. Beyond
 * that its slices widen, which bounds the size of a page however long the recording is.
 */
#define EXTRA_CELL_LIMIT TIMELINE_SAMPLE_LIMIT
/* Exact times are rounded to so many slices. More would only make the page larger. */
#define EXACT_SLICE_LIMIT (1 << 20)
/* Longer names lose their template arguments. */
#define NAME_WIDTH 40

const struct flame_style flame_styles[] = {
	[FLAME_USER] = { "user", { "#f6a04d", "#f48f56", "#f7b05b", "#f28461" } },
	[FLAME_INLINED] = { "inlined", { "#f9df8e", "#f7d77c", "#fae6a2", "#f5d98f" } },
	[FLAME_KERNEL] = { "kernel", { "#7db5ee", "#8fc1f2", "#72a9e8", "#9bc6ec" } },
	[FLAME_JIT] = { "JIT", { "#72cfa0", "#86d7a8", "#66c6a4", "#94d99e" } },
	[FLAME_TRUNCATED] = { "truncated", { "#ee7bb2", "#ee7bb2", "#ee7bb2", "#ee7bb2" } },
	[FLAME_WAITING] = { "waiting", { "#63d2dc", "#63d2dc", "#63d2dc", "#63d2dc" } },
	[FLAME_THREAD] = { "thread", { "#c3c7cf", "#c3c7cf", "#c3c7cf", "#c3c7cf" } },
	[FLAME_LANGUAGE] = { "language", { "#b5d65c", "#c0dd6c", "#aad054", "#bcd97a" } },
};

const char *const flame_change_colours[] = { "#5f9fea", "#82b3ed", "#a3c6ef", "#c0d6ef", "#d9dbdf",
					     "#f0cbc6", "#f3aea5", "#f39084", "#f07063" };

struct builder {
	struct flame *flame;
	const struct profile *profile;
	struct flame_options options;
	struct label_style style;
	struct buffer key, name;
	struct pairs tree; /* (parent, site), in no order */
	/* From the profile's numbers to the flame's. */
	uint32_t *key_numbers, *location_sites, *key_sites;
	VECTOR(struct flame_cell) stacks; /* of each stack count, without time and weight */
};

enum flame_kind flame_kind_of(const struct location *location)
{
	const struct module *module = location->module;

	if (location->mode == MODE_TRUNCATED)
		return !location->offset                     ? FLAME_TRUNCATED :
		       location->offset == 1 + STATE_RUNNING ? FLAME_USER :
							       FLAME_WAITING;
	if (module_is(module, TRAIT_RUNTIME))
		return FLAME_LANGUAGE;
	if (location->inlined)
		return FLAME_INLINED;
	if (location->mode == PERF_RECORD_MISC_KERNEL ||
	    location->mode == PERF_RECORD_MISC_GUEST_KERNEL)
		return FLAME_KERNEL;
	/* `perf inject --jit` makes a file of each generated function. */
	if (module_is_generated(module) ||
	    (module && text_starts(text_of(module->name), "jitted-")))
		return FLAME_JIT;
	return FLAME_USER;
}

static uint32_t function_add(struct builder *builder, const char *name, const char *module,
			     enum flame_kind kind)
{
	struct flame *flame = builder->flame;
	size_t length = strlen(name);

	builder->key.length = 0;
	buffer_format(&builder->key, "%s%c%s%c%d", name, 0, module, 0, kind);
	uint32_t number = strings_add(&flame->texts, buffer_text(&builder->key));
	const char *key = flame->texts.texts.items[number].data;

	if (number == flame->functions.count)
		vector_push(&flame->functions,
			    (struct flame_function){ key, key + length + 1, .kind = kind,
						     .shade = hash_bytes(name, length, 0) %
							      FLAME_SHADES });
	return number;
}

/* The brackets in a language's names, as in "f.<locals>.g", hold no arguments. */
static void function_shorten(struct builder *builder, struct flame_function *function,
			     const struct location *location)
{
	if (function->shorter || function->kind == FLAME_LANGUAGE ||
	    strlen(function->name) <= NAME_WIDTH || !strchr(function->name, '<') ||
	    !location_function(location))
		return;
	builder->name.length = 0;
	label_unmarked_function(&builder->style, location, 0, &builder->name);
	function->shorter =
		strings_intern(&builder->flame->shorter_names, buffer_text(&builder->name));
}

static void functions_find(struct builder *builder)
{
	const struct profile *profile = builder->profile;
	struct flame *flame = builder->flame;
	bool can_fold = false;

	vector_each(location, &profile->locations.all)
		can_fold |= builder->options.offers_folding &&
			    module_is(location->module, TRAIT_RUNTIME);
	for (size_t i = 0; i < profile->keys.count; i++)
		builder->key_sites[i] =
			function_add(builder, profile->keys.items[i].comm, "", FLAME_THREAD);
	for (size_t i = 0; i < profile->locations.all.count; i++) {
		const struct location *location = &profile->locations.all.items[i];

		builder->location_sites[i] = function_add(
			builder, label_stack_name(&builder->style, location, &builder->name),
			location_origin(location) ?: "", flame_kind_of(location));
		struct flame_function *function =
			&flame->functions.items[builder->location_sites[i]];

		function_shorten(builder, function, location);
		function->is_of_runtime |= can_fold && !location->inlined &&
					   symbol_native_role(location->module, location->symbol);
	}
}

static uint32_t node_add(struct builder *builder, uint32_t parent, uint32_t site)
{
	return pairs_add(&builder->tree, hash_pair(parent, site), parent, site);
}

/*
 * A sample counts in its own function, which inlined ones may follow. That function is missing from
 * a stack that is empty, or was taken a moment later, and then goes on top.
 */
static struct flame_cell stack_complete(struct builder *builder, struct pair stack, uint32_t own)
{
	const struct pair *nodes = builder->tree.all.items;
	uint32_t calls = 0;

	for (uint32_t node = stack.first; node; node = nodes[node].first, calls++)
		if (flame_function_of(builder->flame, nodes[node].second) ==
		    flame_function_of(builder->flame, own))
			return (struct flame_cell){ stack.first, stack.second, calls };
	return (struct flame_cell){ node_add(builder, stack.first, own), stack.second };
}

static void stacks_join(struct builder *builder)
{
	const struct profile *profile = builder->profile;
	AUTO_FREE struct pair *joined = memory_new(profile->nodes.count, sizeof(*joined));

	node_add(builder, 0, INDEX_NONE);
	for (size_t i = 1; i < profile->nodes.count; i++) {
		uint32_t parent = profile->nodes.items[i].parent;
		uint32_t label = profile->nodes.items[i].label;

		joined[i].first = node_add(builder, joined[parent].first,
					   parent ? builder->location_sites[label] :
						    builder->key_sites[label]);
		joined[i].second = parent ? joined[parent].second : builder->key_numbers[label];
	}
	vector_each(count, &profile->counts) {
		vector_push(&builder->stacks, stack_complete(builder, joined[count->node],
							     builder->location_sites[count->own]));
		if (builder->options.instructions)
			vector_last(&builder->stacks)->instruction =
				builder->options.instructions[count->own];
	}
	index_free(&builder->tree.index);
}

/* Sorts an array. Returns where each item went, for the caller to free. */
static uint32_t *array_rank(void *items, size_t count, size_t size,
			    int (*compare)(const void *, const void *))
{
	size_t stride = align_up(size + sizeof(uint32_t), sizeof(void *));
	AUTO_FREE char *tagged = memory_new(count, stride);
	uint32_t *ranks = memory_new(count, sizeof(*ranks));

	for (uint32_t i = 0; i < count; i++)
		memcpy(mempcpy(tagged + i * stride, (char *)items + i * size, size), &i, sizeof(i));
	qsort(tagged, count, stride, compare);
	for (uint32_t i = 0; i < count; i++) {
		memcpy((char *)items + i * size, tagged + i * stride, size);
		ranks[load_u32(tagged + i * stride + size)] = i;
	}
	return ranks;
}

#define VECTOR_RANK(vector, compare)                                                               \
	array_rank((vector)->items, (vector)->count, sizeof(*(vector)->items), compare)

static int key_order(const void *a, const void *b)
{
	return sample_key_compare(a, b);
}

static int function_order(const void *first, const void *second)
{
	const struct flame_function *a = first, *b = second;

	return strcmp(a->name, b->name)             ?:
		       strcmp(a->module, b->module) ?:
						      COMPARE(a->kind, b->kind);
}

static int site_order(const void *first, const void *second)
{
	const struct flame_site *a = first, *b = second;

	return COMPARE(a->function, b->function)        ?:
		       COMPARE(!!a->file, !!b->file)    ?:
		       string_compare(a->file, b->file) ?:
							  COMPARE(a->line, b->line);
}

/* Takes the ranks over. */
static void labels_renumber(struct builder *builder, uint32_t *ranks)
{
	for (size_t i = 0; i < builder->profile->keys.count; i++)
		builder->key_sites[i] = ranks[builder->key_sites[i]];
	for (size_t i = 0; i < builder->profile->locations.all.count; i++)
		builder->location_sites[i] = ranks[builder->location_sites[i]];
	free(ranks);
}

static uint32_t site_add(struct flame *flame, struct strings *known, struct flame_site site)
{
	uint32_t number = strings_add(known, (struct text){ (const char *)&site, sizeof(site) });

	if (number == flame->sites.count)
		vector_push(&flame->sites, site);
	return number;
}

/* Until now, the sites of keys and locations are their functions. */
static void sites_find(struct builder *builder)
{
	const struct profile *profile = builder->profile;
	const struct location *locations = profile->locations.all.items;
	CLEANUP(strings_free) struct strings known = { 0 };
	struct flame *flame = builder->flame;
	bool has_lines = false;

	flame->location_functions = memory_new(profile->locations.all.count, sizeof(uint32_t));
	for (size_t i = 0; i < profile->locations.all.count; i++) {
		flame->location_functions[i] = builder->location_sites[i];
		has_lines |= locations[i].file != NULL;
	}
	if (!has_lines)
		return;
	for (size_t i = 0; i < profile->keys.count; i++)
		builder->key_sites[i] =
			site_add(flame, &known, (struct flame_site){ NULL, builder->key_sites[i] });
	for (size_t i = 0; i < profile->locations.all.count; i++)
		builder->location_sites[i] =
			site_add(flame, &known,
				 (struct flame_site){ locations[i].file, builder->location_sites[i],
						      locations[i].line });
	labels_renumber(builder, VECTOR_RANK(&flame->sites, site_order));
}

static int sibling_order(const void *first, const void *second, void *context)
{
	const struct pair *nodes = context;
	struct pair a = nodes[*(const uint32_t *)first], b = nodes[*(const uint32_t *)second];

	return COMPARE(a.first, b.first) ?: COMPARE(a.second, b.second);
}

/* Fills the flame's nodes, and makes the stacks refer to those. */
static void tree_order(struct builder *builder)
{
	struct flame *flame = builder->flame;
	struct pair *nodes = builder->tree.all.items;
	uint32_t count = (uint32_t)builder->tree.all.count;
	AUTO_FREE struct span {
		uint32_t start, below, used;
	} *spans = memory_new(count, sizeof(*spans));
	AUTO_VECTOR VECTOR(uint32_t) order = { 0 };

	for (uint32_t i = count - 1; i; i--) {
		spans[nodes[i].first].below += 1 + spans[i].below;
		vector_push(&order, i);
	}
	/* A parent has a lower number than its children, so it gets its position before they do. */
	vector_sort_with(&order, sibling_order, nodes);
	vector_extend(&flame->nodes, count);
	vector_each(number, &order) {
		struct span *span = &spans[*number], *parent = &spans[nodes[*number].first];

		span->start = parent->start + 1 + parent->used;
		parent->used += 1 + span->below;
		flame->nodes.items[span->start] =
			(struct flame_node){ parent->start, nodes[*number].second };
	}
	vector_each(stack, &builder->stacks)
		stack->node = spans[stack->node].start;
}

static int stack_order(const struct flame_cell *a, const struct flame_cell *b)
{
	return COMPARE(a->node, b->node)       ?:
		       COMPARE(a->key, b->key) ?:
		       COMPARE(a->own, b->own) ?:
						 COMPARE(a->instruction, b->instruction);
}

static int cell_order(const void *first, const void *second)
{
	const struct flame_cell *a = first, *b = second;

	return stack_order(a, b)                   ?:
		       COMPARE(a->slice, b->slice) ?:
						     COMPARE(a->weight.period, b->weight.period);
}

/* Makes one slice of each `factor`, and one cell of equal ones. Returns the extra cells. */
static size_t cells_join(struct flame *flame, int32_t factor, bool has_spans)
{
	struct flame_cell *cells = flame->cells.items;
	size_t count = 0, extra = 0;

	vector_each(cell, &flame->cells) {
		if (cell->slice != SLICE_NONE)
			cell->slice /= factor;
		if (!has_spans && count && !stack_order(&cells[count - 1], cell) &&
		    cells[count - 1].slice == cell->slice) {
			weight_add(&cells[count - 1].weight, cell->weight);
			continue;
		}
		extra += count && !stack_order(&cells[count - 1], cell);
		cells[count++] = *cell;
	}
	flame->cells.count = count;
	flame->slice_length *= (uint64_t)factor;
	flame->bar_length *= (uint64_t)factor;
	flame->slice_count = (flame->slice_count + (uint32_t)factor - 1) / (uint32_t)factor;
	return extra;
}

/* Returns the shift that makes a slice of a time. */
static unsigned slices_plan(struct flame *flame, const struct timeline *timeline, bool has_spans)
{
	uint64_t tick = timeline->tick ?: 1,
		 first = timeline->first >> timeline->shift << timeline->shift;
	unsigned shift = flame->is_exact ? 0 : timeline->shift;

	while (!has_spans && (timeline->last - first) >> shift >= EXACT_SLICE_LIMIT)
		shift++;
	flame->start = first * tick;
	flame->slice_length = tick << shift;
	flame->bar_length = tick << timeline->shift;
	flame->slice_count = timeline->last ? ((timeline->last - first) >> shift) + 1 : 0;
	return shift;
}

static void cells_fill(const struct builder *builder)
{
	const struct timeline *timeline = builder->profile->timeline;
	struct flame *flame = builder->flame;
	/* Only damage makes a recording so long. */
	bool keeps_times =
		builder->options.keeps_times && timeline->last - timeline->first < SLICE_LIMIT;
	bool has_spans = false;

	flame->is_exact = keeps_times && !timeline->is_sliced;
	vector_each(moment, &timeline->moments)
		has_spans |= flame->is_exact && moment->is_span;
	unsigned shift = slices_plan(flame, timeline, has_spans);
	uint64_t first = timeline->first >> timeline->shift << timeline->shift;

	flame->slice_count *= keeps_times;
	/* Cells are dealt out to their nodes, which leaves only short runs to sort. */
	AUTO_FREE size_t *next = memory_new(flame->nodes.count + 1, sizeof(*next));

	vector_each(moment, &timeline->moments)
		next[builder->stacks.items[moment->count_id].node + 1]++;
	for (size_t node = 1; node < flame->nodes.count; node++)
		next[node] += next[node - 1];
	vector_extend(&flame->cells, timeline->moments.count);
	vector_each(moment, &timeline->moments) {
		struct flame_cell cell = builder->stacks.items[moment->count_id];

		cell.slice = !keeps_times || moment->time == TIME_UNKNOWN ?
				     SLICE_NONE :
				     (int64_t)((moment->time - first) >> shift);
		cell.weight = moment->weight;
		flame->cells.items[next[cell.node]++] = cell;
	}
	for (size_t node = 0, start = 0; node < flame->nodes.count; start = next[node++])
		if (next[node] > start)
			qsort(&flame->cells.items[start], next[node] - start,
			      sizeof(struct flame_cell), cell_order);
	for (int32_t factor = 1;
	     cells_join(flame, factor, has_spans) > EXTRA_CELL_LIMIT && flame->slice_count > 1;)
		factor = 2;
}

void flame_build(struct flame *flame, const struct profile *profile, struct flame_options options)
{
	vector_each(key, &profile->keys)
		vector_push(&flame->keys, *key);
	struct builder builder = {
		flame,
		profile,
		options,
		.style.name_width = NAME_WIDTH,
		.key_numbers = VECTOR_RANK(&flame->keys, key_order),
		.location_sites = memory_new(profile->locations.all.count, sizeof(uint32_t)),
		.key_sites = memory_new(profile->keys.count, sizeof(uint32_t)),
	};

	label_style_find_overloads(&builder.style, &profile->locations);
	functions_find(&builder);
	labels_renumber(&builder, VECTOR_RANK(&flame->functions, function_order));
	sites_find(&builder);
	stacks_join(&builder);
	tree_order(&builder);
	cells_fill(&builder);
	label_style_free(&builder.style);
	buffer_free(&builder.key);
	buffer_free(&builder.name);
	pairs_free(&builder.tree);
	free(builder.key_numbers);
	free(builder.location_sites);
	free(builder.key_sites);
	vector_free(&builder.stacks);
}

void flame_free(struct flame *flame)
{
	vector_free(&flame->functions);
	vector_free(&flame->nodes);
	vector_free(&flame->keys);
	vector_free(&flame->cells);
	vector_free(&flame->sites);
	free(flame->location_functions);
	strings_free(&flame->texts);
	strings_free(&flame->shorter_names);
}
