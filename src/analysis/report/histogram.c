#include "analysis/report/histogram.h"

#include "base/containers/radix.h"

/* How many nodes ahead a walk fetches. It mostly takes them in the order of their numbers. */
#define WALK_LOOKAHEAD 32

/* A walk through the profile's tree, one origin at a time. */
struct walk {
	struct histogram *histogram;
	const struct node *nodes;
	uint32_t origin;
	size_t first_row; /* of this origin */
	/* For each of the histogram's places. */
	struct sighting {
		uint32_t row; /* plus 1; stale if it is before `first_row` */
		uint32_t node; /* the innermost on the path that has the place, or 0 */
	} * sightings;
	VECTOR(uint32_t) shadowed; /* for each node on the path, its place's node before it */
	/*
	 * Each node's list of tallies, with numbers that are 1 more than in the profile. Where the
	 * walk has been, they hold the row that the node or tally belongs to instead, plus 1.
	 */
	uint32_t *of_nodes, *of_tallies;
};

/* The first of the modules that make one row. */
struct namesakes {
	const struct histogram *histogram;
	struct strings names;
	struct map modules;
};

/*
 * Modules that are shown under one name are one row, unless functions tell them apart. So are the
 * functions of a joint that have one name, unless modules are shown.
 */
static struct module *module_standing_for(struct namesakes *namesakes, const struct place *place)
{
	unsigned parts = namesakes->histogram->place_parts & (PLACE_MODULE | PLACE_FUNCTION);
	struct module *module = place->module;
	uint64_t key = 0;

	if (module && parts == PLACE_MODULE)
		key = strings_add(&namesakes->names, text_of(module->name)) + 1;
	else if (module && parts == PLACE_FUNCTION && namesakes->histogram->profile->is_joint)
		key = (uintptr_t)place->symbol ?: (uintptr_t)place->inlined;
	if (!key)
		return module;
	struct map_entry *entry = map_insert(&namesakes->modules, key);

	if (!entry->pointer || module->id < ((struct module *)entry->pointer)->id)
		entry->pointer = module;
	return entry->pointer;
}

struct place place_reduce(struct place place, unsigned parts)
{
	bool needs_address = parts & PLACE_LINE && !place.file;
	struct place reduced = { 0 };

	if (parts & PLACE_MODULE)
		reduced.module = place.module;
	if (parts & PLACE_FUNCTION || needs_address) {
		reduced = (struct place){ place.module, place.symbol, place.inlined,
					  .mode = place.mode };
		if (needs_address || (!place.symbol && !place.inlined))
			reduced.offset = place.offset;
	}
	if (parts & (PLACE_FILE | PLACE_LINE))
		reduced.file = place.file;
	if (parts & PLACE_LINE)
		reduced.line = place.line;
	return reduced;
}

static void places_reduce(struct histogram *histogram)
{
	const struct places *places = &histogram->profile->places;
	struct namesakes namesakes = { histogram };

	places_reserve(&histogram->places, places->all.count);
	histogram->place_numbers = memory_new(places->all.count, sizeof(uint32_t));
	for (size_t i = 0; i < places->all.count; i++)
		module_standing_for(&namesakes, &places->all.items[i]);
	for (size_t i = 0; i < places->all.count; i++) {
		struct place place = places->all.items[i];

		if (!(histogram->place_parts & PLACE_LINE) || place.file)
			place.module = module_standing_for(&namesakes, &place);
		place = place_reduce(place, histogram->place_parts);
		histogram->place_numbers[i] = places_add(&histogram->places, &place);
	}
	strings_free(&namesakes.names);
	map_free(&namesakes.modules);
}

static struct row *row_find(struct walk *walk, uint32_t place)
{
	struct histogram *histogram = walk->histogram;
	struct sighting *sighting = &walk->sightings[place];

	if (sighting->row <= walk->first_row) {
		vector_push(&histogram->rows,
			    (struct row){ walk->origin, place, .depth = UINT32_MAX });
		sighting->row = (uint32_t)histogram->rows.count;
	}
	return &histogram->rows.items[sighting->row - 1];
}

