#include "analysis/report/histogram.h"

#include "base/containers/radix.h"

/* How many nodes ahead a walk fetches. It mostly takes them in the order of their numbers. */
#define WALK_LOOKAHEAD 32

/* A walk through the profile's tree, one key at a time. */
struct walk {
	struct histogram *histogram;
	const struct node *nodes;
	uint32_t key;
	size_t first_row; /* of this key */
	/* For each of the histogram's locations. */
	struct sighting {
		uint32_t row; /* plus 1; stale if it is before `first_row` */
		uint32_t node; /* the innermost on the path that has the location, or 0 */
	} * sightings;
	VECTOR(uint32_t) shadowed; /* for each node on the path, its location's node before it */
	/*
	 * Each node's list of stack counts, with numbers that are 1 more than in the profile. Where
	 * the walk has been, they hold the row that the node or stack count belongs to instead,
	 * plus 1.
	 */
	uint32_t *of_nodes, *of_counts;
	uint64_t *others; /* of each node, if the profile has any */
};

/* The first of the modules that make one row. */
struct namesakes {
	const struct histogram *histogram;
	struct strings names;
	struct map modules;
};

/*
 * Modules that are shown under one name are one row, unless functions tell them apart. So are the
 * functions of a merged profile that have one name, unless modules are shown.
 */
static struct module *module_standing_for(struct namesakes *namesakes,
					  const struct location *location)
{
	unsigned parts = namesakes->histogram->location_parts &
			 (LOCATION_MODULE | LOCATION_FUNCTION | LOCATION_PATH);
	struct module *module = location->module;
	uint64_t key = 0;

	if (module && parts == LOCATION_MODULE)
		key = strings_add(&namesakes->names, text_of(module->name)) + 1;
	else if (module && parts == LOCATION_FUNCTION && namesakes->histogram->profile->is_merged)
		key = (uintptr_t)location->symbol ?: (uintptr_t)location->inlined;
	if (!key)
		return module;
	struct map_entry *entry = map_insert(&namesakes->modules, key);

	if (!entry->pointer || module->id < ((struct module *)entry->pointer)->id)
		entry->pointer = module;
	return entry->pointer;
}

struct location location_reduce(struct location location, unsigned parts)
{
	bool needs_address = parts & LOCATION_LINE && !location.file;
	struct location reduced = { 0 };

	if (parts & LOCATION_MODULE)
		reduced.module = location.module;
	if (parts & LOCATION_FUNCTION || needs_address) {
		reduced = (struct location){ location.module, location.symbol, location.inlined,
					     .mode = location.mode };
		if (needs_address || (!location.symbol && !location.inlined))
			reduced.offset = location.offset;
	}
	if (parts & LOCATION_SIZE && !reduced.mode)
		reduced.offset = location.symbol ? location.symbol->size : 0;
	if (parts & (LOCATION_FILE | LOCATION_LINE))
		reduced.file = location.file;
	if (parts & LOCATION_LINE)
		reduced.line = location.line;
	return reduced;
}

static void locations_reduce(struct histogram *histogram)
{
	const struct locations *locations = &histogram->profile->locations;
	struct namesakes namesakes = { histogram };

	locations_reserve(&histogram->locations, locations->all.count);
	histogram->location_numbers = memory_new(locations->all.count, sizeof(uint32_t));
	for (size_t i = 0; i < locations->all.count; i++)
		module_standing_for(&namesakes, &locations->all.items[i]);
	for (size_t i = 0; i < locations->all.count; i++) {
		struct location location = locations->all.items[i];

		if (!(histogram->location_parts & LOCATION_LINE) || location.file)
			location.module = module_standing_for(&namesakes, &location);
		location = location_reduce(location, histogram->location_parts);
		histogram->location_numbers[i] = locations_add(&histogram->locations, &location);
	}
	strings_free(&namesakes.names);
	map_free(&namesakes.modules);
}

static struct row *row_find(struct walk *walk, uint32_t location)
{
	struct histogram *histogram = walk->histogram;
	struct sighting *sighting = &walk->sightings[location];

