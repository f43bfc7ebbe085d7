#include "analysis/report/functions.h"

uint32_t count_event(const struct profile *profile, const struct stack_count *count)
{
	const struct node *node = &profile->nodes.items[count->node];

	while (node->parent)
		node = &profile->nodes.items[node->parent];
	return profile->keys.items[node->label].event;
}

static int function_order(const struct location *a, const struct location *b)
{
	if (a->module == b->module && a->symbol == b->symbol)
		return 0;
	return location_compare(&(struct location){ a->module, a->symbol },
				&(struct location){ b->module, b->symbol });
}

static int count_compare(const void *left, const void *right, void *context)
{
	const struct profile *profile = context;
	const struct stack_count *a = left, *b = right;
	const struct location *locations = profile->locations.all.items;

	return function_order(&locations[a->own], &locations[b->own]) ?:
		       COMPARE(count_event(profile, a), count_event(profile, b));
}

static int function_compare(const void *left, const void *right)
{
	const struct function *a = left, *b = right;

	return COMPARE(b->percent, a->percent) ?: function_order(a->location, b->location);
}

void functions_collect(struct functions *functions, const struct profile *profile)
{
	uint64_t period = 0;

	vector_each(count, &profile->counts)
		vector_push(&functions->counts, *count);
	vector_sort_with(&functions->counts, count_compare, (void *)profile);
	vector_each(count, &functions->counts) {
		const struct location *location = &profile->locations.all.items[count->own];
		uint64_t whole = profile->events.items[count_event(profile, count)].covered.period;

		if (!functions->all.count ||
		    function_order(vector_last(&functions->all)->location, location))
			vector_push(&functions->all, (struct function){ location, count });
		struct function *function = vector_last(&functions->all);

		if (!function->count++ ||
		    count_event(profile, count - 1) != count_event(profile, count))
			period = 0;
		period += count->weight.period;
		if (whole)
			function->percent =
				MAX_OF(function->percent, 100.0 * (double)period / (double)whole);
	}
	vector_sort(&functions->all, function_compare);
}

void functions_narrow(struct functions *functions, const struct functions *all,
		      const struct profile *profile, const uint32_t *events, size_t event_count)
{
	vector_each(function, &all->all) {
		struct function narrowed = { function->location, function->counts,
					     function->count };
		uint64_t samples = 0;

		for (const uint32_t *event = events; event < events + event_count; event++) {
			uint64_t whole = MAX_OF(profile->events.items[*event].covered.period, 1);
			struct weight sum = { 0 };

			for (size_t i = 0; i < function->count; i++)
				if (count_event(profile, &function->counts[i]) == *event)
					weight_add(&sum, function->counts[i].weight);
			samples += sum.samples;
			narrowed.percent = MAX_OF(narrowed.percent,
						  100.0 * (double)sum.period / (double)whole);
		}
		if (samples)
			vector_push(&functions->all, narrowed);
	}
	vector_sort(&functions->all, function_compare);
}

void functions_free(struct functions *functions)
{
	vector_free(&functions->all);
	vector_free(&functions->counts);
}
