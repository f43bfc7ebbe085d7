#include "fleet/answer.h"

#include "analysis/diff/significance.h"
#include "analysis/profile/timeline.h"
#include "binary/elf/demangle.h"
#include "binary/runtime/functions.h"
#include "fleet/rows.h"
#include "runtime/runtime.h"

/* Events are matched by comparing each with all the others. */
#define FLEET_EVENT_LIMIT 4096

void answer_free(struct answer *answer)
{
	header_free(&answer->header);
	strings_free(&answer->event_names);
	vector_free(&answer->events);
	quality_free(&answer->quality);
	vector_free(&answer->sums);
	map_free(&answer->stack_ids);
	map_free(&answer->location_ids);
	vector_free(&answer->stacks);
	vector_free(&answer->calls);
	vector_free(&answer->locations);
	strings_free(&answer->texts);
}

/* NULL for an empty string. */
static const char *name_read(struct answer *answer, struct cursor *in)
{
	struct text text = row_text(in);

	return text.length ? strings_intern(&answer->texts, text) : NULL;
}

/* See bundle_add_events(). */
static struct event event_read(struct answer *answer, struct cursor *in, struct text *leader)
{
	struct event event = { .name = name_read(answer, in) ?: "" };

	event.group_name = name_read(answer, in);
	*leader = row_text(in);
	event.attr.type = (uint32_t)cursor_uleb(in);
	event.attr.config = cursor_uleb(in);
	event.attr.config1 = cursor_uleb(in);
	event.attr.exclude_user = !!cursor_uleb(in);
	event.attr.exclude_kernel = !!cursor_uleb(in);
	event.attr.sample_type = cursor_uleb(in) ? PERF_SAMPLE_CALLCHAIN : 0;
	return event;
}

/* As between files, "cycles:P" counts as "cycles:u", unless one recording has both. */
static uint32_t event_find_alike(const struct answer *answer, const struct event *event,
				 const struct map *taken)
{
	vector_each(known, &answer->header.events) {
		if (!map_find(taken, (*known)->index) &&
		    text_equal(event_bare_name(*known), event_bare_name(event)))
			return (*known)->index;
	}
	return INDEX_NONE;
}

static uint32_t event_of_name(const struct answer *answer, struct text name)
{
	uint32_t number = strings_find(&answer->event_names, name);

	return number == INDEX_NONE ? INDEX_NONE : answer->events.items[number];
}

static uint32_t event_add(struct answer *answer, const struct event *event, struct text leader)
{
	struct event *added;

	error_free(header_add_event(&answer->header, &event->attr, &added));
	header_name_event(&answer->header, added, text_of(event->name));
	added->group_name = event->group_name;
	uint32_t first = event_of_name(answer, leader);

	/* A group's members follow their leader. */
	if (first != INDEX_NONE &&
	    answer->header.events.items[added->index - 1]->leader->index == first)
		header_group_event(&answer->header, added, first);
	return added->index;
}

static bool events_take(struct answer *answer, struct cursor list, struct warnings *warnings)
{
	CLEANUP(map_free) struct map taken = { 0 };
	struct text leader;

	for (struct cursor in = list; in.left;)
		map_insert(&taken,
			   event_of_name(answer, text_of(event_read(answer, &in, &leader).name)));
	while (list.left && answer->events.count < FLEET_EVENT_LIMIT) {
		struct event event = event_read(answer, &list, &leader);
		uint32_t index = event_of_name(answer, text_of(event.name));

		if (index == INDEX_NONE) {
			index = event_find_alike(answer, &event, &taken);
			index = index == INDEX_NONE ? event_add(answer, &event, leader) : index;
			strings_add(&answer->event_names, text_of(event.name));
			vector_push(&answer->events, index);
			map_insert(&taken, index);
		}
		struct event *known = answer->header.events.items[index];

		known->attr.sample_type |= event.attr.sample_type;
		if (attr_is_dummy(&event.attr))
			continue;
		if (known->attr.exclude_kernel != event.attr.exclude_kernel ||
		    known->attr.exclude_user != event.attr.exclude_user)
			warnings_add(
				warnings,
				"some recordings have %s and some %s, which cover different code",
				known->name, event.name);
	}
	return rows_are_done(&list);
}