static void tallies_count(struct walk *walk, uint32_t first)
{
	struct histogram *histogram = walk->histogram;

	for (uint32_t number = first, next; number; number = next) {
		const struct tally *tally = &histogram->profile->tallies.items[number - 1];
		uint32_t place = histogram->place_numbers[tally->own];
		uint32_t held = walk->sightings[place].node;
		struct row *row = row_find(walk, place);

		weight_add(&row->own, tally->weight);
		if (!held)
			weight_add(&row->total, tally->weight);
		else if (histogram->innermost)
			histogram->innermost[held] =
				weight_less(histogram->innermost[held], tally->weight);
		next = walk->of_tallies[number];
		walk->of_tallies[number] = walk->sightings[place].row;
		row->tally_count++;
		row->size++;
	}
}

static void node_enter(struct walk *walk, uint32_t number)
{
	struct histogram *histogram = walk->histogram;
	const struct node *node = &walk->nodes[number];
	uint32_t place = histogram->place_numbers[node->label], outer = walk->sightings[place].node;
	struct row *row = row_find(walk, place);

	row->depth = MIN_OF(row->depth, (uint32_t)walk->shadowed.count);
	vector_push(&walk->shadowed, outer);
	walk->sightings[place].node = number;
	/* A recursive function counts once for each stack. */
	if (!outer)
		weight_add(&row->total, node->weight);
	if (histogram->innermost) {
		histogram->innermost[number] = node->weight;
		histogram->innermost[outer] =
			weight_less(histogram->innermost[outer], node->weight);
	}
	if (!outer || histogram->innermost) {
		walk->of_nodes[number] = walk->sightings[place].row;
		row->size++;
	}
}

static void node_leave(struct walk *walk, uint32_t number)
{
	uint32_t place = walk->histogram->place_numbers[walk->nodes[number].label];

	walk->sightings[place].node = walk->shadowed.items[--walk->shadowed.count];
}

/* Takes a node's list of tallies, and starts to fetch that of a later node. */
static uint32_t tallies_take(struct walk *walk, uint32_t node)
{
	uint32_t first = walk->of_nodes[node], later = walk->of_nodes[node + WALK_LOOKAHEAD];

	if (later - 1 < walk->histogram->profile->tallies.count) {
		prefetch(&walk->histogram->profile->tallies.items[later - 1]);
		prefetch(&walk->of_tallies[later]);
	}
	walk->of_nodes[node] = 0;
	return first;
}

static void origin_walk(struct walk *walk, uint32_t top)
{
	const struct node *nodes = walk->nodes;
	bool children = walk->histogram->children;

	walk->origin = nodes[top].label;
	walk->first_row = walk->histogram->rows.count;
	tallies_count(walk, tallies_take(walk, top));
	for (uint32_t number = nodes[top].first_child; number;) {
		uint32_t tallies = tallies_take(walk, number);

		if (children)
			node_enter(walk, number);
		tallies_count(walk, tallies);
		uint32_t next = nodes[number].first_child;

		for (; !next && number != top; number = nodes[number].parent) {
			if (children)
				node_leave(walk, number);
			next = nodes[number].next_sibling;
		}
		number = next;
	}
}

static void contents_add(struct histogram *histogram, uint32_t *ends, const uint32_t *rows,
			 size_t count)
{
	for (uint32_t i = 0; i < count; i++)
		if (rows[i])
			histogram->contents[ends[rows[i] - 1]++] = i;
}

static void contents_fill(const struct walk *walk)
{
	struct histogram *histogram = walk->histogram;
	AUTO_FREE uint32_t *ends = memory_new(histogram->rows.count, sizeof(*ends));
	uint32_t size = 0;

	for (size_t i = 0; i < histogram->rows.count; i++) {
		histogram->rows.items[i].start = ends[i] = size;
		size += histogram->rows.items[i].size;
	}
	histogram->contents = memory_resize(NULL, size, sizeof(uint32_t));
	contents_add(histogram, ends, walk->of_tallies + 1, histogram->profile->tallies.count);
	contents_add(histogram, ends, walk->of_nodes, histogram->profile->nodes.count);
}

