#include "analysis/profile/timeline.h"

/* Samples come in time order, so only a stack count's last moment can be in the same slice. */
static void moment_add(struct timeline *timeline, struct moment moment)
{
	if (timeline->is_exact) {
		vector_push(&timeline->moments, moment);
		return;
	}
	vector_extend(&timeline->latest, (size_t)moment.count_id + 1);
	size_t *latest = &timeline->latest.items[moment.count_id];
	struct moment *known = *latest ? &timeline->moments.items[*latest - 1] : NULL;

	if (known && !((known->time ^ moment.time) >> timeline->shift)) {
		weight_add(&known->weight, moment.weight);
		return;
	}
	vector_push(&timeline->moments, moment);
	*latest = timeline->moments.count;
}

/* Widens the slices until they reach `time`, and joins the moments that then share one. */
static void timeline_reach(struct timeline *timeline, uint64_t time)
{
	size_t count = timeline->moments.count;
	unsigned shift = timeline->shift;

	timeline->first = timeline->first ? MIN_OF(timeline->first, time) : time;
	timeline->last = MAX_OF(timeline->last, time);
	while (!timeline->is_exact &&
	       (timeline->last >> shift) - (timeline->first >> shift) >= TIMELINE_SLICE_LIMIT)
		shift++;
	if (shift == timeline->shift)
		return;
	timeline->shift = shift;
	timeline->moments.count = timeline->latest.count = 0;
	for (size_t i = 0; i < count; i++)
		moment_add(timeline, timeline->moments.items[i]);
}

void timeline_add(struct timeline *timeline, uint32_t count_id, uint64_t time, struct weight weight)
{
	bool is_known = time && time <= INT64_MAX;

	if (is_known)
		timeline_reach(timeline, time);
	moment_add(timeline, (struct moment){ is_known ? time : TIME_UNKNOWN, count_id, weight });
}

static void moments_copy(struct timeline *whole, const struct timeline *part,
			 const uint32_t *counts, uint64_t delay)
{
	if (part->first) {
		timeline_reach(whole, part->first + delay);
		timeline_reach(whole, part->last + delay);
	}
	vector_each(moment, &part->moments) {
		uint64_t time = moment->time == TIME_UNKNOWN ? TIME_UNKNOWN : moment->time + delay;

		if (counts[moment->count_id] != INDEX_NONE)
			moment_add(whole, (struct moment){ time, counts[moment->count_id],
							   moment->weight });
	}
}

void timeline_merge(struct timeline *whole, const struct timeline *part, const uint32_t *counts)
{
	moments_copy(whole, part, counts, 0);
}

void timeline_append(struct timeline *whole, const struct timeline *part, const uint32_t *counts)
{
	whole->is_exact = part->is_exact;
	bool is_early = part->is_exact && part->first <= whole->last && whole->last < INT64_MAX;

	moments_copy(whole, part, counts, is_early ? whole->last + 1 - part->first : 0);
}

void timeline_free(struct timeline *timeline)
{
	vector_free(&timeline->moments);
	vector_free(&timeline->latest);
}