static void quality_take(struct answer *answer, struct cursor *in)
{
	struct quality part = { .samples = cursor_u64(in) };

	part.lost = cursor_u64(in);
	part.throttles = cursor_u64(in);
	part.stacks = cursor_u64(in);
	part.truncated = cursor_u64(in);
	part.truncation_cause = (char *)name_read(answer, in);
	for (uint64_t i = 0, count = cursor_uleb(in); i < count && !in->overrun; i++) {
		const char *cause = name_read(answer, in);

		if (i < COUNT_OF(part.unnamed_causes))
			part.unnamed_causes[i] = (char *)cause;
	}
	part.cpu_time = cursor_u64(in);
	uint64_t missing_time = cursor_u64(in);

	part.missing_time = MIN_OF(missing_time, part.cpu_time);
	part.missing_cause = (char *)name_read(answer, in);
	answer->damaged += cursor_u64(in);
	quality_add(&answer->quality, &part);
}

bool answer_take_recordings(struct answer *answer, struct text reply, struct warnings *warnings)
{
	struct cursor in = cursor_of(reply.data, reply.length);

	quality_free(&answer->quality);
	answer->quality = (struct quality){ 0 };
	answer->damaged = 0;
	answer->first_start = UINT32_MAX;
	answer->last_start = answer->last_finish = 0;
	row_begin(&in);
	for (uint64_t kinds = cursor_uleb(&in); kinds && !in.overrun; kinds--) {
		uint32_t first = cursor_u32(&in), last = cursor_u32(&in), finish = cursor_u32(&in);

		answer->first_start = MIN_OF(answer->first_start, first);
		answer->last_start = MAX_OF(answer->last_start, last);
		answer->last_finish = MAX_OF(answer->last_finish, finish);
		if (!events_take(answer, cursor_part(&in, cursor_uleb(&in)), warnings))
			return false;
		quality_take(answer, &in);
	}
	return rows_are_done(&in);
}

static uint32_t id_number(struct map *ids, uint64_t id)
{
	const struct map_entry *entry = map_insert(ids, id);

	return (uint32_t)(entry - ids->entries.items);
}

/* The entry of an id that is wanted and has not come before, or INDEX_NONE. */
static uint32_t id_arrive(struct map *ids, uint64_t id, size_t *missing)
{
	struct map_entry *entry = map_find(ids, id);

	if (!entry || entry->number++)
		return INDEX_NONE;
	--*missing;
	return (uint32_t)(entry - ids->entries.items);
}

bool answer_take_sums(struct answer *answer, struct text reply)
{
	struct cursor in = cursor_of(reply.data, reply.length);

	answer->samples = answer->sums.count = 0;
	map_free(&answer->stack_ids);
	while (row_begin(&in)) {
		uint64_t mixed = cursor_u64(&in);
		uint32_t slice = cursor_u32(&in);
		uint64_t stack = mixed ^ slice;
		struct weight weight = { cursor_u64(&in) };

		weight.period = cursor_u64(&in);
		if (!weight.samples ||
		    __builtin_add_overflow(answer->samples, weight.samples, &answer->samples))
			return false;
		if (stack)
			vector_push(&answer->sums,
				    (struct answer_sum){ id_number(&answer->stack_ids, stack),
							 slice, weight });
	}
	return !in.overrun;
}

