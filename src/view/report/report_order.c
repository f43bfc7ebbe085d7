/* The orders of rows other than the heaviest first, and the rows that a hierarchy adds. */
#include "view/report/report.h"

struct level_row {
	struct row row;
	uint32_t parent, first_child, next_sibling; /* 0 is the root, and none */
	uint32_t level;
};

struct arranging {
	const struct report_options *options;
	struct histogram *histogram;
	VECTOR(struct level_row) tree;
	struct buffer texts[2];
};

static void key_format(const struct arranging *arranging, const struct sort_key *key,
		       const struct row *row, struct buffer *out)
{
	const struct histogram *histogram = arranging->histogram;

	sort_key_format(key,
			(struct cell){ &arranging->options->style,
				       &histogram->profile->keys.items[row->key],
				       &histogram->locations.all.items[row->location], 1 },
			out);
}

static int values_compare(struct arranging *arranging, const struct sort_key *key,
			  const struct row *a, const struct row *b)
{
	struct buffer *texts = arranging->texts;

	texts[0].length = texts[1].length = 0;
	key_format(arranging, key, a, &texts[0]);
	key_format(arranging, key, b, &texts[1]);
	/* Numbers of any length come in the order of their values. */
	if (key->is_on_right || (key->dimension && !dimension_is_location(key->dimension)))
		return strverscmp(buffer_string(&texts[0]), buffer_string(&texts[1]));
	return strcmp(buffer_string(&texts[0]), buffer_string(&texts[1]));
}

static unsigned key_level(const struct report_options *options, const struct sort_key *key)
{
	for (size_t i = 0; options->is_hierarchy && i < options->keys.count; i++)
		if (options->keys.keys[i] == key)
			return options->keys.levels[i];
	return 0;
}

static uint64_t row_figure(const struct arranging *arranging, const struct row *row,
			   enum measure measure)
{
	const struct histogram *histogram = arranging->histogram;

	row = histogram_member(histogram, row, arranging->options->ranking_member);
	return measure ? report_figure(histogram, row, (struct member){ 0 }, measure).part :
			 row->total.period;
}

/* By the keys before the first number of --sort, then by that, and then as they were ranked. */
static int siblings_compare(const void *first, const void *second, void *context)
{
	const struct level_row *a = *(struct level_row *const *)first,
			       *b = *(struct level_row *const *)second;
	struct arranging *arranging = context;
	const struct sample_key *keys = arranging->histogram->profile->keys.items;
	const struct sort_keys *list = &arranging->options->order;
	enum measure measure = report_order_measure(arranging->options);
	int order = COMPARE(a->parent, b->parent) ?:
			    COMPARE(keys[a->row.key].event, keys[b->row.key].event);

	for (size_t i = 0; !order && measure && !list->keys[i]->measure; i++)
		if (key_level(arranging->options, list->keys[i]) == a->level)
			order = values_compare(arranging, list->keys[i], &a->row, &b->row);
	return order ?:
		       COMPARE(row_figure(arranging, &b->row, measure), row_figure(arranging, &a->row, measure)) ?:
		       COMPARE(a, b);
}

/* What tells a row from its siblings. Two functions of one name stay apart. */
static void identity_make(const struct arranging *arranging, const struct row *row,
			  struct level_row place, struct buffer *out)
{
	const struct histogram *histogram = arranging->histogram;
	const struct sort_keys *keys = &arranging->options->keys;

	out->length = 0;
	buffer_add_u32(out, place.parent);
	buffer_add_u32(out, histogram->profile->keys.items[row->key].event);
	for (size_t i = 0; i < keys->count; i++) {
		if (keys->levels[i] != place.level)
			continue;
		key_format(arranging, keys->keys[i], row, out);
		buffer_add_char(out, '\0');
		if (keys->keys[i]->location_parts & LOCATION_FUNCTION)
			buffer_add_u64(
				out,
				(uintptr_t)histogram->locations.all.items[row->location].symbol);
	}
}

static void tree_fill(struct arranging *arranging)
{
	const struct report_options *options = arranging->options;
	unsigned last = options->is_hierarchy ? report_row_level(options, &(struct row){ 0 }) : 0;
	CLEANUP(strings_free) struct strings identities = { 0 };
	AUTO_VECTOR VECTOR(uint32_t) numbers = { 0 }; /* in the tree, of each identity */

	vector_extend(&arranging->tree, 1);
	vector_each(row, &arranging->histogram->rows) {
		struct level_row place = { 0 };

		for (; place.level < last; place.level++) {
			identity_make(arranging, row, place, arranging->texts);
			uint32_t identity = strings_add(&identities, buffer_text(arranging->texts));

			if (identity >= numbers.count) {
				place.row =
					(struct row){ row->key, row->location,
						      .height = (uint16_t)(last - place.level) };
				vector_push(&numbers, (uint32_t)arranging->tree.count);
				vector_push(&arranging->tree, place);
			}
			place.parent = numbers.items[identity];
			histogram_add_row(arranging->histogram,
					  &arranging->tree.items[place.parent].row, row);
		}
		place.row = *row;
		vector_push(&arranging->tree, place);
	}
}

static void tree_link(struct arranging *arranging)
{
	struct level_row *tree = arranging->tree.items;
	AUTO_VECTOR VECTOR(struct level_row *) sorted = { 0 };

	for (size_t i = 1; i < arranging->tree.count; i++)
		vector_push(&sorted, &tree[i]);
	vector_sort_with(&sorted, siblings_compare, arranging);
	for (size_t i = sorted.count; i--;) {
		struct level_row *parent = &tree[sorted.items[i]->parent];

		sorted.items[i]->next_sibling = parent->first_child;
		parent->first_child = (uint32_t)(sorted.items[i] - tree);
	}
}

static void rows_add(struct histogram *histogram, const struct level_row *tree, uint32_t parent)
{
	for (uint32_t number = tree[parent].first_child; number;
	     number = tree[number].next_sibling) {
		vector_push(&histogram->rows, tree[number].row);
		rows_add(histogram, tree, number);
	}
}

void report_arrange(const struct report_options *options, struct histogram *histogram)
{
	struct arranging arranging = { options, histogram };

	if (!report_needs_arranging(options))
		return;
	tree_fill(&arranging);
	tree_link(&arranging);
	histogram->rows.count = 0;
	rows_add(histogram, arranging.tree.items, 0);
	histogram->is_arranged = true;
	vector_free(&arranging.tree);
	buffer_free(&arranging.texts[0]);
	buffer_free(&arranging.texts[1]);
}
