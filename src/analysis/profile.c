#include "analysis/profile.h"

#include "analysis/pairs.h"
#include "analysis/timeline.h"
#include "replay/addresses.h"
#include "replay/history.h"
#include "replay/trace_text.h"

/* How many nodes ahead a merge fetches. */
#define MERGE_LOOKAHEAD 16

/* A tree of stacks and its tallies, while they grow. */
struct sums {
	struct pairs nodes; /* (parent, label) */
	struct pairs tallies; /* (node, own) */
	VECTOR(struct weight) weights; /* of each tally */
	VECTOR(uint32_t)
	first_tallies; /* of each node, plus 1; the index has only the later ones */
};

struct latest_name {
	uint64_t time;
	const char *comm;
};

/* Takes a branch that has been seen before straight to its tally. */
struct known_branch {
	uint32_t sample_origin, from, to, flags; /* the key */
	uint32_t origin, tally;
};

/* A worker's part of the profile. Its labels are its own origins, and frames instead of places. */
struct share {
	struct sums sums;
	struct timeline timeline;
	struct strings origins; /* the bytes of each */
	VECTOR(struct latest_name) names; /* of each origin */
	struct strings traces, facts;
	struct buffer trace;
	VECTOR(struct event_weights) events;
	VECTOR(struct known_branch) branches;
	struct index branch_index;
	struct blocks blocks;

	/* The last sample's path from its origin on. The next one seldom differs by much. */
	struct origin origin;
	size_t depth;
	struct step {
		const struct frame *frame;
		uint64_t hash;
		uint32_t label, node;
	} path[1 + STACK_DEPTH_LIMIT + 1];
};

static void sums_start(struct sums *sums)
{
	pairs_add(&sums->nodes, 0, INDEX_NONE, 0);
}

/* Returns the tally. */
static inline uint32_t sums_add(struct sums *sums, uint64_t hash, uint32_t node, uint32_t own,
				struct weight weight)
{
	if (node >= sums->first_tallies.count)
		vector_extend(&sums->first_tallies, (size_t)node + 1024);
	uint32_t *first = &sums->first_tallies.items[node];

	if (!*first) {
		vector_push(&sums->tallies.all, (struct pair){ node, own });
		*first = (uint32_t)sums->tallies.all.count;
	}
	uint32_t tally = sums->tallies.all.items[*first - 1].second == own ?
				 *first - 1 :
				 pairs_add(&sums->tallies, hash + own, node, own);

	if (tally == sums->weights.count)
		vector_push(&sums->weights, weight);
	else
		weight_add(&sums->weights.items[tally], weight);
	return tally;
}

/* Frees what only adding needs. */
static void sums_close(struct sums *sums)
{
	index_free(&sums->nodes.index);
	index_free(&sums->tallies.index);
	vector_free(&sums->first_tallies);
}

static void sums_free(struct sums *sums)
{
	sums_close(sums);
	pairs_free(&sums->nodes);
	pairs_free(&sums->tallies);
	vector_free(&sums->weights);
}

static int string_compare(const char *a, const char *b)
{
	return a == b ? 0 : strcmp(a ? a : "", b ? b : "");
}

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

static uint32_t origin_number(struct strings *origins, const struct origin *origin)
{
	return strings_add(origins, (struct text){ (const char *)origin, sizeof(*origin) });
}

/* Samples of one time could come in any order, so then the names decide. */
static inline void latest_name_offer(struct latest_name *latest, struct latest_name other)
{
	if (other.time > latest->time ||
	    (other.time == latest->time && string_compare(other.comm, latest->comm) > 0))
		*latest = other;
}

static inline void origin_enter(struct share *share, const struct origin *origin)
{
	if (share->origins.texts.count && !memcmp(origin, &share->origin, sizeof(*origin)))
		return;
	share->origin = *origin;
	struct step *top = share->path;

	top->label = origin_number(&share->origins, origin);
	top->hash = path_hash(0, top->label);
	top->node = pairs_add_child(&share->sums.nodes, top->hash, 0, top->label);
	share->depth = 0;
	vector_extend(&share->names, (size_t)top->label + 1);
}

static void origin_note(const struct profile *profile, struct event_slot slot,
			struct worker *worker, const struct item *item, const struct sample *sample)
{
	unsigned parts = profile->options.origin_parts;
	struct share *share = worker->state;
	struct origin origin = {
		slot.table,
		parts & ORIGIN_PID ? sample->pid : 0,
		parts & ORIGIN_TID ? sample->tid : 0,
		parts & ORIGIN_CPU ? sample->cpu : 0,
		parts & ORIGIN_COMM ? item->task.comm : NULL,
		.state = parts & ORIGIN_STATE ? sample_state(sample) : 0,
		.member = slot.counted - slot.table,
	};