bool answer_take_stacks(struct answer *answer, struct text reply, size_t *missing)
{
	struct cursor in = cursor_of(reply.data, reply.length);

	*missing = answer->stack_ids.entries.count;
	vector_extend(&answer->stacks, *missing);
	while (row_begin(&in)) {
		uint32_t number = id_arrive(&answer->stack_ids, cursor_u64(&in), missing);
		struct answer_stack stack = { .event = event_of_name(answer, row_text(&in)),
					      .start = answer->calls.count };

		stack.comm = name_read(answer, &in) ?: "";
		stack.state = cursor_u8(&in);
		uint64_t own = cursor_u64(&in), depth = cursor_uleb(&in);
		const uint8_t *ids = cursor_array(&in, depth, sizeof(uint64_t));

		if (in.overrun || stack.event == INDEX_NONE || stack.state >= STATE_COUNT)
			return false;
		if (number == INDEX_NONE)
			continue;
		stack.own = id_number(&answer->location_ids, own);
		for (; stack.depth < depth; stack.depth++, ids += sizeof(uint64_t))
			vector_push(&answer->calls,
				    id_number(&answer->location_ids, load_u64(ids)));
		answer->stacks.items[number] = stack;
	}
	return !in.overrun;
}

/*
 * The tables have no column for a language's file, so its module is "[python] FILE". Its kind is
 * one that the first release accepts.
 */
static void language_name_restore(struct location_name *name)
{
	if (name->kind != MODULE_OTHER || !name->module)
		return;
	for (const struct runtime_ops *const *ops = runtime_list; *ops; ops++) {
		struct text rest = text_after(text_of(name->module), strlen((*ops)->module));

		if (!text_starts(text_of(name->module), (*ops)->module) || !text_starts(rest, " "))
			continue;
		name->symbol_file = rest.length > 1 ? rest.data + 1 : NULL;
		name->module = (*ops)->module;
		name->kind = MODULE_RUNTIME;
		return;
	}
}

bool answer_take_locations(struct answer *answer, struct text reply, size_t *missing)
{
	struct cursor in = cursor_of(reply.data, reply.length);

	*missing = answer->location_ids.entries.count;
	vector_extend(&answer->locations, *missing);
	while (row_begin(&in)) {
		uint32_t number = id_arrive(&answer->location_ids, cursor_u64(&in), missing);
		struct location_name name = { name_read(answer, &in) };

		name.symbol = name_read(answer, &in);
		name.inlined = name_read(answer, &in);
		name.offset = cursor_u64(&in);
		name.kind = cursor_u8(&in);
		name.mode = cursor_u8(&in);
		if (name.kind >= MODULE_KIND_COUNT || name.mode > MODE_TRUNCATED ||
		    (name.mode == MODE_TRUNCATED && name.offset > STATE_COUNT))
			return false;
		language_name_restore(&name);
		if (number != INDEX_NONE)
			answer->locations.items[number] = name;
	}
	return !in.overrun;
}

/* What language_fold() and language_leaf() do by frames. `is_own` is by location. */
static void stack_fold(struct answer *answer, struct answer_stack *stack, const bool *is_own)
{
	const struct location_name *names = answer->locations.items;
	uint32_t *calls = answer->calls.items + stack->start;
	size_t kept = 0, start, next;

	while (kept < stack->depth && names[calls[kept]].mode != PERF_RECORD_MISC_USER)
		kept++;
	for (next = kept; next < stack->depth &&
			  (names[calls[next]].kind != MODULE_RUNTIME || is_own[calls[next]]);)
		next++;
	if (next == stack->depth)
		return;
	for (next = kept;
	     next + 1 < stack->depth && (is_own[calls[next]] || names[calls[next]].inlined);)
		next++;
	bool keeps_leaf = names[calls[next]].mode == MODE_TRUNCATED;

	if (is_own[stack->own] && !keeps_leaf)
		stack->own = calls[next];
	for (start = next = kept; next < stack->depth; next++) {
		calls[kept++] = calls[next];
		if (names[calls[next]].inlined)
			continue;
		if (is_own[calls[next]] && !keeps_leaf)
			kept = start;
		start = kept;
		keeps_leaf = false;
	}
	stack->depth = (uint32_t)kept;
}

static bool name_is_of_runtime(const struct location_name *name)
{
	if (name->kind == MODULE_RUNTIME)
		return text_starts(text_of(name->symbol ?: ""), STUB_PREFIX);
	return name->kind == MODULE_FILE && name->module && !name->inlined &&
	       native_role(name->module, name->symbol);
}

