#include "fleet/bundle.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "analysis/diff/significance.h"
#include "analysis/profile/profile_merge.h"
#include "analysis/profile/timeline.h"
#include "fleet/rows.h"
#include "fleet/selection.h"

struct digest_lane {
	uint64_t sums[2];
	char spacing[CACHE_LINE];
};

static void digest_add(uint64_t digest[2], const void *bytes, size_t size)
{
	XXH128_hash_t hash = XXH3_128bits(bytes, size);

	digest[0] += hash.low64;
	digest[1] += hash.high64;
}

/* The timeline gets seconds. They count from 1, since to it 0 is no time. */
static void sample_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	struct bundle *bundle = self;
	struct sample dated = *sample;

	digest_add(bundle->lanes[worker->index].sums, context->record.bytes, context->record.size);
	if (sample->time && sample->time <= INT64_MAX)
		dated.time = 1 + (sample->time + bundle->clock_offset) / NS_PER_SECOND;
	bundle->profile_sink.take_sample(bundle->profile, worker, context, &dated);
}

static void *shard_new(void *self)
{
	const struct bundle *bundle = self;

	return bundle->profile_sink.worker_new(bundle->profile);
}

struct sink bundle_begin(struct bundle *bundle, const struct header *header, unsigned workers,
			 size_t max_stack)
{
	const struct profile_options options = { .key_parts = KEY_COMM | KEY_STATE,
						 .detail.inlines = true,
						 .stacks = true,
						 .timeline = true,
						 .exact_times = true,
						 .max_stack = max_stack };
	struct cursor clock = header_feature(header, FEATURE_CLOCK_DATA);

	cursor_u64(&clock); /* the version, and which clock */
	uint64_t of_day = cursor_u64(&clock), of_samples = cursor_u64(&clock);

	bundle->has_clock = !clock.overrun;
	bundle->clock_offset = bundle->has_clock ? of_day - of_samples : 0;
	bundle->workers = workers;
	bundle->lanes = memory_new(workers, sizeof(*bundle->lanes));
	bundle->profile = profile_new(&options, header);
	bundle->profile_sink = profile_sink(bundle->profile);
	return (struct sink){ .context = bundle,
			      .needs = SINK_DATA_MAPS | SINK_KERNEL_NAMES,
			      .worker_new = shard_new,
			      .worker_free = bundle->profile_sink.worker_free,
			      .take_sample = sample_take,
			      .wants_stack = sink_wants_every_stack };
}

static void events_name(struct bundle *bundle)
{
	vector_each(event, &bundle->profile->header->events) {
		const char *name = (*event)->name ?: UNKNOWN_NAME;
		AUTO_BUFFER struct buffer distinct = { 0 };

		buffer_add_string(&distinct, name);
		while (strings_add(&bundle->event_names, buffer_text(&distinct)) != (*event)->index)
			buffer_format(&distinct, " #%u", (*event)->index + 1);
	}
}

static void locations_name(struct bundle *bundle)
{
	struct buffer *out = &bundle->place_columns;

	vector_each(location, &bundle->profile->locations.all) {
		struct location_name name = location_name_of(location);
		size_t start = out->length;

		/* See language_name_restore(). */
		AUTO_FREE char *module =
			name.kind == MODULE_RUNTIME ?
				string_format("%s %s", name.module, name.symbol_file ?: "") :
				NULL;

		row_add_string(out, module ?: name.module);
		row_add_string(out, name.symbol);
		row_add_string(out, name.inlined && !*name.inlined ? UNKNOWN_NAME : name.inlined);
		buffer_add_u64(out, name.offset);
		buffer_add_char(out, (char)(module ? MODULE_OTHER : name.kind));
		buffer_add_char(out, (char)name.mode);
		vector_push(&bundle->locations,
			    (struct bundle_location){
				    XXH3_64bits(out->data + start, out->length - start), start,
				    out->length - start });
	}
}

