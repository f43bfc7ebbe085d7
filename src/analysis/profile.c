#include "analysis/profile.h"

#include "analysis/share.h"
#include "replay/trace_text.h"

/* How many nodes ahead a merge fetches. */
#define MERGE_LOOKAHEAD 16

int origin_compare(const struct origin *a, const struct origin *b)
{
	return COMPARE(a->event, b->event)                ?:
		       string_compare(a->comm, b->comm)   ?:
		       COMPARE(a->pid, b->pid)            ?:
		       COMPARE(a->tid, b->tid)            ?:
		       COMPARE(a->cpu, b->cpu)            ?:
		       COMPARE(a->state, b->state)        ?:
		       string_compare(a->trace, b->trace) ?:
		       facts_compare(a->facts, b->facts)  ?:
							    COMPARE(a->member, b->member);
}

struct sink profile_sink(struct profile *profile)
{
	return (struct sink){ profile, share_take_sample };
}

struct profile *profile_new(const struct profile_options *options, const struct header *header)
{
	struct profile *profile = NEW(struct profile);

	profile->options = *options;
	profile->timeline = NEW(struct timeline);
	profile->timeline->is_exact = options->exact_times;
	profile->header = header;
	if (options->origin_parts & ORIGIN_TRACE)
		profile->trace_text = trace_text_new(header, options->warnings);
	return profile;
}

static void events_merge(struct profile *profile, const struct share *share)
{
	vector_extend(&profile->events, share->events.count);
	for (size_t i = 0; i < share->events.count; i++) {
		weight_add(&profile->events.items[i].covered, share->events.items[i].covered);
		weight_add(&profile->events.items[i].passed, share->events.items[i].passed);
	}
}

uint32_t profile_add_origin(struct profile *profile, struct origin origin, const char *comm,
			    uint64_t named_at)
{
	if (origin.trace)
		origin.trace = strings_intern(&profile->texts, text_of(origin.trace));
	if (origin.facts)
		origin.facts = facts_move(origin.facts, profile->options.facts, &profile->texts,
					  &profile->places);
	uint32_t number = origin_number(&profile->origin_keys, &origin);

	if (number == profile->origins.count)
		vector_push(&profile->origins, origin);
	struct origin *merged = &profile->origins.items[number];
	struct latest_name name = { merged->named_at, merged->comm };

	latest_name_offer(&name, (struct latest_name){ named_at, comm });
	merged->named_at = name.time;
	merged->comm = name.comm;
	return number;
}

uint32_t profile_add_tally(struct profile *profile, struct pairs *known, struct tally tally)
{
	uint32_t number = pairs_add(known, hash_pair(tally.node, tally.own), tally.node, tally.own);

	if (number == profile->tallies.count)
		vector_push(&profile->tallies, tally);
	else
		weight_add(&profile->tallies.items[number].weight, tally.weight);
	return number;
}

/* The profile's number for one of a worker's origins. */
static uint32_t origin_merge(struct profile *profile, const struct share *share,
			     uint32_t own_number)
{
	struct latest_name name = share->names.items[own_number];
	struct origin origin;

	memcpy(&origin, share->origins.texts.items[own_number].data, sizeof(origin));
	return profile_add_origin(profile, origin, name.comm, name.time);
}

/* Counts the hits of a worker's frames: only those that have some get names. */
static void hits_count(const struct worker *worker, struct share *share)
{
	share_close(share);
	const struct sums *sums = &share->sums;
	const struct pair *nodes = sums->nodes.all.items;
	AUTO_FREE uint64_t *reached = memory_new(sums->nodes.all.count, sizeof(*reached));
	AUTO_FREE uint64_t *hits = memory_new(worker->frames.all.count, sizeof(*hits));

	for (size_t i = 0; i < sums->weights.count; i++) {
		struct pair tally = sums->tallies.all.items[i], leaf = nodes[tally.first];

		reached[tally.first] += sums->weights.items[i].samples;
		/* A precise sample's own frame may not start its stack. */
		if (!leaf.first || leaf.second != tally.second)
			hits[tally.second] += sums->weights.items[i].samples;
	}
	for (size_t i = sums->nodes.all.count - 1; i; i--) {
		reached[nodes[i].first] += reached[i];
		if (nodes[i].first)
			hits[nodes[i].second] += reached[i];
	}
	for (size_t i = 0; i < worker->frames.all.count; i++)
		worker->frames.all.items[i]->hits = hits[i];
}

/* A worker's tree on its way into the profile's. */
struct merge {
	struct sums *into;
	struct pair *nodes; /* the worker's, but with the profile's origins */
	const struct naming **namings; /* by frame: far less memory to jump about in */
	uint64_t *hashes; /* for each node, in the profile */
	uint32_t *numbers;
};

/* Works out a node's hash, and with `adds` also its number. */
static inline void node_merge(const struct merge *merge, size_t index, bool adds)
{
	struct pair node = merge->nodes[index];
	const uint32_t *labels = node.first ? merge->namings[node.second]->places : &node.second;
	uint64_t hash = merge->hashes[node.first];
	uint32_t number = merge->numbers[node.first];

	for (uint32_t i = node.first ? merge->namings[node.second]->count : 1; i--;) {
		hash = path_hash(hash, labels[i]);
		if (adds)
			number = pairs_add_child(&merge->into->nodes, hash, number, labels[i]);
		else
			index_prefetch(&merge->into->nodes.index, probe_of(hash));
	}
	merge->hashes[index] = hash;
	merge->numbers[index] = number;
}