void answer_fold(struct answer *answer)
{
	AUTO_FREE bool *is_own = memory_new(answer->locations.count, sizeof(*is_own));
	bool has_language = false;

	vector_each(name, &answer->locations)
		has_language |= name->kind == MODULE_RUNTIME;
	if (!has_language)
		return;
	vector_each(name, &answer->locations)
		is_own[name - answer->locations.items] = name_is_of_runtime(name);
	vector_each(stack, &answer->stacks)
		stack_fold(answer, stack, is_own);
}

/*
 * An answer on its way into a merge. It does by names what analysis/profile/profile_shard.c does by
 * frames.
 */
struct joining {
	const struct answer *answer;
	const struct profile_options *options;
	struct profile_merge *merge;
	struct quality *quality;
	uint32_t *locations; /* the merge's numbers, plus 1 */
	VECTOR(uint32_t) kept; /* of the current stack's locations */
};

static uint32_t location_join(struct joining *joining, uint32_t number)
{
	if (!joining->locations[number])
		joining->locations[number] =
			1 + merge_add_location(joining->merge,
					       joining->answer->locations.items[number]);
	return joining->locations[number] - 1;
}

static bool names_pass(const struct strings *names, const char *name)
{
	return !names->texts.count || strings_find(names, text_of(name)) != INDEX_NONE;
}

static bool symbol_passes(const struct strings *symbols, const struct location_name *own)
{
	AUTO_BUFFER struct buffer shown = { 0 };

	if (own->symbol && names_pass(symbols, own->symbol))
		return true;
	if (own->symbol && own->symbol_file)
		return function_is_among(own->symbol, own->symbol_file, symbols);
	if (own->symbol)
		demangle(own->symbol, false, &shown);
	else if (symbols->texts.count)
		buffer_format(&shown, "%#lx", own->offset);
	return names_pass(symbols, shown.length ? buffer_string(&shown) : "");
}

/*
 * The locations of the functions that were inlined where a stack's samples fell, the innermost
 * first. A wait fell in user code, though its stack starts in the kernel.
 */
static const uint32_t *inlined_find(const struct answer *answer, const struct answer_stack *stack,
				    size_t *count)
{
	const struct location_name *locations = answer->locations.items;
	const uint32_t *calls = answer->calls.items;
	size_t first = stack->start, end = first + stack->depth, own;

	while (first < end && locations[calls[first]].mode != locations[stack->own].mode)
		first++;
	for (own = first; own < end && locations[calls[own]].inlined;)
		own++;
	*count = own < end && calls[own] == stack->own ? own - first : 0;
	return *count ? calls + first : NULL;
}

static bool inlined_passes(const struct filter *filter, const struct answer *answer,
			   const struct answer_stack *stack)
{
	size_t count = 0;
	const uint32_t *inlined = filter->has_inlined ? inlined_find(answer, stack, &count) : NULL;

	while (count--)
		if (names_pass(&filter->symbols, answer->locations.items[inlined[count]].inlined))
			return true;
	return false;
}

static bool stack_passes(const struct filter *filter, const struct answer *answer,
			 const struct answer_stack *stack)
{
	const struct location_name *own = &answer->locations.items[stack->own];

	return (!filter->states || filter->states >> stack->state & 1) &&
	       names_pass(&filter->comms, stack->comm) &&
	       names_pass(&filter->dsos, own->module ?: UNKNOWN_NAME) &&
	       (symbol_passes(&filter->symbols, own) || inlined_passes(filter, answer, stack));
}

static void frame_count(struct quality *quality, const struct location_name *name, uint64_t samples)
{
	if (name->mode == MODE_TRUNCATED)
		return;
	quality->frames += samples;
	quality->unnamed += name->symbol ? 0 : samples;
}