	if (parts & ORIGIN_TRACE) {
		share->trace.length = 0;
		trace_text_add(profile->trace_text, worker, item, sample, &share->trace);
		origin.trace = strings_intern(&share->traces, buffer_text(&share->trace));
	}
	if (profile->options.facts && profile->options.weighing != WEIGH_BRANCHES)
		origin.facts =
			facts_take(profile->options.facts,
				   &(struct fact_source){ worker, item, sample }, &share->facts);
	origin_enter(share, &origin);
}

/* Makes the path lead to the leaf of a stack of `depth` entries, and counts the sample there. */
static inline uint32_t path_follow(struct share *share, const struct stack_entry *entries,
				   size_t depth, uint32_t own, struct weight weight)
{
	struct sums *sums = &share->sums;
	struct step *path = share->path;
	size_t shared = 0, limit = MIN_OF(depth, share->depth);

	while (shared < limit && path[shared + 1].frame == entries[depth - 1 - shared].frame)
		shared++;
	for (size_t i = shared; i < depth; i++) {
		const struct frame *frame = entries[depth - 1 - i].frame;

		path[i + 1] = (struct step){ frame, path_hash(path[i].hash, frame->id), frame->id };
		index_prefetch(&sums->nodes.index, probe_of(path[i + 1].hash));
	}

	for (size_t i = shared; i < depth; i++)
		path[i + 1].node = pairs_add_child(&sums->nodes, path[i + 1].hash, path[i].node,
						   path[i + 1].label);
	share->depth = depth;
	return sums_add(sums, path[depth].hash, path[depth].node, own, weight);
}

static struct known_branch *branch_find(const struct profile *profile, const struct origin *origin,
					uint32_t origin_label, const struct fact_source *source)
{
	struct share *share = source->worker->state;
	struct known_branch key = { origin_label, source->from->id, source->to->id,
				    (uint32_t)source->flags };
	struct probe probe = probe_of(hash_pair((uint64_t)key.from << 32 | key.to,
						(uint64_t)key.flags << 32 | origin_label));

	for (uint32_t entry; index_next(&share->branch_index, &probe, &entry);)
		if (!memcmp(&share->branches.items[entry], &key,
			    offsetof(struct known_branch, origin)))
			return &share->branches.items[entry];
	struct origin own = *origin;

	own.facts = facts_take(profile->options.facts, source, &share->facts);
	origin_enter(share, &own);
	key.origin = share->path[0].label;
	key.tally = path_follow(share, NULL, 0, key.to, (struct weight){ 0 });
	index_add(&share->branch_index, &probe, share->branches.count);
	vector_push(&share->branches, key);
	return vector_last(&share->branches);
}

/* Returns the weight of the branches that count. Unless they pass, that is all it does. */
static struct weight branches_take(const struct profile *profile, struct fact_source source,
				   bool passes)
{
	struct share *share = source.worker->state;
	struct latest_name name = { source.sample->time, source.item->task.comm };
	uint64_t mask = facts_flag_mask(profile->options.facts), count = 0;
	struct origin origin = share->origin;
	uint32_t label = share->path[0].label;

	for (size_t i = 0; i < branch_count(source.sample); i++) {
		struct branch branch = branch_at(source.sample, i);

		source.from = worker_branch_end(source.worker, source.item, branch.from);
		source.to = worker_branch_end(source.worker, source.item, branch.to);
		source.flags = branch.flags & mask;
		if (profile->options.hides_unnamed &&
		    !(frame_symbol(source.from) && frame_symbol(source.to)))
			continue;
		count++;
		if (!passes)
			continue;
		const struct known_branch *known = branch_find(profile, &origin, label, &source);

		weight_add(&share->sums.weights.items[known->tally], (struct weight){ 1, 1 });
		if (!origin.comm)
			latest_name_offer(&share->names.items[known->origin], name);
	}
	return (struct weight){ count, count };
}

static void stack_take(const struct profile_options *options, struct worker *worker,
		       const struct item *item, const struct sample *sample, struct weight weight)
{
	struct share *share = worker->state;
	struct stack *stack = &worker->stack;
	size_t depth = 0;

	latest_name_offer(&share->names.items[share->path[0].label],
			  (struct latest_name){ sample->time, item->task.comm });
	if (options->stacks)
		depth = (options->history ? worker_history : worker_stack_uncounted)(worker, item,
										     sample)
				->count;
	if (UNLIKELY(options->hides_unnamed) && !options->history) {
		size_t all = depth;

		for (size_t i = depth = 0; i < all; i++)
			if (frame_symbol(stack->entries[i].frame))
				stack->entries[depth++] = stack->entries[i];
	}
	uint32_t tally = path_follow(share, stack->entries, MIN_OF(depth, options->max_stack),
				     worker_leaf(worker, item, sample)->id, weight);

	if (options->timeline)
		timeline_add(&share->timeline, tally, sample->time, weight);
}

