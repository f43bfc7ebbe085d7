#include "view/export/export.h"

#include "base/os/file.h"
#include "view/spool.h"

static int sibling_compare(const void *first, const void *second, void *context)
{
	const struct profile *profile = context;
	const struct node *a = &profile->nodes.items[*(const uint32_t *)first];
	const struct node *b = &profile->nodes.items[*(const uint32_t *)second];
	const struct sample_key *keys = profile->keys.items;
	const struct location *locations = profile->locations.all.items;

	/* The last first, since nodes are taken from the end. */
	return a->parent ? location_compare(&locations[b->label], &locations[a->label]) :
			   sample_key_compare(&keys[b->label], &keys[a->label]);
}

/* Numbers the event's nodes from 1, depth first. Returns the node of each one's key. */
static uint32_t *nodes_rank(struct export *export)
{
	const struct profile *profile = export->profile;
	const struct node *nodes = profile->nodes.items;
	uint32_t *tops = memory_new(profile->nodes.count, sizeof(*tops));
	AUTO_VECTOR VECTOR(uint32_t) pending = { 0 };
	uint32_t rank = 0;

	export->ranks = memory_new(profile->nodes.count, sizeof(*export->ranks));
	vector_push(&pending, 0);
	while (pending.count) {
		uint32_t node = pending.items[--pending.count];
		size_t start = pending.count;

		export->ranks[node] = rank++;
		for (uint32_t child = nodes[node].first_child; child;
		     child = nodes[child].next_sibling) {
			if (!node &&
			    profile->keys.items[nodes[child].label].event != export->event->index)
				continue;
			tops[child] = node ? tops[node] : child;
			vector_push(&pending, child);
		}
		if (pending.count > start + 1)
			qsort_r(pending.items + start, pending.count - start,
				sizeof(*pending.items), sibling_compare, (void *)profile);
	}
	return tops;
}

struct sorting {
	const struct export *export;
	const uint32_t *tops;
};

static int sample_compare(const void *first, const void *second, void *context)
{
	const struct sorting *sorting = context;
	const struct export *export = sorting->export;
	const struct moment *a = first, *b = second;
	const struct stack_count *x = &export->profile->counts.items[a->count_id];
	const struct stack_count *y = &export->profile->counts.items[b->count_id];

	/* A key's ranks lie together, so they also order the threads. */
	if (a->time != b->time && sorting->tops[x->node] == sorting->tops[y->node])
		return COMPARE(a->time, b->time);
	if (x->node != y->node)
		return COMPARE(export->ranks[x->node], export->ranks[y->node]);
	if (x->own != y->own)
		return location_compare(export_location(export, x->own),
					export_location(export, y->own));
	return COMPARE(a->weight.period, b->weight.period);
}

void export_sort(struct export *export)
{
	const struct profile *profile = export->profile;
	const struct timeline *timeline = profile->timeline;
	const struct stack_count *counts = profile->counts.items;
	AUTO_FREE uint32_t *tops = nodes_rank(export);

	for (uint32_t i = 0;
	     i < (timeline->is_exact ? timeline->moments.count : profile->counts.count); i++) {
		struct moment sample = timeline->is_exact ?
					       timeline->moments.items[i] :
					       (struct moment){ 0, i, .weight = counts[i].weight };

		sample.time = MIN_OF(sample.time, timeline->last);
		if (tops[counts[sample.count_id].node])
			vector_push(&export->samples, sample);
	}
	vector_sort_with(&export->samples, sample_compare, &((struct sorting){ export, tops }));
	vector_each(sample, &export->samples) {
		const struct node *top = &profile->nodes.items[tops[counts[sample->count_id].node]];
		const struct sample_key *key = &profile->keys.items[top->label];

		if (!export->threads.count || vector_last(&export->threads)->key != key)
			vector_push(&export->threads,
				    (struct export_thread){ key, sample, NULL,
							    export_weight(export, top->weight) });
		vector_last(&export->threads)->end = sample + 1;
	}
}

uint64_t export_mean_period(const struct export *export)
{
	struct weight all = { 0 };

	vector_each(sample, &export->samples)
		weight_add(&all, sample->weight);
	return all.samples && all.period > all.samples ? all.period / all.samples : 1;
}

void export_stack(struct export *export, const struct moment *sample)
{
	const struct stack_count *count = &export->profile->counts.items[sample->count_id];
	const struct node *nodes = export->profile->nodes.items;

	export->stack.count = 0;
	for (const struct node *node = &nodes[count->node]; node->parent;
	     node = &nodes[node->parent])
		vector_push(&export->stack, node->label);
	if (!export->stack.count)
		vector_push(&export->stack, count->own);
	for (uint32_t *low = export->stack.items, *high = vector_last(&export->stack); low < high;
	     low++, high--) {
		uint32_t location = *low;

		*low = *high;
		*high = location;
	}
}

uint32_t export_function(struct export *export, uint32_t location)
{
	if (export->location_functions[location])
		return export->location_functions[location] - 1;
	AUTO_BUFFER struct buffer scratch = { 0 };
	AUTO_BUFFER struct buffer key = { 0 };
	struct module *module = export_location(export, location)->module;

	buffer_add_u64(&key, (uintptr_t)module);
	buffer_add_string(&key, label_stack_name(&export->style, export_location(export, location),
						 &scratch));
	uint32_t number = strings_add(&export->function_keys, buffer_text(&key));

	if (number == export->functions.count)
		vector_push(
			&export->functions,
			(struct export_function){
				export->function_keys.texts.items[number].data + sizeof(uint64_t),
				module, location_origin(export_location(export, location)) });
	export->location_functions[location] = number + 1;
	return number;
}

void export_flush(struct export *export)
{
	if (export->out.length < SPOOL_CHUNK_SIZE)
		return;
	export->error =
		export->error ?:
				spool_write(export->options->fd, export->options->name, &export->out);
	export->out.length = 0;
}

void losses_format_json(const struct quality *quality, struct json_writer *json)
{
	json_add_number(json, "lost", quality->lost);
	if (quality->throttles)
		json_add_number(json, "throttles", quality->throttles);
	if (quality->cpu_time) {
		json_add_number(json, "cpu_time", quality->cpu_time);
		json_add_number(json, "missing_time", quality->missing_time);
	}
}

struct error *export_write(export_format *format, const struct profile *profile, uint32_t event,
			   const struct export_options *options)
{
	struct event named = *profile->header->events.items[event];
	AUTO_FREE char *common_name = event_name_on_any_core(&named);

	if (groups_count_cores(profile->options.groups, profile->header, event) > 1)
		named.name = common_name;
	struct export export = {
		.options = options,
		.profile = profile,
		.event = &named,
		.json = { .out = &export.out },
		.location_functions = memory_new(profile->locations.all.count, sizeof(uint32_t)),
	};

	export.is_time = !options->counts_samples && event_counts_time(export.event);
	label_style_find_overloads(&export.style, &profile->locations);
	format(&export);
	export.error = export.error ?: spool_write(options->fd, options->name, &export.out);
	label_style_free(&export.style);
	buffer_free(&export.out);
	vector_free(&export.samples);
	vector_free(&export.threads);
	free(export.ranks);
	vector_free(&export.stack);
	vector_free(&export.functions);
	strings_free(&export.function_keys);
	free(export.location_functions);
	return export.error;
}
