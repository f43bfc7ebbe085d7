#include "analysis/profile/profile.h"

#include "analysis/profile/profile_shard.h"
#include "replay/trace_text.h"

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
		       COMPARE(a->member, b->member)      ?:
		       COMPARE(a->core, b->core)          ?:
							    COMPARE(a->magnitude, b->magnitude);
}

struct sink profile_sink(struct profile *profile)
{
	return (struct sink){ .context = profile,
			      .take_sample = share_take_sample,
			      .wants_stack = share_wants_stack };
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
	struct node *nodes = profile->nodes.items = memory_new(count, sizeof(*nodes));

	profile->nodes.count = profile->nodes.capacity = count;
	vector_each(tally, &profile->tallies)
		weight_add(&nodes[tally->node].weight, tally->weight);
	for (uint32_t i = (uint32_t)count - 1; i; i--) {
		nodes[i].parent = pairs[i].first;
		nodes[i].label = pairs[i].second;
		node_link(nodes, i);
	}
}

uint32_t profile_busiest_event(const struct profile *profile)
{
	const struct event_weights *events = profile->events.items;
	uint32_t busiest = 0;

	for (uint32_t i = 1; i < profile->events.count; i++)
		if (events[i].passed.samples > events[busiest].passed.samples)
			busiest = i;
	return busiest;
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
