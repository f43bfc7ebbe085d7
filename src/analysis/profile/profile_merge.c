#include "analysis/profile/profile_merge.h"

#include "analysis/profile/timeline.h"
#include "binary/elf/demangle.h"

/* The code of every JIT: its modules are named after processes. */
#define JIT_NAME "[JIT]"

struct joint {
	struct profile *profile;
	struct modules *modules;
	struct pairs nodes;
	struct tally_index tallies;
	/* Each is a struct place_name with interned strings, whose symbol is a function. */
	struct strings places;
	struct strings functions; /* see demangle_identity() */
	VECTOR(struct symbol) symbols; /* one for each of those */
	struct map identities; /* from an interned symbol's name to its function */
	struct buffer scratch;
};

struct place_name place_name_of(const struct place *place)
{
	const struct module *module = place->module;
	const struct symbol *symbol = place->symbol;
	bool is_generated = module_is_generated(module);

	return (struct place_name){
		.module = is_generated ? JIT_NAME :
			  module       ? module->name :
					 NULL,
		.symbol = symbol ? symbol->raw_name : NULL,
		.inlined = place->inlined,
		.file = place->file,
		.offset = symbol         ? place->offset - MIN_OF(symbol->start, place->offset) :
			  place->inlined ? 0 :
					   place_address(place),
		.line = place->line,
		.kind = is_generated ? MODULE_PERF_MAP :
			module       ? module->kind :
				       0,
		.mode = (uint16_t)place->mode,
	};
}

struct joint *joint_new(const struct profile_options *options, const struct header *header,
			bool keep_mangled)
{
	struct joint *joint = NEW(struct joint);

	joint->profile = profile_new(&(struct profile_options){}, header);
	joint->profile->options = *options;
	joint->profile->is_joint = true;
	joint->modules = modules_new(&(struct module_options){ .keep_mangled = keep_mangled });
	pairs_add(&joint->nodes, 0, INDEX_NONE, 0);
	return joint;
}

static void building_end(struct joint *joint)
{
	pairs_free(&joint->nodes);
	tally_index_free(&joint->tallies);
	strings_free(&joint->places);
	map_free(&joint->identities);
	buffer_free(&joint->scratch);
}

void joint_free(struct joint *joint)
{
	if (!joint)
		return;
	building_end(joint);
	profile_free(joint->profile);
	vector_each(symbol, &joint->symbols) {
		symbol_clear(symbol);
		free((char *)symbol->raw_name);
	}
	vector_free(&joint->symbols);
	strings_free(&joint->functions);
	modules_free(joint->modules);
	free(joint);
}

static const char *text_keep(struct joint *joint, const char *text)
{
	return text ? strings_intern(&joint->profile->texts, text_of(text)) : NULL;
}

/* A function with several spellings loses its suffixes, and takes the first in the alphabet. */
static void symbol_respell(struct symbol *symbol, const char *spelling)
{
	char *known = text_copy(symbol_without_suffixes(symbol->raw_name));
	char *other = text_copy(symbol_without_suffixes(spelling));
	bool keeps_known = strcmp(known, other) <= 0;

	free((char *)symbol->raw_name);
	symbol->raw_name = keeps_known ? known : other;
	free(keeps_known ? other : known);
}

static const char *function_of(struct joint *joint, const char *spelling)
{
	struct map_entry *known =
		map_insert(&joint->identities, (uintptr_t)text_keep(joint, spelling));

	if (known->pointer)
		return known->pointer;
	joint->scratch.length = 0;
	demangle_identity(spelling, &joint->scratch);
	uint32_t number = strings_add(&joint->functions, buffer_text(&joint->scratch));

	if (number == joint->symbols.count)
		vector_push(&joint->symbols, (struct symbol){ .raw_name = string_copy(spelling) });
	else
		symbol_respell(&joint->symbols.items[number], spelling);
	return known->pointer = (char *)joint->functions.texts.items[number].data;
}

uint32_t joint_add_place(struct joint *joint, struct place_name name)
{
	_Static_assert(sizeof(name) == 4 * sizeof(void *) + 16, "names are compared as bytes");

	name.module = text_keep(joint, name.module);
	name.symbol = name.symbol && name.module ? function_of(joint, name.symbol) : NULL;
	name.inlined = text_keep(joint, name.inlined);
	name.file = text_keep(joint, name.file);
	return strings_add(&joint->places, (struct text){ (char *)&name, sizeof(name) });
}

uint32_t joint_add_call(struct joint *joint, uint32_t node, uint32_t place)
{
	return pairs_add(&joint->nodes, hash_pair(node, place), node, place);
}

uint32_t joint_add_origin(struct joint *joint, struct origin origin)
{
	struct profile *profile = joint->profile;
	struct event_slot slot = groups_slot(profile->options.groups, origin.event);
	const char *comm = text_keep(joint, origin.comm);
	uint64_t named_at = origin.named_at;

	origin.event = slot.table;
	origin.member = slot.counted - slot.table;
	origin.comm = profile->options.origin_parts & ORIGIN_COMM ? comm : NULL;
	origin.named_at = 0;
	return joint_add_call(joint, 0, profile_add_origin(profile, origin, comm, named_at));
}