/* A frame is a function's location, after those of the functions that were inlined in it. */
static void frames_keep(struct joining *joining, const struct answer_stack *stack, uint64_t samples)
{
	const struct profile_options *options = joining->options;
	const struct answer *answer = joining->answer;
	uint32_t leaf = INDEX_NONE;
	size_t frames = 0, frame_start = 0;

	joining->kept.count = 0;
	for (size_t i = 0; options->stacks && i < stack->depth && frames < options->max_stack;
	     i++) {
		uint32_t number = answer->calls.items[stack->start + i];
		const struct location_name *name = &answer->locations.items[number];

		if (!name->inlined || options->detail.inlines)
			vector_push(&joining->kept, number);
		if (name->inlined)
			continue;
		if (options->hides_unnamed && !name->symbol) {
			joining->kept.count = frame_start;
			continue;
		}
		frame_start = joining->kept.count;
		leaf = frames++ ? leaf : number;
		frame_count(joining->quality, name, samples);
	}
	if (leaf != stack->own)
		frame_count(joining->quality, &answer->locations.items[stack->own], samples);
}

/* Returns its stack count, or INDEX_NONE if it is left out. */
static uint32_t stack_join(struct joining *joining, const struct answer_stack *stack,
			   struct weight weight)
{
	const struct profile_options *options = joining->options;
	const struct location_name *own = &joining->answer->locations.items[stack->own];

	if (options->hides_unnamed && !own->symbol)
		return INDEX_NONE;
	bool passes = stack_passes(options->filter, joining->answer, stack);

	merge_add_totals(joining->merge, stack->event,
			 (struct event_weights){ weight, passes ? weight : (struct weight){ 0 } });
	if (!passes)
		return INDEX_NONE;
	uint32_t node = merge_add_key(
		joining->merge,
		(struct sample_key){ stack->event, .comm = stack->comm,
				     .state = options->key_parts & KEY_STATE ? stack->state : 0,
				     .magnitude = options->key_parts & KEY_MAGNITUDE ?
							  weight_magnitude(weight) :
							  0 });

	frames_keep(joining, stack, weight.samples);
	for (size_t i = joining->kept.count; i--;)
		node = merge_add_call(joining->merge, node,
				      location_join(joining, joining->kept.items[i]));
	/* What is stored is the compiled function, which serves either way of counting. */
	size_t count;
	const uint32_t *inlined = options->detail.credits_inlined ?
					  inlined_find(joining->answer, stack, &count) :
					  NULL;

	return merge_add_count(joining->merge, node,
			       location_join(joining, inlined ? *inlined : stack->own), weight);
}

struct profile *answer_join(const struct answer *answer, const struct profile_options *options,
			    struct profile_merge *merge, struct quality *quality)
{
	/* The sums of one stack are joined at once, unless their magnitudes must stay apart. */
	bool by_sum = options->key_parts & KEY_MAGNITUDE;
	size_t count = by_sum ? answer->sums.count : answer->stacks.count;
	AUTO_FREE uint32_t *locations = memory_new(answer->locations.count, sizeof(*locations));
	AUTO_FREE struct weight *weights = memory_new(count, sizeof(*weights));
	AUTO_FREE uint32_t *counts = memory_new(count, sizeof(*counts));
	struct joining joining = { answer, options, merge, quality, locations };

	quality_add(quality, &answer->quality);
	vector_each(sum, &answer->sums)
		weight_add(&weights[by_sum ? sum - answer->sums.items : sum->stack], sum->weight);
	for (size_t i = 0; i < count; i++)
		counts[i] = stack_join(
			&joining, &answer->stacks.items[by_sum ? answer->sums.items[i].stack : i],
			weights[i]);
	vector_free(&joining.kept);
	struct profile *profile = merge_finish(merge);

	profile->timeline->is_sliced = true;
	profile->timeline->tick = NS_PER_SECOND;
	profile->timeline->shift = answer->shift;
	vector_each(sum, &answer->sums) {
		uint32_t count_id = counts[by_sum ? sum - answer->sums.items : sum->stack];

		if (options->timeline && count_id != INDEX_NONE)
			timeline_add(profile->timeline,
				     (struct moment){ (uint64_t)sum->slice << answer->shift,
						      count_id, .weight = sum->weight });
	}
	return profile;
}
