/*
 * Joins the workers' shards into the profile. Their trees are walked together from the root, which
 * needs no hashing, and leaves the nodes depth first: later walks then read memory in order.
 */
#include "analysis/profile/profile_shard.h"
#include "base/os/pool.h"

#define RUN_END UINT32_MAX

/* A node of a worker's tree. 0 ends a list. */
struct twig {
	uint32_t label; /* in `runs`: the first of its labels that has no node yet */
	union {
		uint32_t is_last; /* of its siblings, which are side by side */
		uint32_t next; /* in its bundle, once it has one */
	};
	union {
		uint32_t first_child;
		uint32_t node; /* the profile's, once its children are in bundles */
	};
};

/* The twigs that will be one node. */
struct bundle {
	struct pair node;
	uint32_t first_twig;
};

struct part {
	struct worker *worker;
	struct profile_shard *shard;
	uint32_t root; /* its first twig */
	/* Where the run of each starts. A frame's comes after its own location. */
	uint32_t *key_runs, *frame_runs;
};

struct merge {
	struct profile *profile;
	VECTOR(struct part) parts;
	VECTOR(uint32_t) runs; /* of the profile's labels, each outermost first and to RUN_END */
	struct twig *twigs;
	VECTOR(struct bundle) pending;
	uint32_t *bundle_of_label; /* in `pending`; it may be stale */
	VECTOR(struct pair) nodes;
};

/* Counts the hits of a worker's frames: only those that have some get names. */
static void hits_count(void *context, unsigned thread, void *argument)
{
	const struct part *part = argument;
	const struct frames *frames = &part->worker->frames;
	struct profile_shard *shard = part->shard;

	(void)context;
	(void)thread;
	shard_close(shard);
	const struct pair *nodes = shard->nodes.all.items;
	AUTO_FREE uint64_t *reached = memory_new(shard->nodes.all.count, sizeof(*reached));
	AUTO_FREE uint64_t *hits = memory_new(frames->all.count, sizeof(*hits));

	vector_each(count, &shard->counts) {
		struct pair leaf = nodes[count->node];

		reached[count->node] += count->weight.samples;
		/* A precise sample's own frame may not start its stack. */
		if (!leaf.first || leaf.second != count->own)
			hits[count->own] += count->weight.samples;
	}
	for (size_t i = shard->nodes.all.count - 1; i; i--) {
		reached[nodes[i].first] += reached[i];
		if (nodes[i].first)
			hits[nodes[i].second] += reached[i];
	}
	for (size_t i = 0; i < frames->all.count; i++)
		frames->all.items[i]->hits = hits[i];
}

/* The profile's number for one of a worker's keys. */
static uint32_t key_merge(struct profile *profile, const struct profile_shard *shard,
			  uint32_t own_number)
{
	struct latest_name name = shard->names.items[own_number];
	struct sample_key key;

	memcpy(&key, shard->keys.texts.items[own_number].data, sizeof(key));
	return profile_add_key(profile, key, name.comm, name.time);
}

/* Adds labels that come innermost first, and returns where their run starts. */
static uint32_t run_add(struct merge *merge, const uint32_t *labels, uint32_t count)
{
	uint32_t start = (uint32_t)merge->runs.count;

	while (count--)
		vector_push(&merge->runs, labels[count]);
	vector_push(&merge->runs, RUN_END);
	return start;
}

static void runs_make(struct merge *merge, struct part *part)
{
	const struct frames *frames = &part->worker->frames;

	part->key_runs = memory_new(part->shard->names.count, sizeof(uint32_t));
	part->frame_runs = memory_new(frames->all.count, sizeof(uint32_t));
	for (uint32_t i = 0; i < part->shard->names.count; i++)
		part->key_runs[i] =
			run_add(merge, &(uint32_t){ key_merge(merge->profile, part->shard, i) }, 1);
	for (size_t i = 0; i < frames->all.count; i++) {
		const struct frame *frame = frames->all.items[i];
		const struct named_frame *named = frame->memo;

		if (frame->hits) {
			vector_push(&merge->runs, named->own);
			part->frame_runs[i] = run_add(merge, named->locations, named->count);
		}
	}
}

static void frames_to_runs(struct merge *merge, unsigned threads)
{
	struct profile *profile = merge->profile;
	AUTO_VECTOR VECTOR(struct frame *) frames = { 0 };
	CLEANUP(arena_free) struct arena named_frames = { 0 };

	vector_each(part, &merge->parts) {
		vector_each(frame, &part->worker->frames.all) {
			if ((*frame)->hits)
				vector_push(&frames, *frame);
		}
	}
	frames_name(&(struct namer){ profile->options.detail, threads, &profile->locations,
				     &profile->texts, &named_frames },
		    frames.items, frames.count);
	vector_each(part, &merge->parts)
		runs_make(merge, part);
}

/* Lays siblings side by side, so that the walk need not chase them through memory. */
static void twigs_make(void *context, unsigned thread, void *argument)
{
	const struct merge *merge = context;
	const struct part *part = argument;
	struct profile_shard *shard = part->shard;
	struct pair *nodes = shard->nodes.all.items;
	uint32_t count = (uint32_t)shard->nodes.all.count, end = part->root + 1;
	/* How many children each node has, and then where the next of them goes. */
	AUTO_FREE uint32_t *next = memory_new(count, sizeof(*next));

	(void)thread;
	for (uint32_t i = 1; i < count; i++)
		next[nodes[i].first]++;
	for (uint32_t i = 0; i < count; i++) {
		struct pair node = nodes[i];
		uint32_t number = i ? next[node.first]++ : part->root, children = next[i];
		const uint32_t *runs = node.first ? part->frame_runs : part->key_runs;

		if (i)
			merge->twigs[number].label = runs[node.second];
		if (children) {
			merge->twigs[number].first_child = end;
			merge->twigs[end + children - 1].is_last = true;
		}
		nodes[i].first = number;
		next[i] = end;
		end += children;
	}
	vector_each(stack_count, &shard->counts)
		stack_count->node = nodes[stack_count->node].first;
	pairs_free(&shard->nodes);
}

