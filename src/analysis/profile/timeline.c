#include "analysis/profile/timeline.h"

/* Samples come in time order, so only a stack count's last moment can be in the same slice. */
static void moment_join(struct timeline *timeline, struct moment moment)
{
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

static void moment_slice(struct timeline *timeline, struct moment moment)
{
	if (!moment.is_span) {
		moment_join(timeline, moment);
		return;
	}
	for (uint64_t at = moment.time - moment.weight.period, next; at < moment.time; at = next) {
		next = MIN_OF(((at >> timeline->shift) + 1) << timeline->shift, moment.time);
		struct weight part = { next == moment.time ? moment.weight.samples : 0, next - at };

		moment_join(timeline, (struct moment){ at, moment.count_id, .weight = part });
	}
}

/* Joins the moments that share a slice. */
static void timeline_slice(struct timeline *timeline)
{
	AUTO_FREE struct moment *moments = timeline->moments.items;
	size_t count = timeline->moments.count;

	memset(&timeline->moments, 0, sizeof(timeline->moments));
	timeline->latest.count = 0;
	timeline->is_sliced = true;
	for (size_t i = 0; i < count; i++)
		moment_slice(timeline, moments[i]);
}

static void moment_add(struct timeline *timeline, struct moment moment)
{
	if (timeline->is_sliced) {
		moment_slice(timeline, moment);
		return;
	}
	vector_push(&timeline->moments, moment);
	if (!timeline->is_exact && timeline->moments.count > TIMELINE_SAMPLE_LIMIT)
		timeline_slice(timeline);
}

/* Widens the slices until they reach `time`. */
static void timeline_reach(struct timeline *timeline, uint64_t time)
{
	unsigned shift = timeline->shift;

	timeline->first = timeline->first ? MIN_OF(timeline->first, time) : time;
	timeline->last = MAX_OF(timeline->last, time);
	while (!timeline->is_exact &&
	       (timeline->last >> shift) - (timeline->first >> shift) >= TIMELINE_SLICE_LIMIT)
		shift++;
	if (shift == timeline->shift)
		return;
	timeline->shift = shift;
	if (timeline->is_sliced)
		timeline_slice(timeline);
}

void timeline_add(struct timeline *timeline, struct moment moment)
{
	if (!moment.time || moment.time > INT64_MAX)
		moment.time = TIME_UNKNOWN;
	else
		timeline_reach(timeline, moment.time);
	moment.is_span &= !timeline->is_exact;
	if (moment.is_span)
		timeline_reach(timeline, moment.time - moment.weight.period);
	moment_add(timeline, moment);
}

static void moments_copy(struct timeline *whole, const struct timeline *part,
			 const uint32_t *counts, uint64_t delay)
{
	if (part->first) {
		timeline_reach(whole, part->first + delay);
		timeline_reach(whole, part->last + delay);
	}
	if (part->is_sliced && !whole->is_sliced)
		timeline_slice(whole);
	vector_each(moment, &part->moments) {
		uint64_t time = moment->time == TIME_UNKNOWN ? TIME_UNKNOWN : moment->time + delay;

		if (counts[moment->count_id] != INDEX_NONE)
			moment_add(whole, (struct moment){ time, counts[moment->count_id],
							   moment->is_span, moment->weight });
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
