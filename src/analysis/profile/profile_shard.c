#include "analysis/profile/profile_shard.h"

#include "analysis/diff/significance.h"
#include "replay/addresses.h"
#include "replay/trace_text.h"
#include "replay/unwind/history.h"

/* Finds the rest of the path's nodes, and counts the sample that waits there, if one does. */
static inline void path_settle(struct share *share)
{
	struct step *path = share->path, *leaf = &path[share->depth];
	struct visit *visit = &share->visit;

	if (!visit->waits)
		return;
	for (struct step *step = &path[share->known_depth + 1]; step <= leaf; step++)
		step->node = pairs_add_child(&share->nodes, step->hash, step[-1].node, step->label);
	uint32_t tally = tallies_add(&share->tallies, &share->tally_index,
				     (struct tally){ leaf->node, visit->own, visit->weight });

	if (visit->is_timed)
		timeline_add(&share->timeline, tally, visit->time, visit->weight);
	visit->waits = false;
}

static inline void origin_enter(struct share *share, const struct origin *origin)
{
	if (share->origins.texts.count && !memcmp(origin, &share->origin, sizeof(*origin)))
		return;
	path_settle(share);
	share->origin = *origin;
	struct step *top = share->path;

	top->label = origin_number(&share->origins, origin);
	top->hash = path_hash(0, top->label);
	top->node = pairs_add_child(&share->nodes, top->hash, 0, top->label);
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
		.magnitude = parts & ORIGIN_MAGNITUDE ? sample_magnitude(item->counted, sample) : 0,
		.member = slot.counted - slot.table,
		.core = parts & ORIGIN_CORE ? item->counted->index : 0,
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
	latest_name_offer(&share->names.items[share->path[0].label],
			  (struct latest_name){ sample->time, item->task.comm });
}

/* Turns the path towards the leaf of a stack of `depth` entries, and starts to fetch its nodes. */
static inline void path_aim(struct share *share, const struct stack_entry *entries, size_t depth,
			    struct visit visit)
{
	struct step *path = share->path;
	size_t shared = 0, limit = MIN_OF(depth, share->depth);

	path_settle(share);
	while (shared < limit && path[shared + 1].frame == entries[depth - 1 - shared].frame)
		shared++;
	for (size_t i = shared; i < depth; i++) {
		const struct frame *frame = entries[depth - 1 - i].frame;

		path[i + 1] = (struct step){ frame, path_hash(path[i].hash, frame->id), frame->id };
		index_prefetch(&share->nodes.index, probe_of(path[i + 1].hash));
	}
	share->depth = depth;
	share->known_depth = shared;
	share->visit = visit;
}

/* A branch that has not been seen before gets its origin and its tally. */
static void branch_count_one(const struct profile *profile, const struct origin *origin,
			     struct fact_source source, struct known_branch key, struct probe probe)
{
	struct share *share = source.worker->state;

	for (uint32_t entry; index_next(&share->branch_index, &probe, &entry);) {
		if (!memcmp(&share->branches.items[entry], &key,
			    offsetof(struct known_branch, tally))) {
			share->branches.items[entry].count++;
			return;
		}
	}
	struct origin own = *origin;

	source.from = source.worker->frames.all.items[key.from];
	source.to = source.worker->frames.all.items[key.to];
	source.flags = key.flags;
	own.facts = facts_take(profile->options.facts, &source, &share->facts);
	origin_enter(share, &own);
	key.tally = tallies_add(&share->tallies, &share->tally_index,
				(struct tally){ share->path[0].node, key.to });
	index_add(&share->branch_index, &probe, share->branches.count);
	vector_push(&share->branches, key);
}

/*
 * Returns the weight of the branches that count. Unless they pass, that is all it does. The table
 * outgrows the cache, so each step of the lookups is fetched for all of a sample's branches at
 * once.
 */