void bundle_add_stack(const struct bundle *bundle, uint32_t count_id, struct buffer *out)
{
	const struct profile *profile = bundle->profile;
	const struct stack_count *stack = &profile->counts.items[count_id];
	const struct node *nodes = profile->nodes.items, *top = &nodes[stack->node];
	size_t depth = 0;

	for (; top->parent; top = &nodes[top->parent])
		depth++;
	const struct sample_key *key = &profile->keys.items[top->label];

	row_add_text(out, bundle->event_names.texts.items[key->event]);
	row_add_string(out, key->comm);
	buffer_add_char(
		out,
		(char)(event_is_wall(profile->header->events.items[key->event]) ? key->state : 0));
	buffer_add_u64(out, bundle->locations.items[stack->own].id);
	buffer_add_uleb(out, depth);
	for (const struct node *node = &nodes[stack->node]; node != top;
	     node = &nodes[node->parent])
		buffer_add_u64(out, bundle->locations.items[node->label].id);
}

void bundle_add_events(const struct bundle *bundle, struct buffer *out)
{
	vector_each(each, &bundle->profile->header->events) {
		const struct event *event = *each;

		row_add_text(out, bundle->event_names.texts.items[event->index]);
		row_add_string(out, event->group_name);
		row_add_text(out, bundle->event_names.texts.items[event->leader->index]);
		buffer_add_uleb(out, event->attr.type);
		buffer_add_uleb(out, event->attr.config);
		buffer_add_uleb(out, event->attr.config1);
		buffer_add_uleb(out, event->attr.exclude_user);
		buffer_add_uleb(out, event->attr.exclude_kernel);
		buffer_add_uleb(out, event_has_stacks(event));
	}
}

/* Periods of different magnitudes keep rows of their own, for the margins of diff. */
static int row_compare(const void *first, const void *second)
{
	const struct bundle_row *a = first, *b = second;

	return COMPARE(a->stack, b->stack)             ?:
		       COMPARE(a->elapsed, b->elapsed) ?:
		       COMPARE(weight_magnitude(a->weight), weight_magnitude(b->weight));
}

static void rows_make(struct bundle *bundle)
{
	const struct profile *profile = bundle->profile;
	AUTO_FREE uint64_t *ids = memory_new(profile->counts.count, sizeof(*ids));
	AUTO_BUFFER struct buffer columns = { 0 };
	size_t count = 0;

	for (uint32_t i = 0; i < profile->counts.count; i++, columns.length = 0) {
		bundle_add_stack(bundle, i, &columns);
		ids[i] = XXH3_64bits(columns.data, columns.length);
	}
	vector_each(moment, &profile->timeline->moments) {
		uint64_t elapsed =
			MIN_OF(moment->time - profile->timeline->first, bundle->duration);

		vector_push(&bundle->rows,
			    (struct bundle_row){ ids[moment->count_id], (uint32_t)elapsed,
						 moment->count_id, moment->weight });
		bundle->samples += moment->weight.samples;
	}
	vector_sort(&bundle->rows, row_compare);
	vector_each(row, &bundle->rows) {
		if (count && !row_compare(&bundle->rows.items[count - 1], row))
			weight_add(&bundle->rows.items[count - 1].weight, row->weight);
		else
			bundle->rows.items[count++] = *row;
	}
	bundle->rows.count = count;
}

struct error *bundle_finish(struct bundle *bundle, int64_t end)
{
	const struct timeline *timeline = bundle->profile->timeline;
	int64_t duration = (int64_t)(timeline->last - timeline->first);
	struct text host = header_feature_text(bundle->profile->header, FEATURE_HOSTNAME);

	if (bundle->has_clock && timeline->last)
		end = (int64_t)timeline->last - 1;
	if (end < duration || end >= LATEST_SECOND)
		return error_new("the samples are dated outside the years 1970 to 2104; check the "
				 "clock of the machine that recorded them");
	bundle->start = (uint32_t)(end - duration);
	bundle->duration = (uint32_t)duration;
	digest_add(bundle->digest, host.data, host.length);
	for (unsigned i = 0; i < bundle->workers; i++) {
		bundle->digest[0] += bundle->lanes[i].sums[0];
		bundle->digest[1] += bundle->lanes[i].sums[1];
	}
	events_name(bundle);
	locations_name(bundle);
	rows_make(bundle);
	return NULL;
}

void bundle_free(struct bundle *bundle)
{
	profile_free(bundle->profile);
	vector_free(&bundle->rows);
	vector_free(&bundle->locations);
	buffer_free(&bundle->place_columns);
	strings_free(&bundle->event_names);
	free(bundle->lanes);
}