static void sample_take(void *context, struct worker *worker, const struct item *item,
			const struct sample *sample)
{
	const struct profile *profile = context;
	const struct profile_options *options = &profile->options;
	struct weight weight = { 1, sample->period };
	struct event_slot slot = groups_slot(options->groups, item->counted->index);

	if (!filter_covers(options->filter, sample) ||
	    (options->hides_unnamed && !frame_symbol(worker_leaf(worker, item, sample))))
		return;
	struct share *share = worker->state;

	if (UNLIKELY(!share)) {
		worker->state = share = NEW(struct share);
		sums_start(&share->sums);
	}

	bool passes = filter_passes(options->filter, worker, item, sample);

	if (passes)
		origin_note(profile, slot, worker, item, sample);
	if (options->weighing == WEIGH_LATENCIES)
		weight.period = MAX_OF(sample->weight, 1);
	if (options->weighing == WEIGH_BRANCHES)
		weight = branches_take(profile, (struct fact_source){ worker, item, sample },
				       passes);
	else if (passes)
		stack_take(options, worker, item, sample, weight);
	if (options->blocks && passes)
		blocks_add_sample(&share->blocks, profile->header, slot.counted, worker, item,
				  sample);
	vector_extend(&share->events, (size_t)slot.counted + 1);
	weight_add(&share->events.items[slot.counted].covered, weight);
	if (passes)
		weight_add(&share->events.items[slot.counted].passed, weight);
}

struct sink profile_sink(struct profile *profile)
{
	return (struct sink){ profile, sample_take };
}

struct profile *profile_new(const struct profile_options *options, const struct header *header)
{
	struct profile *profile = NEW(struct profile);

	profile->options = *options;
	profile->timeline = NEW(struct timeline);
	profile->header = header;
	if (options->origin_parts & ORIGIN_TRACE)
		profile->trace_text = trace_text_new(header, options->warnings);
	return profile;
}

static void share_free(struct worker *worker)
{
	struct share *share = worker->state;

	if (!share)
		return;
	sums_free(&share->sums);
	timeline_free(&share->timeline);
	strings_free(&share->origins);
	vector_free(&share->names);
	strings_free(&share->traces);
	strings_free(&share->facts);
	buffer_free(&share->trace);
	vector_free(&share->events);
	vector_free(&share->branches);
	index_free(&share->branch_index);
	blocks_free(&share->blocks);
	free(share);
	worker->state = NULL;
}

static void events_merge(struct profile *profile, const struct share *share)
{
	vector_extend(&profile->events, share->events.count);
	for (size_t i = 0; i < share->events.count; i++) {
		weight_add(&profile->events.items[i].covered, share->events.items[i].covered);
		weight_add(&profile->events.items[i].passed, share->events.items[i].passed);
	}
}

/* The profile's number for one of a worker's origins. */
static uint32_t origin_merge(struct profile *profile, const struct share *share,
			     uint32_t own_number)
{
	struct origin origin;

	memcpy(&origin, share->origins.texts.items[own_number].data, sizeof(origin));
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

	latest_name_offer(&name, share->names.items[own_number]);
	merged->named_at = name.time;
	merged->comm = name.comm;
	return number;
}

/* Counts the hits of a worker's frames: only those that have some get names. */
static void hits_count(const struct worker *worker, struct sums *sums)
{
	const struct pair *nodes = sums->nodes.all.items;
	AUTO_FREE uint64_t *reached = memory_new(sums->nodes.all.count, sizeof(*reached));
	AUTO_FREE uint64_t *hits = memory_new(worker->frames.all.count, sizeof(*hits));

	sums_close(sums);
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

/* Gives the tree its links and weights. */
static void tree_finish(struct profile *profile, struct sums *sums)
{
	sums_close(sums);
	vector_extend(&profile->nodes, sums->nodes.all.count);
	vector_reserve(&profile->tallies, sums->weights.count);
	struct node *nodes = profile->nodes.items;

	for (size_t i = 0; i < sums->weights.count; i++) {
		struct pair tally = sums->tallies.all.items[i];

		vector_push(&profile->tallies,
			    (struct tally){ tally.first, tally.second, sums->weights.items[i] });
		weight_add(&nodes[tally.first].weight, sums->weights.items[i]);
	}
	for (uint32_t i = (uint32_t)profile->nodes.count - 1; i; i--) {
		nodes[i].parent = sums->nodes.all.items[i].first;
		nodes[i].label = sums->nodes.all.items[i].second;
		node_link(nodes, i);
	}
}

void profile_finish(struct profile *profile, const struct replay *replay, unsigned threads)
{
	AUTO_VECTOR VECTOR(struct frame *) frames = { 0 };
	CLEANUP(arena_free) struct arena namings = { 0 };
	CLEANUP(sums_free) struct sums merged = { 0 };
	struct worker *worker;

	for (size_t i = 0; (worker = replay_worker(replay, i)); i++) {
		if (worker->state)
			hits_count(worker, &((struct share *)worker->state)->sums);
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