static struct weight branches_take(const struct profile *profile, struct fact_source source,
				   bool passes)
{
	struct share *share = source.worker->state;
	uint64_t mask = facts_flag_mask(profile->options.facts);
	struct origin origin = share->origin;
	size_t count = 0;
	uint32_t entry;

	vector_extend(&share->lookups, branch_count(source.sample));
	struct branch_lookup *lookups = share->lookups.items;

	for (size_t i = 0; i < branch_count(source.sample); i++) {
		struct branch branch = branch_at(source.sample, i);
		struct frame *from = worker_branch_end(source.worker, source.item, branch.from);
		struct frame *to = worker_branch_end(source.worker, source.item, branch.to);
		struct known_branch key = { share->path[0].label, from->id, to->id,
					    (uint32_t)(branch.flags & mask), .count = 1 };

		if (profile->options.hides_unnamed && !(frame_symbol(from) && frame_symbol(to)))
			continue;
		lookups[count] = (struct branch_lookup){
			key, probe_of(hash_pair((uint64_t)key.from << 32 | key.to,
						(uint64_t)key.flags << 32 | key.sample_origin))
		};
		index_prefetch(&share->branch_index, lookups[count++].probe);
	}
	for (size_t i = 0; i < count; i++) {
		struct probe probe = lookups[i].probe;

		if (index_next(&share->branch_index, &probe, &entry))
			prefetch(&share->branches.items[entry]);
	}
	for (size_t i = 0; passes && i < count; i++)
		branch_count_one(profile, &origin, source, lookups[i].key, lookups[i].probe);
	return (struct weight){ count, count };
}

static void stack_take(const struct profile_options *options, struct worker *worker,
		       const struct item *item, const struct sample *sample, struct weight weight)
{
	struct share *share = worker->state;
	struct stack *stack = &worker->stack;
	size_t depth = 0;

	if (options->stacks && options->history)
		depth = worker_history(worker, item, sample)->count;
	else if (options->stacks)
		depth = worker_stack_uncounted(worker, item, sample)->count;
	if (UNLIKELY(options->hides_unnamed) && !options->history) {
		size_t all = depth;

		for (size_t i = depth = 0; i < all; i++)
			if (frame_symbol(stack->entries[i].frame))
				stack->entries[depth++] = stack->entries[i];
	}
	const struct stack_entry *first = stack->entries;
	bool is_own = depth && first->is_exact && first->address == sample->ip && sample->ip &&
		      first->frame->mode == record_mode(&item->record);

	path_aim(share, stack->entries, MIN_OF(depth, options->max_stack),
		 (struct visit){ weight, sample->time,
				 (is_own ? first->frame : worker_leaf(worker, item, sample))->id,
				 options->timeline, .waits = true });
}

static inline bool sample_is_covered(const struct profile_options *options, struct worker *worker,
				     const struct item *item, const struct sample *sample)
{
	return filter_covers(options->filter, sample) &&
	       (!options->hides_unnamed || frame_symbol(worker_leaf(worker, item, sample)));
}

bool share_wants_stack(void *context, struct worker *worker, const struct item *item,
		       const struct sample *sample)
{
	const struct profile_options *options = &((const struct profile *)context)->options;

	return options->stacks && options->weighing != WEIGH_BRANCHES &&
	       sample_is_covered(options, worker, item, sample) &&
	       filter_passes(options->filter, worker, item, sample);
}

void share_take_sample(void *context, struct worker *worker, const struct item *item,
		       const struct sample *sample)
{
	const struct profile *profile = context;
	const struct profile_options *options = &profile->options;
	struct weight weight = { 1, sample->period };
	struct event_slot slot = groups_slot(options->groups, item->counted->index);

	if (!sample_is_covered(options, worker, item, sample))
		return;
	struct share *share = worker->state;

	if (UNLIKELY(!share)) {
		worker->state = share = NEW(struct share);
		pairs_add(&share->nodes, 0, INDEX_NONE, 0);
		share->timeline.is_exact = options->exact_times;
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
		blocks_add_sample(&share->blocks, profile->header,
				  options->merges_blocks ? slot.counted : item->counted->index,
				  worker, item, sample);
	vector_extend(&share->events, (size_t)slot.counted + 1);
	weight_add(&share->events.items[slot.counted].covered, weight);
	if (passes)
		weight_add(&share->events.items[slot.counted].passed, weight);
}

void share_close(struct share *share)
{
	path_settle(share);
	vector_each(known, &share->branches)
		weight_add(&share->tallies.items[known->tally].weight,
			   (struct weight){ known->count, known->count });
	vector_free(&share->branches);
	index_free(&share->branch_index);
	vector_free(&share->lookups);
	index_free(&share->nodes.index);
	tally_index_free(&share->tally_index);
}

void share_free(struct worker *worker)
{
	struct share *share = worker->state;

	if (!share)
		return;
	share_close(share);
	pairs_free(&share->nodes);
	vector_free(&share->tallies);
	timeline_free(&share->timeline);
	strings_free(&share->origins);
	vector_free(&share->names);
	strings_free(&share->traces);
	strings_free(&share->facts);
	buffer_free(&share->trace);
	vector_free(&share->events);
	blocks_free(&share->blocks);
	free(share);
	worker->state = NULL;
}
