#include "analysis/profile.h"

#include "base/pool.h"
#include "replay/trace_text.h"

/* A worker's part of the profile. Its keys hold its own origins, and frames instead of places. */
struct share {
	struct tallies tallies;
	struct strings origins; /* the bytes of each */
	struct strings traces;
	struct buffer trace;
	struct origin last_origin;
	VECTOR(struct event_weights) events;
	VECTOR(uint32_t) origin_numbers; /* in the profile */
	uint32_t key[KEY_STACK + STACK_DEPTH_LIMIT + 1];
};

static int string_compare(const char *a, const char *b)
{
	return a == b ? 0 : strcmp(a ? a : "", b ? b : "");
}

int origin_compare(const struct origin *a, const struct origin *b)
{
	return COMPARE(a->event, b->event)              ?:
		       string_compare(a->comm, b->comm) ?:
		       COMPARE(a->pid, b->pid)          ?:
		       COMPARE(a->tid, b->tid)          ?:
		       COMPARE(a->cpu, b->cpu)          ?:
							  string_compare(a->trace, b->trace);
}

static uint32_t origin_number(struct strings *origins, const struct origin *origin)
{
	return strings_add(origins, (struct text){ (const char *)origin, sizeof(*origin) });
}

static void origin_note(const struct profile *profile, struct worker *worker,
			const struct item *item, const struct sample *sample)
{
	unsigned parts = profile->options.origin_parts;
	struct share *share = worker->state;
	struct origin origin = {
		item->counted->index,
		parts & ORIGIN_PID ? sample->pid : 0,
		parts & ORIGIN_TID ? sample->tid : 0,
		parts & ORIGIN_CPU ? sample->cpu : 0,
		parts & ORIGIN_COMM ? item->task.comm : NULL,
	};

	if (parts & ORIGIN_TRACE) {
		share->trace.length = 0;
		trace_text_add(profile->trace_text, worker, item, sample, &share->trace);
		origin.trace = strings_intern(&share->traces, buffer_text(&share->trace));
	}
	if (share->origins.texts.count && !memcmp(&origin, &share->last_origin, sizeof(origin)))
		return;
	share->last_origin = origin;
	share->key[KEY_ORIGIN] = origin_number(&share->origins, &origin);
}

static void sample_take(void *context, struct worker *worker, const struct item *item,
			const struct sample *sample)
{
	const struct profile *profile = context;
	const struct profile_options *options = &profile->options;
	struct weight weight = { 1, sample->period };
	size_t depth = 0;

	if (!filter_covers(options->filter, sample))
		return;
	if (UNLIKELY(!worker->state))
		worker->state = NEW(struct share);
	struct share *share = worker->state;

	vector_extend(&share->events, (size_t)item->counted->index + 1);
	struct event_weights *totals = &share->events.items[item->counted->index];

	weight_add(&totals->covered, weight);
	if (!filter_passes(options->filter, worker, item, sample))
		return;
	weight_add(&totals->passed, weight);
	origin_note(profile, worker, item, sample);
	struct frame *leaf = worker_leaf(worker, item, sample);

	share->key[KEY_OWN] = leaf->id;
	if (options->stacks) {
		const struct stack *stack = worker_stack_uncounted(worker, item, sample);

		depth = MIN_OF(stack->count, options->max_stack);
		for (size_t i = 0; i < depth; i++)
			share->key[KEY_STACK + i] = stack->entries[i].frame->id;
	}

	weight_add(&tallies_get(&share->tallies, share->key, KEY_STACK + depth)->weight, weight);
}

struct sink profile_sink(struct profile *profile)
{
	return (struct sink){ profile, sample_take };
}

struct profile *profile_new(const struct profile_options *options, const struct header *header)
{
	struct profile *profile = NEW(struct profile);

	profile->options = *options;
	if (options->origin_parts & ORIGIN_TRACE)
		profile->trace_text = trace_text_new(header, options->warnings);
	return profile;
}

static void share_free(struct worker *worker)
{
	struct share *share = worker->state;

	if (!share)
		return;
	tallies_free(&share->tallies);
	strings_free(&share->origins);
	strings_free(&share->traces);
	buffer_free(&share->trace);
	vector_free(&share->events);
	vector_free(&share->origin_numbers);
	free(share);
	worker->state = NULL;
}

static void origins_merge(struct profile *profile, struct share *share)
{
	vector_extend(&profile->events, share->events.count);
	for (size_t i = 0; i < share->events.count; i++) {
		weight_add(&profile->events.items[i].covered, share->events.items[i].covered);
		weight_add(&profile->events.items[i].passed, share->events.items[i].passed);
	}
	vector_each(bytes, &share->origins.texts) {
		struct origin origin;

		memcpy(&origin, bytes->data, sizeof(origin));
		if (origin.trace)
			origin.trace = strings_intern(&profile->texts, text_of(origin.trace));
		uint32_t number = origin_number(&profile->origin_keys, &origin);

		if (number == profile->origins.count)
			vector_push(&profile->origins, origin);
		vector_push(&share->origin_numbers, number);
	}
}