uint32_t joint_add_tally(struct joint *joint, uint32_t node, uint32_t own, struct weight weight)
{
	return tallies_add(&joint->profile->tallies, &joint->tallies,
			   (struct tally){ node, own, weight });
}

void joint_add_totals(struct joint *joint, uint32_t event, struct event_weights totals)
{
	struct profile *profile = joint->profile;
	uint32_t counted = groups_slot(profile->options.groups, event).counted;

	vector_extend(&profile->events, (size_t)counted + 1);
	weight_add(&profile->events.items[counted].covered, totals.covered);
	weight_add(&profile->events.items[counted].passed, totals.passed);
}

/* A profile on its way in. */
struct joining {
	struct joint *joint;
	const struct profile *profile;
	const struct joint_translation *translation;
	uint32_t *places; /* the joint's numbers, plus 1 */
};

static uint32_t place_translate(const struct joining *joining, uint32_t number)
{
	const struct joint_translation *translation = joining->translation;

	if (!joining->places[number]) {
		struct place_name name = place_name_of(&joining->profile->places.all.items[number]);

		if (translation->rename_place)
			translation->rename_place(translation->context, &name);
		joining->places[number] = joint_add_place(joining->joint, name) + 1;
	}
	return joining->places[number] - 1;
}

/* Returns its node, or 0 if it is left out. */
static uint32_t origin_translate(const struct joining *joining, uint32_t number)
{
	const struct joint_translation *translation = joining->translation;
	struct origin origin = joining->profile->origins.items[number];

	origin.event = translation->events[origin.event];
	if (origin.event == INDEX_NONE)
		return 0;
	if (translation->rename_origin)
		translation->rename_origin(translation->context, &origin);
	return joint_add_origin(joining->joint, origin);
}

void joint_add_profile(struct joint *joint, const struct profile *profile,
		       const struct joint_translation *translation)
{
	AUTO_FREE uint32_t *places = memory_new(profile->places.all.count, sizeof(*places));
	AUTO_FREE uint32_t *nodes = memory_new(profile->nodes.count, sizeof(*nodes));
	AUTO_FREE uint32_t *tallies = memory_new(profile->tallies.count, sizeof(*tallies));
	struct joining joining = { joint, profile, translation, places };

	for (size_t i = 1; i < profile->nodes.count; i++) {
		const struct node *node = &profile->nodes.items[i];

		if (!node->parent)
			nodes[i] = origin_translate(&joining, node->label);
		else if (nodes[node->parent])
			nodes[i] = joint_add_call(joint, nodes[node->parent],
						  place_translate(&joining, node->label));
	}
	for (size_t i = 0; i < profile->tallies.count; i++) {
		const struct tally *tally = &profile->tallies.items[i];

		tallies[i] = !nodes[tally->node] ?
				     INDEX_NONE :
				     joint_add_tally(joint, nodes[tally->node],
						     place_translate(&joining, tally->own),
						     tally->weight);
	}
	timeline_append(joint->profile->timeline, profile->timeline, tallies);
	for (size_t i = 0; i < profile->events.count; i++)
		if (translation->events[i] != INDEX_NONE)
			joint_add_totals(joint, translation->events[i], profile->events.items[i]);
}

static struct place_name name_at(const struct joint *joint, size_t number)
{
	struct place_name name;

	memcpy(&name, joint->places.texts.items[number].data, sizeof(name));
	return name;
}

static int module_compare(const void *first, const void *second)
{
	const struct place_name *a = first, *b = second;

	return strcmp(a->module, b->module) ?: COMPARE(a->kind, b->kind);
}

/* Ties between rows are broken by their modules' ids, so those must follow from the names. */
static void modules_make(struct joint *joint)
{
	AUTO_VECTOR VECTOR(struct place_name) names = { 0 };
	CLEANUP(map_free) struct map seen = { 0 };

	for (size_t i = 0; i < joint->places.texts.count; i++) {
		struct place_name name = name_at(joint, i);

		if (name.module &&
		    !map_insert(&seen, hash_pair((uintptr_t)name.module, name.kind))->number++)
			vector_push(&names, name);
	}
	vector_sort(&names, module_compare);
	vector_each(name, &names)
		modules_get_stand_in(joint->modules, name->kind, name->module);
}

static struct place place_make(struct joint *joint, struct place_name name)
{
	struct place place = { NULL,        NULL,      name.inlined, name.file,
			       name.offset, name.line, name.mode };

	if (name.module)
		place.module = modules_get_stand_in(joint->modules, name.kind, name.module);
	if (name.symbol)
		place.symbol = joint->symbols.items +
			       strings_find(&joint->functions, text_of(name.symbol));
	return place;
}

struct profile *joint_finish(struct joint *joint)
{
	struct profile *profile = joint->profile;

	modules_make(joint);
	for (size_t i = 0; i < joint->places.texts.count; i++) {
		struct place place = place_make(joint, name_at(joint, i));

		places_add(&profile->places, &place);
	}
	profile_link(profile, joint->nodes.all.items, joint->nodes.all.count);
	building_end(joint);
	joint->profile = NULL;
	return profile;
}
