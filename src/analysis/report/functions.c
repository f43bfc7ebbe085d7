#include "analysis/report/functions.h"

uint32_t tally_event(const struct profile *profile, const struct tally *tally)
{
	const struct node *node = &profile->nodes.items[tally->node];

	while (node->parent)
		node = &profile->nodes.items[node->parent];
	return profile->origins.items[node->label].event;
}

static int function_order(const struct place *a, const struct place *b)
{
	if (a->module == b->module && a->symbol == b->symbol)
		return 0;
	return place_compare(&(struct place){ a->module, a->symbol },
			     &(struct place){ b->module, b->symbol });
}

static int tally_compare(const void *left, const void *right, void *context)
{
	const struct profile *profile = context;
	const struct tally *a = left, *b = right;
	const struct place *places = profile->places.all.items;

	return function_order(&places[a->own], &places[b->own]) ?:
		       COMPARE(tally_event(profile, a), tally_event(profile, b));
}

static int function_compare(const void *left, const void *right)
{
	const struct function *a = left, *b = right;

	return COMPARE(b->percent, a->percent) ?: function_order(a->place, b->place);
}

void functions_collect(struct functions *functions, const struct profile *profile)
{
	uint64_t period = 0;

	vector_each(tally, &profile->tallies)
		vector_push(&functions->tallies, *tally);
	vector_sort_with(&functions->tallies, tally_compare, (void *)profile);
	vector_each(tally, &functions->tallies) {
		const struct place *place = &profile->places.all.items[tally->own];
		uint64_t whole = profile->events.items[tally_event(profile, tally)].covered.period;

		if (!functions->all.count ||
		    function_order(vector_last(&functions->all)->place, place))
			vector_push(&functions->all, (struct function){ place, tally });
		struct function *function = vector_last(&functions->all);

		if (!function->count++ ||
		    tally_event(profile, tally - 1) != tally_event(profile, tally))
			period = 0;
		period += tally->weight.period;
		if (whole)
			function->percent =
				MAX_OF(function->percent, 100.0 * (double)period / (double)whole);
	}
	vector_sort(&functions->all, function_compare);
}

void functions_free(struct functions *functions)
{
	vector_free(&functions->all);
	vector_free(&functions->tallies);
}