	if (sighting->row <= walk->first_row) {
		vector_push(&histogram->rows,
			    (struct row){ walk->key, location, .depth = UINT16_MAX });
		sighting->row = (uint32_t)histogram->rows.count;
	}
	return &histogram->rows.items[sighting->row - 1];
}

/* Valid until another row gets its extra. */
static struct row_extra *extra_get(struct histogram *histogram, struct row *row)
{
	if (!row->extra) {
		vector_push(&histogram->extras, (struct row_extra){ 0 });
		row->extra = (uint32_t)histogram->extras.count;
	}
	return &histogram->extras.items[row->extra - 1];
}

const struct row_extra *histogram_extra(const struct histogram *histogram, const struct row *row)
{
	static const struct row_extra none;

	return row->extra ? &histogram->extras.items[row->extra - 1] : &none;
}

static void extra_count(struct histogram *histogram, struct row *row, uint32_t number, bool is_held)
{
	const struct profile *profile = histogram->profile;
	const struct stack_count *count = &profile->counts.items[number];
	struct other_sums sums =
		profile->others.count ? profile->others.items[number] : (struct other_sums){ 0 };
	uint64_t other = sums.period;
	uint32_t mode = profile->locations.all.items[count->own].mode;
	struct row_extra *extra = extra_get(histogram, row);

	extra->own_other += other;
	extra->total_other += is_held ? 0 : other;
	for (size_t i = 0; i < SAMPLE_WEIGHT_COUNT; i++)
		extra->weights[i] += sums.weights[i];
	if (mode < COUNT_OF(extra->periods)) {
		extra->periods[mode] += count->weight.period;
		extra->others[mode] += other;
	}
}

static void counts_link(struct walk *walk, uint32_t first)
{
	struct histogram *histogram = walk->histogram;

	for (uint32_t number = first, next; number; number = next) {
		const struct stack_count *count = &histogram->profile->counts.items[number - 1];
		uint32_t location = histogram->location_numbers[count->own];
		uint32_t held = walk->sightings[location].node;
		struct row *row = row_find(walk, location);

		weight_add(&row->own, count->weight);
		if (!held)
			weight_add(&row->total, count->weight);
		else if (histogram->innermost)
			histogram->innermost[held] =
				weight_less(histogram->innermost[held], count->weight);
		if (UNLIKELY(histogram->has_extras))
			extra_count(histogram, row, number - 1, held);
		next = walk->of_counts[number];
		walk->of_counts[number] = walk->sightings[location].row;
		row->stack_count++;
		row->size++;
	}
}

static void node_enter(struct walk *walk, uint32_t number)
{
	struct histogram *histogram = walk->histogram;
	const struct node *node = &walk->nodes[number];
	uint32_t location = histogram->location_numbers[node->label],
		 outer = walk->sightings[location].node;
	struct row *row = row_find(walk, location);

	row->depth = (uint16_t)MIN_OF((size_t)row->depth, walk->shadowed.count);
	vector_push(&walk->shadowed, outer);
	walk->sightings[location].node = number;
	/* A recursive function counts once for each stack. */
	if (!outer)
		weight_add(&row->total, node->weight);
	if (UNLIKELY(walk->others) && !outer)
		extra_get(histogram, row)->total_other += walk->others[number];
	if (histogram->innermost) {
		histogram->innermost[number] = node->weight;
		histogram->innermost[outer] =
			weight_less(histogram->innermost[outer], node->weight);
	}
	if (!outer || histogram->innermost) {
		walk->of_nodes[number] = walk->sightings[location].row;
		row->size++;
	}
}

static void node_leave(struct walk *walk, uint32_t number)
{
	uint32_t location = walk->histogram->location_numbers[walk->nodes[number].label];

	walk->sightings[location].node = walk->shadowed.items[--walk->shadowed.count];
}

