#include "analysis/histogram.h"

/* Finds the rows of a histogram. */
struct finder {
	struct histogram *histogram;
	struct map rows; /* by origin and place: the row's number, plus 1 */
	/* For each of the histogram's places, the row that was found last. */
	struct recent {
		uint32_t origin, row; /* both plus 1 */
	} * recent;
};

/* Modules that are shown under one name are one row, unless functions tell them apart. */
static struct module *module_standing_for(struct strings *names, struct map *modules,
					  struct module *module)
{
	if (!module)
		return NULL;
	struct map_entry *entry = map_insert(modules, strings_add(names, text_of(module->name)));

	if (!entry->pointer || module->id < ((struct module *)entry->pointer)->id)
		entry->pointer = module;
	return entry->pointer;
}

static struct place place_reduce(struct place place, unsigned parts, struct module *namesake)
{
	bool needs_address = parts & PLACE_LINE && !place.file;
	struct place reduced = { 0 };

	if (parts & PLACE_MODULE)
		reduced.module = namesake;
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
	bool joins_modules =
		(histogram->place_parts & (PLACE_MODULE | PLACE_FUNCTION)) == PLACE_MODULE;
	struct strings names = { 0 };
	struct map modules = { 0 };

	histogram->place_numbers = memory_new(places->all.count, sizeof(uint32_t));
	for (size_t i = 0; joins_modules && i < places->all.count; i++)
		module_standing_for(&names, &modules, places->all.items[i].module);
	for (size_t i = 0; i < places->all.count; i++) {
		struct place place = places->all.items[i];
		struct module *namesake =
			joins_modules ? module_standing_for(&names, &modules, place.module) : NULL;

		place = place_reduce(place, histogram->place_parts, namesake);
		histogram->place_numbers[i] = places_add(&histogram->places, &place);
	}
	strings_free(&names);
	map_free(&modules);
}

static struct finder finder_of(struct histogram *histogram)
{
	return (struct finder){ histogram, .recent = memory_new(histogram->places.all.count,
								sizeof(struct recent)) };
}

static void finder_free(struct finder *finder)
{
	map_free(&finder->rows);
	free(finder->recent);
}

static uint64_t row_key(uint32_t origin, uint32_t place)
{
	return (uint64_t)origin << 32 | place;
}

static uint32_t row_find_slowly(struct finder *finder, uint32_t origin, uint32_t place)
{
	const struct recent *recent = &finder->recent[place];
	struct histogram *histogram = finder->histogram;

	/* Most places have one origin, and never need the map. */
	if (recent->origin) {
		map_insert(&finder->rows, row_key(recent->origin - 1, place))->number = recent->row;
		const struct map_entry *entry = map_find(&finder->rows, row_key(origin, place));

		if (entry)
			return (uint32_t)entry->number;
	}
	vector_push(&histogram->rows, (struct row){ origin, place, .depth = UINT32_MAX });
	return (uint32_t)histogram->rows.count;
}

/* Finds or adds the row for one of the profile's places. */
static inline struct row *row_find(struct finder *finder, uint32_t origin, uint32_t profile_place)
{
	uint32_t place = finder->histogram->place_numbers[profile_place];
	struct recent *recent = &finder->recent[place];

	if (UNLIKELY(recent->origin != origin + 1))
		*recent = (struct recent){ origin + 1, row_find_slowly(finder, origin, place) };
	return &finder->histogram->rows.items[recent->row - 1];
}

/* The end of the places in a tally's key that count for rows. */
static size_t key_end(const struct histogram *histogram, const struct tally *tally)
{
	return histogram->children ? tally->length : KEY_OWN + 1;
}