/* Puts a twig into the bundle of its next label, below the latest node. */
static inline void twig_deal(struct merge *merge, uint32_t number)
{
	struct twig *twig = &merge->twigs[number];
	uint32_t parent = (uint32_t)merge->nodes.count - 1,
		 label = merge->runs.items[twig->label++];
	uint32_t at = merge->bundle_of_label[label];

	if (at >= merge->pending.count || !pair_is(merge->pending.items[at].node, parent, label)) {
		at = merge->bundle_of_label[label] = (uint32_t)merge->pending.count;
		vector_push(&merge->pending, (struct bundle){ { parent, label } });
	}
	prefetch(&merge->twigs[twig->first_child]);
	twig->next = merge->pending.items[at].first_twig;
	merge->pending.items[at].first_twig = number;
}

/* The latest node is the last of the twig's. */
static inline void twig_close(struct merge *merge, struct twig *twig)
{
	bool is_done = !twig->first_child;

	for (uint32_t child = twig->first_child; !is_done; child++) {
		is_done = merge->twigs[child].is_last;
		twig_deal(merge, child);
	}
	twig->node = (uint32_t)merge->nodes.count - 1;
}

static void twigs_join(struct merge *merge)
{
	const struct profile *profile = merge->profile;

	merge->bundle_of_label = memory_new(
		MAX_OF(profile->keys.count, profile->locations.all.count), sizeof(uint32_t));
	vector_push(&merge->nodes, (struct pair){ INDEX_NONE });
	vector_each(part, &merge->parts)
		twig_close(merge, &merge->twigs[part->root]);
	while (merge->pending.count) {
		struct bundle bundle = merge->pending.items[--merge->pending.count];

		vector_push(&merge->nodes, bundle.node);
		for (uint32_t number = bundle.first_twig, next; number; number = next) {
			struct twig *twig = &merge->twigs[number];

			next = twig->next;
			if (merge->runs.items[twig->label] == RUN_END)
				twig_close(merge, twig);
			else
				twig_deal(merge, number);
		}
	}
	free(merge->bundle_of_label);
	vector_free(&merge->pending);
}

static void events_merge(struct profile *profile, const struct profile_shard *shard)
{
	vector_extend(&profile->events, shard->events.count);
	for (size_t i = 0; i < shard->events.count; i++) {
		weight_add(&profile->events.items[i].covered, shard->events.items[i].covered);
		weight_add(&profile->events.items[i].passed, shard->events.items[i].passed);
		profile->events.items[i].other_covered += shard->events.items[i].other_covered;
		profile->events.items[i].other_passed += shard->events.items[i].other_passed;
	}
}

static void part_finish(const struct merge *merge, struct part *part, struct count_index *known)
{
	struct profile *profile = merge->profile;
	const struct profile_shard *shard = part->shard;
	AUTO_FREE uint32_t *numbers = memory_new(shard->counts.count, sizeof(*numbers));

	for (size_t i = 0; i < shard->counts.count; i++) {
		struct stack_count count = shard->counts.items[i];

		count.node = merge->twigs[count.node].node;
		count.own = merge->runs.items[part->frame_runs[count.own] - 1];
		numbers[i] = stack_counts_add(&profile->counts, known, count);
	}
	for (size_t i = 0; i < shard->others.count; i++)
		profile_add_other(profile, numbers[i], &shard->others.items[i]);
	timeline_merge(profile->timeline, &shard->timeline, numbers);
	events_merge(profile, shard);
	blocks_merge(&profile->blocks, &shard->blocks);
	shard_free(part->shard);
	part->worker->state = NULL;
	free(part->key_runs);
	free(part->frame_runs);
}

static void parts_run(struct merge *merge, unsigned threads, pool_function *run)
{
	pool_run_each(threads, run, merge, merge->parts.items, merge->parts.count,
		      sizeof(struct part));
}

void profile_finish(struct profile *profile, const struct replay *replay, unsigned threads)
{
	struct merge merge = { profile };
	struct count_index known = { 0 };
	uint32_t twigs = 0;

	replay_each_worker(worker, replay)
		if (worker->state)
			vector_push(&merge.parts, (struct part){ worker, worker->state });
	parts_run(&merge, threads, hits_count);
	frames_to_runs(&merge, threads);
	vector_each(part, &merge.parts) {
		part->root = twigs;
		twigs += (uint32_t)part->shard->nodes.all.count;
	}
	merge.twigs = memory_new(twigs, sizeof(*merge.twigs));
	parts_run(&merge, threads, twigs_make);
	twigs_join(&merge);
	vector_each(part, &merge.parts)
		part_finish(&merge, part, &known);
	count_index_free(&known);
	free(merge.twigs);
	vector_free(&merge.runs);
	vector_free(&merge.parts);
	profile_link(profile, merge.nodes.items, merge.nodes.count);
	vector_free(&merge.nodes);
	blocks_finish(&profile->blocks);
}