static void share_merge(struct profile *profile, struct sums *merged, const struct worker *worker)
{
	const struct share *share = worker->state;
	const struct sums *sums = &share->sums;
	size_t count = sums->nodes.all.count;
	AUTO_FREE const struct naming **namings =
		memory_new(worker->frames.all.count, sizeof(void *));
	AUTO_FREE uint64_t *hashes = memory_new(count, sizeof(*hashes));
	AUTO_FREE uint32_t *numbers = memory_new(count, sizeof(*numbers));
	AUTO_FREE uint32_t *tallies = memory_new(sums->weights.count, sizeof(*tallies));
	struct merge merge = { merged, sums->nodes.all.items, namings, hashes, numbers };

	for (size_t i = 0; i < worker->frames.all.count; i++)
		namings[i] = worker->frames.all.items[i]->memo;
	vector_each(node, &sums->nodes.all) {
		if (!node->first)
			node->second = origin_merge(profile, share, node->second);
	}
	index_reserve(&merged->nodes.index, sums->weights.count);
	for (size_t i = 1; i < count + MERGE_LOOKAHEAD; i++) {
		if (i < count)
			node_merge(&merge, i, false);
		if (i > MERGE_LOOKAHEAD)
			node_merge(&merge, i - MERGE_LOOKAHEAD, true);
	}
	for (size_t i = 0; i < sums->weights.count; i++) {
		struct pair tally = sums->tallies.all.items[i];

		tallies[i] = sums_add(merged, hashes[tally.first], numbers[tally.first],
				      namings[tally.second]->own, sums->weights.items[i]);
	}
	timeline_merge(profile->timeline, &share->timeline, tallies);
	events_merge(profile, share);
	blocks_merge(&profile->blocks, &share->blocks);
}

/* A thread has one name, that of its last sample, whatever else divides its samples. */
static void threads_name(struct profile *profile)
{
	CLEANUP(map_free) struct map latest = { 0 };

	vector_each(origin, &profile->origins) {
		struct map_entry *entry =
			map_insert(&latest, (uint64_t)origin->pid << 32 | origin->tid);
		const struct origin *other = entry->pointer;

		if (!other || name_is_later((struct latest_name){ origin->named_at, origin->comm },
					    (struct latest_name){ other->named_at, other->comm }))
			entry->pointer = origin;
	}
	vector_each(origin, &profile->origins) {
		const struct origin *named =
			map_get(&latest, (uint64_t)origin->pid << 32 | origin->tid);

		origin->comm = named->comm;
		origin->named_at = named->named_at;
	}
}

void profile_link(struct profile *profile, const struct pair *pairs, size_t count)
{
	if (!(profile->options.origin_parts & ORIGIN_COMM))
		threads_name(profile);
	vector_extend(&profile->nodes, count);
	struct node *nodes = profile->nodes.items;

	vector_each(tally, &profile->tallies)
		weight_add(&nodes[tally->node].weight, tally->weight);
	for (uint32_t i = (uint32_t)count - 1; i; i--) {
		nodes[i].parent = pairs[i].first;
		nodes[i].label = pairs[i].second;
		node_link(nodes, i);
	}
}

static void tree_finish(struct profile *profile, struct sums *sums)
{
	sums_close(sums);
	vector_reserve(&profile->tallies, sums->weights.count);
	for (size_t i = 0; i < sums->weights.count; i++) {
		struct pair tally = sums->tallies.all.items[i];

		vector_push(&profile->tallies,
			    (struct tally){ tally.first, tally.second, sums->weights.items[i] });
	}
	profile_link(profile, sums->nodes.all.items, sums->nodes.all.count);
}

void profile_finish(struct profile *profile, const struct replay *replay, unsigned threads)
{
	AUTO_VECTOR VECTOR(struct frame *) frames = { 0 };
	CLEANUP(arena_free) struct arena namings = { 0 };
	CLEANUP(sums_free) struct sums merged = { 0 };
	struct worker *worker;

	for (size_t i = 0; (worker = replay_worker(replay, i)); i++) {
		if (worker->state)
			hits_count(worker, worker->state);
		vector_each(frame, &worker->frames.all) {
			if ((*frame)->hits)
				vector_push(&frames, *frame);
		}
	}
	frames_name(&(struct namer){ profile->options.detail, threads, &profile->places,
				     &profile->texts, &namings },
		    frames.items, frames.count);
	sums_start(&merged);
	for (size_t i = 0; (worker = replay_worker(replay, i)); i++) {
		if (worker->state)
			share_merge(profile, &merged, worker);
		share_free(worker);
	}
	tree_finish(profile, &merged);
	blocks_finish(&profile->blocks);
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
	vector_free(&profile->nodes);
	vector_free(&profile->tallies);
	vector_free(&profile->origins);
	places_free(&profile->places);
	timeline_free(profile->timeline);
	free(profile->timeline);
	blocks_free(&profile->blocks);
	vector_free(&profile->events);
	trace_text_free(profile->trace_text);
	strings_free(&profile->texts);
	strings_free(&profile->origin_keys);
	free(profile);
}
