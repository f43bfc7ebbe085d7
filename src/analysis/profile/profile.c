#include "analysis/profile/profile.h"

#include "analysis/profile/profile_shard.h"
#include "replay/trace_text.h"

int sample_key_compare(const struct sample_key *a, const struct sample_key *b)
{
	return COMPARE(a->event, b->event)                              ?:
		       string_compare(a->comm, b->comm)                 ?:
		       COMPARE(a->pid, b->pid)                          ?:
		       COMPARE(a->tid, b->tid)                          ?:
		       COMPARE(a->cpu, b->cpu)                          ?:
		       COMPARE(a->state, b->state)                      ?:
		       string_compare(a->trace, b->trace)               ?:
		       dimensions_compare(a->dimensions, b->dimensions) ?:
		       COMPARE(a->member, b->member)                    ?:
		       COMPARE(a->core, b->core)                        ?:
		       COMPARE(a->magnitude, b->magnitude);
}

struct profile *profile_new(const struct profile_options *options, const struct header *header)
{
	struct profile *profile = NEW(struct profile);

	profile->options = *options;
	profile->timeline = NEW(struct timeline);
	profile->timeline->is_exact = options->exact_times;
	profile->header = header;
	if (options->key_parts & KEY_TRACE)
		profile->trace_text = trace_text_new(header, options->warnings);
	if (options->has_raw_traces)
		trace_text_show_raw(profile->trace_text);
	if (options->dimensions & DIMENSION_BIT(DIMENSION_SOCKET)) {
		/* A pipe may replace the feature while the workers run. */
		struct cursor places = header_cpu_places(header);
		struct text bytes = { places.left ? (const char *)places.at : "", places.left };

		profile->cpu_places =
			cursor_of(strings_intern(&profile->texts, bytes), bytes.length);
	}
	return profile;
}

uint32_t profile_add_key(struct profile *profile, struct sample_key key, const char *comm,
			 uint64_t named_at)
{
	if (key.trace)
		key.trace = strings_intern(&profile->texts, text_of(key.trace));
	if (key.dimensions)
		key.dimensions = dimensions_move(key.dimensions, profile->options.dimensions,
						 &profile->texts, &profile->locations);
	uint32_t number = sample_key_number(&profile->key_numbers, &key);

	if (number == profile->keys.count)
		vector_push(&profile->keys, key);
	struct sample_key *merged = &profile->keys.items[number];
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

	vector_each(key, &profile->keys) {
		struct map_entry *entry = map_insert(&latest, (uint64_t)key->pid << 32 | key->tid);
		const struct sample_key *other = entry->pointer;

		if (!other || name_is_later((struct latest_name){ key->named_at, key->comm },
					    (struct latest_name){ other->named_at, other->comm }))
			entry->pointer = key;
	}
	vector_each(key, &profile->keys) {
		const struct sample_key *named =
			map_get(&latest, (uint64_t)key->pid << 32 | key->tid);

		key->comm = named->comm;
		key->named_at = named->named_at;
	}
}

void profile_link(struct profile *profile, const struct pair *pairs, size_t count)
{
	if (!(profile->options.key_parts & KEY_COMM))
		threads_name(profile);
	struct node *nodes = profile->nodes.items = memory_new(count, sizeof(*nodes));

	profile->nodes.count = profile->nodes.capacity = count;
	vector_each(stack_count, &profile->counts)
		weight_add(&nodes[stack_count->node].weight, stack_count->weight);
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

void profile_free(struct profile *profile)
{
	if (!profile)
		return;
	vector_free(&profile->nodes);
	vector_free(&profile->counts);
	vector_free(&profile->others);
	vector_free(&profile->keys);
	locations_free(&profile->locations);
	timeline_free(profile->timeline);
	free(profile->timeline);
	blocks_free(&profile->blocks);
	vector_free(&profile->events);
	trace_text_free(profile->trace_text);
	strings_free(&profile->texts);
	strings_free(&profile->key_numbers);
	free(profile);
}