static void rows_count(struct finder *finder)
{
	const struct tallies *tallies = &finder->histogram->profile->tallies;

	for (uint32_t number = 0; number < tallies->all.count; number++) {
		const struct tally *tally = &tallies->all.items[number];
		size_t end = key_end(finder->histogram, tally);

		weight_add(&row_find(finder, tally->key[KEY_ORIGIN], tally->key[KEY_OWN])->own,
			   tally->weight);
		for (size_t i = KEY_OWN; i < end; i++) {
			struct row *row = row_find(finder, tally->key[KEY_ORIGIN], tally->key[i]);

			row->depth = MIN_OF(row->depth, (uint32_t)(end - i));
			if (row->last_tally == number + 1)
				continue;
			row->last_tally = number + 1;
			row->tally_count++;
			weight_add(&row->total, tally->weight);
		}
	}
}

static int row_compare(const void *first, const void *second, void *context)
{
	const struct histogram *histogram = context;
	const struct origin *origins = histogram->profile->origins.items;
	const struct place *places = histogram->places.all.items;
	const struct row *a = first, *b = second;

	return COMPARE(origins[a->origin].event, origins[b->origin].event) ?:
		       COMPARE(b->total.period, a->total.period)           ?:
		       COMPARE(b->own.period, a->own.period)               ?:
		       COMPARE(a->depth, b->depth)                         ?:
		       (a->origin == b->origin ? 0 : origin_compare(&origins[a->origin], &origins[b->origin])) ?:
		       place_compare(&places[a->place], &places[b->place]);
}

void histogram_build(struct histogram *histogram)
{
	places_reduce(histogram);
	struct finder finder = finder_of(histogram);

	rows_count(&finder);
	finder_free(&finder);
	vector_sort_with(&histogram->rows, row_compare, histogram);
}

/* What histogram_gather() needs to know of a place, in little memory. */
struct wanted {
	uint32_t origin; /* of `row` */
	uint32_t count; /* of the place's wanted rows */
	struct row *row; /* one of them */
};

void histogram_gather(struct histogram *histogram,
		      bool (*is_wanted)(const void *context, const struct row *row),
		      const void *context)
{
	const struct profile *profile = histogram->profile;
	AUTO_FREE uint32_t *entries = memory_new(histogram->places.all.count, sizeof(*entries));
	AUTO_FREE uint32_t *entry_of = memory_new(profile->places.all.count, sizeof(*entry_of));
	AUTO_VECTOR VECTOR(struct wanted) places = { 0 };
	struct map rows = { 0 };

	/* Entry 0 stands for all places that are not wanted. */
	vector_push(&places, (struct wanted){ 0 });
	vector_each(row, &histogram->rows) {
		if (!is_wanted(context, row))
			continue;
		row->mentions = arena_allocate(&histogram->lists,
					       row->tally_count * sizeof(struct mention));
		row->tally_count = row->last_tally = 0;
		map_insert(&rows, row_key(row->origin, row->place))->pointer = row;
		if (!entries[row->place]) {
			entries[row->place] = (uint32_t)places.count;
			vector_push(&places, (struct wanted){ row->origin, 0, row });
		}
		places.items[entries[row->place]].count++;
	}
	for (size_t i = 0; i < profile->places.all.count; i++)
		entry_of[i] = entries[histogram->place_numbers[i]];
	for (uint32_t number = 0; number < profile->tallies.all.count; number++) {
		const struct tally *tally = &profile->tallies.all.items[number];
		uint32_t origin = tally->key[KEY_ORIGIN], end = (uint32_t)key_end(histogram, tally);

		for (uint32_t i = KEY_OWN; i < end; i++) {
			uint32_t position =
				i > KEY_OWN && histogram->callers_first ? end + KEY_OWN - i : i;
			const struct wanted *wanted = &places.items[entry_of[tally->key[position]]];
			struct row *row = wanted->row;

			if (row && wanted->origin != origin)
				row = wanted->count > 1 ?
					      map_get(&rows, row_key(origin, row->place)) :
					      NULL;
			if (row && row->last_tally != number + 1) {
				row->last_tally = number + 1;
				row->mentions[row->tally_count++] =
					(struct mention){ number, position };
			}
		}
	}
	map_free(&rows);
}

void histogram_free(struct histogram *histogram)
{
	vector_free(&histogram->rows);
	places_free(&histogram->places);
	free(histogram->place_numbers);
	arena_free(&histogram->lists);
}