static void rows_count(struct histogram *histogram)
{
	const struct profile *profile = histogram->profile;
	struct walk walk = {
		histogram,
		profile->nodes.items,
		.sightings = memory_new(histogram->places.all.count, sizeof(struct sighting)),
		.of_nodes = memory_new(profile->nodes.count + WALK_LOOKAHEAD, sizeof(uint32_t)),
		.of_tallies = memory_new(profile->tallies.count + 1, sizeof(uint32_t)),
	};

	vector_reserve(&histogram->rows, histogram->places.all.count);
	if (histogram->children && !histogram->callers_first)
		histogram->innermost = memory_new(profile->nodes.count, sizeof(struct weight));
	for (uint32_t number = 1; number <= profile->tallies.count; number++) {
		uint32_t *head = &walk.of_nodes[profile->tallies.items[number - 1].node];

		walk.of_tallies[number] = *head;
		*head = number;
	}
	for (uint32_t top = walk.nodes[0].first_child; top; top = walk.nodes[top].next_sibling)
		origin_walk(&walk, top);
	contents_fill(&walk);
	free(walk.sightings);
	free(walk.of_nodes);
	free(walk.of_tallies);
	vector_free(&walk.shadowed);
}

static uint64_t row_member(const struct histogram *histogram, const struct row *row)
{
	return histogram->profile->origins.items[row->origin].member;
}

static const struct row *member_next(const struct histogram *histogram, const struct row *row)
{
	return row->next_member ? &histogram->members.items[row->next_member - 1] : NULL;
}

const struct row *histogram_member(const struct histogram *histogram, const struct row *row,
				   uint32_t member)
{
	static const struct row none;

	while (member && (row = member_next(histogram, row)) && row_member(histogram, row) < member)
		continue;
	return !member || (row && row_member(histogram, row) == member) ? row : &none;
}

static int member_compare(const void *a, const void *b, void *histogram)
{
	return COMPARE(row_member(histogram, b), row_member(histogram, a));
}

/* Joins the rows that differ only by their member. The last members go first onto the lists. */
static void members_join(struct histogram *histogram)
{
	const struct profile *profile = histogram->profile;
	CLEANUP(strings_free) struct strings origins = { 0 };
	CLEANUP(pairs_free) struct pairs keys = { 0 };
	struct row *rows = histogram->rows.items;

	vector_sort_with(&histogram->rows, member_compare, histogram);
	for (size_t i = 0; i < histogram->rows.count; i++) {
		struct row row = rows[i];
		struct origin origin = profile->origins.items[row.origin];
		size_t known = keys.all.count;

		origin.member = origin.named_at = 0;
		origin.comm = profile->options.origin_parts & ORIGIN_COMM ? origin.comm : NULL;
		uint32_t key = origin_number(&origins, &origin);
		struct row *head =
			&rows[pairs_add(&keys, hash_pair(key, row.place), key, row.place)];

		row.next_member = keys.all.count > known ? 0 : head->next_member;
		if (row_member(histogram, &row)) {
			vector_push(&histogram->members, row);
			row = (struct row){ row.origin, row.place, .depth = row.depth,
					    .next_member = (uint32_t)histogram->members.count };
		}
		*head = row;
	}
	histogram->rows.count = keys.all.count;
}

/* The heavier in the first member in which they differ comes first. */
static int members_compare(const struct histogram *histogram, const struct row *a,
			   const struct row *b)
{
	for (;;) {
		a = member_next(histogram, a);
		b = member_next(histogram, b);
		if (!a || !b)
			return COMPARE(!a, !b);
		int order = COMPARE(row_member(histogram, a), row_member(histogram, b)) ?:
				    COMPARE(b->total.period, a->total.period)           ?:
				    COMPARE(b->own.period, a->own.period);

		if (order)
			return order;
	}
}

