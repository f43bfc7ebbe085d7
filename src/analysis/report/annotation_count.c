/* Puts samples and basic blocks on the lines of an annotation. */
#include "analysis/report/annotation.h"
#include "analysis/report/functions.h"
#include "format/branch.h"

void annotation_clear(struct annotation *annotation)
{
	for (size_t i = 0; i < annotation->event_count; i++) {
		free(annotation->weights[i]);
		annotation->weights[i] = NULL;
		annotation->totals[i] = annotation->wholes[i] = (struct weight){ 0 };
	}
	vector_each(logged, &annotation->logged)
		free(logged->counts);
	vector_free(&annotation->logged);
	free(annotation->timings);
	annotation->timings = NULL;
}

static void annotation_add(struct annotation *annotation, size_t event, uint64_t offset,
			   struct weight weight)
{
	uint32_t line = annotation_find(annotation, offset);

	if (line == LINE_NONE || event >= annotation->event_count)
		return;
	if (!annotation->weights[event])
		annotation->weights[event] = memory_new(annotation->lines.count, sizeof(weight));
	weight_add(&annotation->weights[event][line], weight);
	weight_add(&annotation->totals[event], weight);
}

static uint32_t place_line(const struct location *location)
{
	struct source_chain chain = module_source(location->module, location->offset, true);

	return chain.count ? chain.positions->line : 0;
}

void annotation_count_some(struct annotation *annotation, const struct profile *profile,
			   const struct stack_count *counts, size_t count)
{
	annotation_clear(annotation);
	for (size_t i = 0; i < MIN_OF(annotation->event_count, profile->events.count); i++)
		annotation->wholes[i] = profile->events.items[i].covered;
	for (size_t i = 0; i < count; i++) {
		const struct location *location = &profile->locations.all.items[counts[i].own];

		if (location->symbol != annotation->symbol)
			continue;
		uint64_t offset = annotation_is_of_language(annotation) ? place_line(location) :
									  location->offset;

		annotation_add(annotation, count_event(profile, &counts[i]), offset,
			       counts[i].weight);
	}
}

void annotation_count(struct annotation *annotation, const struct profile *profile)
{
	annotation_count_some(annotation, profile, profile->counts.items, profile->counts.count);
}

static struct logged_count *logged_counts(struct annotation *annotation, const struct event *event)
{
	vector_each(logged, &annotation->logged) {
		if (logged->event == event)
			return logged->counts;
	}
	vector_push(&annotation->logged,
		    (struct logged_event){ event, memory_new(annotation->lines.count,
							     sizeof(struct logged_count)) });
	return vector_last(&annotation->logged)->counts;
}

static void counters_add(struct annotation *annotation, const struct basic_block *block,
			 const struct branch_counters *counters, uint32_t line)
{
	for (unsigned i = 0; i < MIN_OF(counters->count, BLOCK_COUNTER_LIMIT); i++) {
		struct logged_count *sum = &logged_counts(annotation, counters->events[i])[line];

		sum->runs += block->runs;
		sum->count += block->counts[i];
		sum->is_saturated |= block->saturated >> i & 1;
	}
}

static void cycles_add(struct annotation *annotation, const struct basic_block *block,
		       uint32_t last)
{
	const struct annotation_line *lines = annotation->lines.items;
	uint32_t first = annotation_find(annotation, block->start);
	uint64_t length = 0;

	if (!annotation->timings)
		annotation->timings = memory_new(annotation->lines.count, sizeof(struct timing));
	annotation->timings[last].runs += block->runs;
	annotation->timings[last].cycles += block->cycles;
	for (uint32_t i = first; i <= last; i++)
		length += lines[i].kind == LINE_INSTRUCTION;
	for (uint32_t i = first; i <= last; i++) {
		annotation->timings[i].held_instructions += length * block->runs;
		annotation->timings[i].held_cycles += block->cycles;
	}
}

void annotation_count_blocks(struct annotation *annotation, const struct blocks *blocks,
			     const struct header *header, struct warnings *warnings)
{
	struct branch_counters counters = { 0 };
	uint32_t event = UINT32_MAX;

	vector_each(block, &blocks->all) {
		uint32_t last = block->symbol == annotation->symbol ?
					annotation_find(annotation, block->end) :
					LINE_NONE;

		if (last == LINE_NONE)
			continue;
		if (block->event != event)
			warnings_absorb(warnings,
					branch_counters_find(header,
							     header->events.items[block->event],
							     &counters));
		event = block->event;
		counters_add(annotation, block, &counters, last);
		cycles_add(annotation, block, last);
	}
}