/* Counts the hits of a worker's frames: only those that have some get names. */
static void hits_count(void *context, unsigned thread, void *job)
{
	const struct worker *worker = *(struct worker **)job;
	const struct share *share = worker->state;
	AUTO_FREE uint64_t *hits = memory_new(worker->frames.all.count, sizeof(*hits));

	(void)context;
	(void)thread;
	vector_each(tally, &share->tallies.all) {
		/* A precise sample's own frame may not start its stack. */
		bool starts_stack =
			tally->length > KEY_STACK && tally->key[KEY_STACK] == tally->key[KEY_OWN];

		for (size_t i = KEY_OWN + starts_stack; i < tally->length; i++)
			hits[tally->key[i]] += tally->weight.samples;
	}
	for (size_t i = 0; i < worker->frames.all.count; i++)
		worker->frames.all.items[i]->hits = hits[i];
}

/* Turns a worker's keys into the profile's, which makes many of them equal. */
static void tallies_name(void *context, unsigned thread, void *job)
{
	const struct worker *worker = *(struct worker **)job;
	struct frame *const *frames = worker->frames.all.items;
	/* The place of each frame that is only one, in far less memory than the frames. */
	AUTO_FREE uint32_t *sole = memory_new(worker->frames.all.count, sizeof(*sole));
	AUTO_VECTOR VECTOR(uint32_t) key = { 0 };
	struct share *share = worker->state;
	struct tallies named = { 0 };

	(void)context;
	(void)thread;
	for (size_t i = 0; i < worker->frames.all.count; i++) {
		const struct naming *naming = frames[i]->memo;

		sole[i] = naming && naming->count == 1 ? naming->own : INDEX_NONE;
	}
	vector_each(tally, &share->tallies.all) {
		uint32_t own = tally->key[KEY_OWN];

		key.count = 0;
		vector_push(&key, share->origin_numbers.items[tally->key[KEY_ORIGIN]]);
		vector_push(&key, sole[own] != INDEX_NONE ?
					  sole[own] :
					  ((struct naming *)frames[own]->memo)->own);
		for (size_t i = KEY_STACK; i < tally->length; i++) {
			if (LIKELY(sole[tally->key[i]] != INDEX_NONE)) {
				vector_push(&key, sole[tally->key[i]]);
				continue;
			}
			const struct naming *naming = frames[tally->key[i]]->memo;

			for (uint32_t j = 0; j < naming->count; j++)
				vector_push(&key, naming->places[j]);
		}
		weight_add(&tallies_get(&named, key.items, key.count)->weight, tally->weight);
	}
	tallies_free(&share->tallies);
	share->tallies = named;
}

void profile_finish(struct profile *profile, const struct replay *replay, unsigned threads)
{
	AUTO_VECTOR VECTOR(struct worker *) workers = { 0 };
	AUTO_VECTOR VECTOR(struct frame *) frames = { 0 };
	struct arena namings = { 0 };
	struct worker *next;

	for (size_t i = 0; (next = replay_worker(replay, i)); i++)
		if (next->state)
			vector_push(&workers, next);
	pool_run_each(threads, hits_count, NULL, workers.items, workers.count, sizeof(void *));
	vector_each(worker, &workers) {
		origins_merge(profile, (*worker)->state);
		vector_each(frame, &(*worker)->frames.all) {
			if ((*frame)->hits)
				vector_push(&frames, *frame);
		}
	}
	frames_name(&(struct namer){ profile->options.detail, threads, &profile->places,
				     &profile->texts, &namings },
		    frames.items, frames.count);
	pool_run_each(threads, tallies_name, NULL, workers.items, workers.count, sizeof(void *));
	vector_each(worker, &workers) {
		tallies_absorb(&profile->tallies, &((struct share *)(*worker)->state)->tallies);
		share_free(*worker);
	}
	arena_free(&namings);
}

void profile_abandon(const struct replay *replay)
{
	struct worker *worker;

	for (size_t i = 0; (worker = replay_worker(replay, i)); i++)
		share_free(worker);
}

void profile_free(struct profile *profile)
{
	if (!profile)
		return;
	tallies_free(&profile->tallies);
	vector_free(&profile->origins);
	places_free(&profile->places);
	vector_free(&profile->events);
	trace_text_free(profile->trace_text);
	strings_free(&profile->texts);
	strings_free(&profile->origin_keys);
	free(profile);
}