/* Takes a node's list of stack counts, and starts to fetch that of a later node. */
static uint32_t counts_take(struct walk *walk, uint32_t node)
{
	uint32_t first = walk->of_nodes[node], later = walk->of_nodes[node + WALK_LOOKAHEAD];

	if (later - 1 < walk->histogram->profile->counts.count) {
		prefetch(&walk->histogram->profile->counts.items[later - 1]);
		prefetch(&walk->of_counts[later]);
	}
	walk->of_nodes[node] = 0;
	return first;
}

static void key_walk(struct walk *walk, uint32_t top)
{
	const struct node *nodes = walk->nodes;
	bool children = walk->histogram->children;

	walk->key = nodes[top].label;
	walk->first_row = walk->histogram->rows.count;
	counts_link(walk, counts_take(walk, top));
	for (uint32_t number = nodes[top].first_child; number;) {
		uint32_t counts = counts_take(walk, number);

		if (children)
			node_enter(walk, number);
		counts_link(walk, counts);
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
	contents_add(histogram, ends, walk->of_counts + 1, histogram->profile->counts.count);
	contents_add(histogram, ends, walk->of_nodes, histogram->profile->nodes.count);
}

static uint64_t *others_sum(const struct profile *profile)
{
	uint64_t *sums = memory_new(profile->nodes.count, sizeof(*sums));

	for (size_t i = 0; i < profile->others.count; i++)
		sums[profile->counts.items[i].node] += profile->others.items[i].period;
	for (size_t i = profile->nodes.count - 1; i; i--)
		sums[profile->nodes.items[i].parent] += sums[i];
	return sums;
}

static void rows_count(struct histogram *histogram)
{
	const struct profile *profile = histogram->profile;
	struct walk walk = {
		histogram,
		profile->nodes.items,
		.sightings = memory_new(histogram->locations.all.count, sizeof(struct sighting)),
		.of_nodes = memory_new(profile->nodes.count + WALK_LOOKAHEAD, sizeof(uint32_t)),
		.of_counts = memory_new(profile->counts.count + 1, sizeof(uint32_t)),
		.others = profile->others.count ? others_sum(profile) : NULL,
	};

	vector_reserve(&histogram->rows, histogram->locations.all.count);
	if (histogram->children && !histogram->callers_first)
		histogram->innermost = memory_new(profile->nodes.count, sizeof(struct weight));
	for (uint32_t number = 1; number <= profile->counts.count; number++) {
		uint32_t *head = &walk.of_nodes[profile->counts.items[number - 1].node];

		walk.of_counts[number] = *head;
		*head = number;
	}
	for (uint32_t top = walk.nodes[0].first_child; top; top = walk.nodes[top].next_sibling)
		key_walk(&walk, top);
	contents_fill(&walk);
	free(walk.sightings);
	free(walk.others);
	free(walk.of_nodes);
	free(walk.of_counts);
	vector_free(&walk.shadowed);
}

static uint64_t row_member(const struct histogram *histogram, const struct row *row)
{
	return histogram->profile->keys.items[row->key].member;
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

static void weights_add(struct histogram *histogram, struct row *sum, const struct row *row)
{
	struct row_extra more = *histogram_extra(histogram, row);

	weight_add(&sum->own, row->own);
	weight_add(&sum->total, row->total);
	if (!row->extra)
		return;
	struct row_extra *extra = extra_get(histogram, sum);

	extra->own_other += more.own_other;
	extra->total_other += more.total_other;
	for (size_t i = 0; i < SAMPLE_WEIGHT_COUNT; i++)
		extra->weights[i] += more.weights[i];
	for (size_t mode = 0; mode < COUNT_OF(more.periods); mode++) {
		extra->periods[mode] += more.periods[mode];
		extra->others[mode] += more.others[mode];
	}
}

void histogram_add_row(struct histogram *histogram, struct row *sum, const struct row *row)
{
	weights_add(histogram, sum, row);
	for (uint32_t number = row->next_member; number;) {
		/* After this, adding a member moves none. */
		vector_reserve(&histogram->members, 1);
		const struct row *member = &histogram->members.items[number - 1], *next;
		struct row *before = sum;

		while ((next = member_next(histogram, before)) &&
		       row_member(histogram, next) < row_member(histogram, member))
			before = &histogram->members.items[before->next_member - 1];
		if (!next || row_member(histogram, next) != row_member(histogram, member)) {
			vector_push(&histogram->members,
				    (struct row){ member->key, member->location,
						  .height = sum->height,
						  .next_member = before->next_member });
			before->next_member = (uint32_t)histogram->members.count;
		}
		weights_add(histogram, &histogram->members.items[before->next_member - 1], member);
		number = member->next_member;
	}
}

static int member_compare(const void *a, const void *b, void *histogram)
{
	return COMPARE(row_member(histogram, b), row_member(histogram, a));
}

/* Joins the rows that differ only by their member. The last members go first onto the lists. */
static void members_join(struct histogram *histogram)
{
	const struct profile *profile = histogram->profile;
	CLEANUP(strings_free) struct strings sample_keys = { 0 };
	CLEANUP(pairs_free) struct pairs keys = { 0 };
	struct row *rows = histogram->rows.items;

	vector_sort_with(&histogram->rows, member_compare, histogram);
	for (size_t i = 0; i < histogram->rows.count; i++) {
		struct row row = rows[i];
		struct sample_key sample_key = profile->keys.items[row.key];
		size_t known = keys.all.count;

		sample_key.member = sample_key.named_at = 0;
		sample_key.comm = profile->options.key_parts & KEY_COMM ? sample_key.comm : NULL;
		uint32_t key = sample_key_number(&sample_keys, &sample_key);
		struct row *head =
			&rows[pairs_add(&keys, hash_pair(key, row.location), key, row.location)];

		row.next_member = keys.all.count > known ? 0 : head->next_member;
		if (row_member(histogram, &row)) {
			vector_push(&histogram->members, row);
			row = (struct row){ row.key, row.location, .depth = row.depth,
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
	RANK_LOCATION,
	RANK_KEYS
};

struct rank {
	uint64_t keys[RANK_KEYS];
};

static struct rank rank_of(const struct histogram *histogram, const struct row *row)
{
	const struct location *location = &histogram->locations.all.items[row->location];
	uint64_t module = location->module ? location->module->id : UINT32_MAX;
	uint32_t offset = (uint32_t)(location->symbol ? location->symbol->start : location->offset);

	return (struct rank){ { histogram->profile->keys.items[row->key].event, ~row->total.period,
				~row->own.period, row->depth, module << 32 | offset } };
}

/* For rows of one event that have the same weights. */
static int tie_break(const void *first, const void *second, void *context)
{
	const struct histogram *histogram = context;
	const struct sample_key *keys = histogram->profile->keys.items;
	const struct location *locations = histogram->locations.all.items;
	const struct row *a = first, *b = second;
	struct rank of_a = rank_of(histogram, a), of_b = rank_of(histogram, b);

	return members_compare(histogram, a, b)                                    ?:
		       COMPARE(of_a.keys[RANK_DEPTH], of_b.keys[RANK_DEPTH])       ?:
		       COMPARE(of_a.keys[RANK_LOCATION], of_b.keys[RANK_LOCATION]) ?:
		       sample_key_compare(&keys[a->key], &keys[b->key])            ?:
		       location_compare(&locations[a->location], &locations[b->location]);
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

static bool row_has_function_part(const struct histogram *histogram, const struct row *row)
{
	const char *name = location_function(&histogram->locations.all.items[row->location]);

	return name && strstr(name, histogram->function_part);
}

void histogram_count(struct histogram *histogram)
{
	locations_reduce(histogram);
	rows_count(histogram);
	if (histogram->function_part)
		vector_keep(row, &histogram->rows, row_has_function_part(histogram, row));
	vector_each(key, &histogram->profile->keys) {
		if (key->member) {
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
	vector_free(&histogram->extras);
	locations_free(&histogram->locations);
	free(histogram->location_numbers);
	free(histogram->contents);
	free(histogram->innermost);
}