/* What nearly always decides a row's rank: numbers that rise with it, the weightiest first. */
enum {
	RANK_EVENT,
	RANK_TOTAL,
	RANK_OWN,
	RANK_DEPTH,
	RANK_PLACE,
	RANK_KEYS
};

struct rank {
	uint64_t keys[RANK_KEYS];
};

static struct rank rank_of(const struct histogram *histogram, const struct row *row)
{
	const struct place *place = &histogram->places.all.items[row->place];
	uint64_t module = place->module ? place->module->id : UINT32_MAX;
	uint32_t offset = (uint32_t)(place->symbol ? place->symbol->start : place->offset);

	return (struct rank){ { histogram->profile->origins.items[row->origin].event,
				~row->total.period, ~row->own.period,
				MIN_OF(row->depth, UINT16_MAX), module << 32 | offset } };
}

/* For rows of one event that have the same weights. */
static int tie_break(const void *first, const void *second, void *context)
{
	const struct histogram *histogram = context;
	const struct origin *origins = histogram->profile->origins.items;
	const struct place *places = histogram->places.all.items;
	const struct row *a = first, *b = second;
	struct rank of_a = rank_of(histogram, a), of_b = rank_of(histogram, b);

	return members_compare(histogram, a, b)                                 ?:
		       COMPARE(of_a.keys[RANK_DEPTH], of_b.keys[RANK_DEPTH])    ?:
		       COMPARE(of_a.keys[RANK_PLACE], of_b.keys[RANK_PLACE])    ?:
		       origin_compare(&origins[a->origin], &origins[b->origin]) ?:
		       place_compare(&places[a->place], &places[b->place]);
}

void histogram_rank(struct histogram *histogram)
{
	size_t count = histogram->rows.count;
	/* The weights of a group's other events come before the depth. */
	size_t keys = histogram->members.count ? RANK_DEPTH : RANK_KEYS;
	AUTO_FREE struct rank *ranks = memory_resize(NULL, count, sizeof(*ranks));
	const struct row *unsorted = histogram->rows.items;
	struct row *rows = histogram->ranked = memory_resize(NULL, count, sizeof(*rows));
	struct radix radix = radix_of(count);

	for (size_t i = 0; i < count; i++)
		ranks[i] = rank_of(histogram, &unsorted[i]);
	for (size_t key = keys; key--;)
		radix_sort(&radix, &ranks->keys[key], sizeof(*ranks));
	for (size_t i = 0, tied = 0; i < count; i++) {
		rows[i] = unsorted[(uint32_t)radix.order[i]];
		if (i + 1 < count &&
		    !memcmp(&ranks[(uint32_t)radix.order[i]], &ranks[(uint32_t)radix.order[i + 1]],
			    keys * sizeof(uint64_t)))
			continue;
		if (tied < i)
			qsort_r(rows + tied, i + 1 - tied, sizeof(*rows), tie_break, histogram);
		tied = i + 1;
	}
	free(radix.order);
}

void histogram_settle(struct histogram *histogram)
{
	free(histogram->rows.items);
	histogram->rows.items = histogram->ranked;
	histogram->rows.capacity = histogram->rows.count;
	histogram->ranked = NULL;
}

void histogram_count(struct histogram *histogram)
{
	places_reduce(histogram);
	rows_count(histogram);
	vector_each(origin, &histogram->profile->origins) {
		if (origin->member) {
			members_join(histogram);
			break;
		}
	}
}

void histogram_build(struct histogram *histogram)
{
	histogram_count(histogram);
	histogram_rank(histogram);
	histogram_settle(histogram);
}

void histogram_free(struct histogram *histogram)
{
	vector_free(&histogram->rows);
	vector_free(&histogram->members);
	places_free(&histogram->places);
	free(histogram->place_numbers);
	free(histogram->contents);
	free(histogram->innermost);
}
