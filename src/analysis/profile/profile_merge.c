#include "analysis/profile/profile_merge.h"

#include "analysis/profile/profile_builder.h"
#include "analysis/profile/timeline.h"
#include "binary/elf/demangle.h"

/* The code of every JIT: its modules are named after processes. */
#define JIT_NAME "[JIT]"

struct profile_merge {
	struct profile_builder builder;
	struct modules *modules;
	/* Each is a struct location_name with interned strings, whose symbol is a function. */
	struct strings locations;
	struct strings functions; /* see demangle_identity() */
	VECTOR(struct symbol) symbols; /* one for each of those */
	struct map identities; /* from an interned symbol's name to its function */
	struct buffer scratch;
};

struct location_name location_name_of(const struct location *location)
{
	const struct module *module = location->module;
	const struct symbol *symbol = location->symbol;
	bool is_generated = module_is_generated(module);

	return (struct location_name){
		.module = is_generated ? JIT_NAME :
			  module       ? module->name :
					 NULL,
		.symbol = symbol ? symbol->raw_name : NULL,
		.inlined = location->inlined,
		.file = location->file,
		.symbol_file = symbol ? symbol->file : NULL,
		.offset = symbol && module_is(module, TRAIT_RUNTIME) ? 0 :
			  symbol ? location->offset - MIN_OF(symbol->start, location->offset) :
			  location->inlined ? 0 :
					      location_address(location),
		.line = location->line,
		.kind = is_generated ? MODULE_PERF_MAP :
			module       ? module->kind :
				       0,
		.mode = (uint16_t)location->mode,
	};
}

struct profile_merge *merge_new(const struct profile_options *options, const struct header *header,
				bool keep_mangled)
{
	struct profile_merge *merge = NEW(struct profile_merge);

	merge->builder = builder_start(options, header);
	merge->builder.profile->is_merged = true;
	merge->modules = modules_new(&(struct module_options){ .keep_mangled = keep_mangled });
	return merge;
}

static void building_end(struct profile_merge *merge)
{
	builder_free(&merge->builder);
	strings_free(&merge->locations);
	map_free(&merge->identities);
	buffer_free(&merge->scratch);
}

void merge_free(struct profile_merge *merge)
{
	if (!merge)
		return;
	building_end(merge);
	profile_free(merge->builder.profile);
	vector_each(symbol, &merge->symbols) {
		symbol_clear(symbol);
		free((char *)symbol->raw_name);
	}
	vector_free(&merge->symbols);
	strings_free(&merge->functions);
	modules_free(merge->modules);
	free(merge);
}

static const char *text_keep(struct profile_merge *merge, const char *text)
{
	return text ? strings_intern(&merge->builder.profile->texts, text_of(text)) : NULL;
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

static const char *function_of(struct profile_merge *merge, const char *spelling)
{
	struct map_entry *known =
		map_insert(&merge->identities, (uintptr_t)text_keep(merge, spelling));

	if (known->pointer)
		return known->pointer;
	merge->scratch.length = 0;
	demangle_identity(spelling, &merge->scratch);
	uint32_t number = strings_add(&merge->functions, buffer_text(&merge->scratch));

	if (number == merge->symbols.count)
		vector_push(&merge->symbols, (struct symbol){ .raw_name = string_copy(spelling) });
	else
		symbol_respell(&merge->symbols.items[number], spelling);
	return known->pointer = (char *)merge->functions.texts.items[number].data;
}

/* `file` is kept, or NULL. The key is a string that starts with a byte which no name has. */
static const char *language_function_of(struct profile_merge *merge, const char *name,
					const char *file)
{
	merge->scratch.length = 0;
	buffer_format(&merge->scratch, "\xff%zu %s%s", strlen(name), name, file ?: "");
	uint32_t number = strings_add(&merge->functions, buffer_text(&merge->scratch));

	if (number == merge->symbols.count)
		vector_push(&merge->symbols,
			    (struct symbol){ .raw_name = string_copy(name), .file = file });
	return merge->functions.texts.items[number].data;
}

uint32_t merge_add_location(struct profile_merge *merge, struct location_name name)
{
	_Static_assert(sizeof(name) == 5 * sizeof(void *) + 16, "names are compared as bytes");

	name.module = text_keep(merge, name.module);
	name.symbol_file = text_keep(merge, name.symbol_file);
	if (!name.symbol || !name.module)
		name.symbol = NULL;
	else if (name.kind == MODULE_RUNTIME)
		name.symbol = language_function_of(merge, name.symbol, name.symbol_file);
	else
		name.symbol = function_of(merge, name.symbol);
	name.inlined = text_keep(merge, name.inlined);
	name.file = text_keep(merge, name.file);
	return strings_add(&merge->locations, (struct text){ (char *)&name, sizeof(name) });
}

uint32_t merge_add_call(struct profile_merge *merge, uint32_t node, uint32_t location)
{
	return builder_add_node(&merge->builder, node, location);
}

uint32_t merge_add_key(struct profile_merge *merge, struct sample_key key)
{
	struct profile *profile = merge->builder.profile;
	struct event_slot slot = groups_slot(profile->options.groups, key.event);
	const char *comm = text_keep(merge, key.comm);
	uint64_t named_at = key.named_at;

	key.event = slot.table;
	key.member = slot.counted - slot.table;
	key.comm = profile->options.key_parts & KEY_COMM ? comm : NULL;
	key.named_at = 0;
	return merge_add_call(merge, 0, profile_add_key(profile, key, comm, named_at));
}

uint32_t merge_add_count(struct profile_merge *merge, uint32_t node, uint32_t own,
			 struct weight weight)
{
	return builder_add_count(&merge->builder, (struct stack_count){ node, own, weight });
}

void merge_add_totals(struct profile_merge *merge, uint32_t event, struct event_weights totals)
{
	struct profile *profile = merge->builder.profile;
	uint32_t counted = groups_slot(profile->options.groups, event).counted;

	vector_extend(&profile->events, (size_t)counted + 1);
	weight_add(&profile->events.items[counted].covered, totals.covered);
	weight_add(&profile->events.items[counted].passed, totals.passed);
}

/* A profile on its way in. */
struct joining {
	struct profile_merge *merge;
	const struct profile *profile;
	const struct merge_translation *translation;
	uint32_t *locations; /* the merge's numbers, plus 1 */
};

static uint32_t location_translate(const struct joining *joining, uint32_t number)
{
	const struct merge_translation *translation = joining->translation;

	if (!joining->locations[number]) {
		struct location_name name =
			location_name_of(&joining->profile->locations.all.items[number]);

		if (translation->rename_location)
			translation->rename_location(translation->context, &name);
		joining->locations[number] = merge_add_location(joining->merge, name) + 1;
	}
	return joining->locations[number] - 1;
}

/* Returns its node, or 0 if it is left out. */
static uint32_t key_translate(const struct joining *joining, uint32_t number)
{
	const struct merge_translation *translation = joining->translation;
	struct sample_key key = joining->profile->keys.items[number];

	key.event = translation->events[key.event];
	if (key.event == INDEX_NONE)
		return 0;
	if (translation->rename_key)
		translation->rename_key(translation->context, &key);
	return merge_add_key(joining->merge, key);
}

void merge_add_profile(struct profile_merge *merge, const struct profile *profile,
		       const struct merge_translation *translation)
{
	AUTO_FREE uint32_t *locations =
		memory_new(profile->locations.all.count, sizeof(*locations));
	AUTO_FREE uint32_t *nodes = memory_new(profile->nodes.count, sizeof(*nodes));
	AUTO_FREE uint32_t *counts = memory_new(profile->counts.count, sizeof(*counts));
	struct joining joining = { merge, profile, translation, locations };

	for (size_t i = 1; i < profile->nodes.count; i++) {
		const struct node *node = &profile->nodes.items[i];

		if (!node->parent)
			nodes[i] = key_translate(&joining, node->label);
		else if (nodes[node->parent])
			nodes[i] = merge_add_call(merge, nodes[node->parent],
						  location_translate(&joining, node->label));
	}
	for (size_t i = 0; i < profile->counts.count; i++) {
		const struct stack_count *count = &profile->counts.items[i];

		counts[i] = !nodes[count->node] ?
				    INDEX_NONE :
				    merge_add_count(merge, nodes[count->node],
						    location_translate(&joining, count->own),
						    count->weight);
	}
	timeline_append(merge->builder.profile->timeline, profile->timeline, counts);
	for (size_t i = 0; i < profile->events.count; i++)
		if (translation->events[i] != INDEX_NONE)
			merge_add_totals(merge, translation->events[i], profile->events.items[i]);
}

static struct location_name name_at(const struct profile_merge *merge, size_t number)
{
	struct location_name name;

	memcpy(&name, merge->locations.texts.items[number].data, sizeof(name));
	return name;
}

static int module_compare(const void *first, const void *second)
{
	const struct location_name *a = first, *b = second;

	return strcmp(a->module, b->module) ?: COMPARE(a->kind, b->kind);
}

/* Ties between rows are broken by their modules' ids, so those must follow from the names. */
static void modules_make(struct profile_merge *merge)
{
	AUTO_VECTOR VECTOR(struct location_name) names = { 0 };
	CLEANUP(map_free) struct map seen = { 0 };

	for (size_t i = 0; i < merge->locations.texts.count; i++) {
		struct location_name name = name_at(merge, i);

		if (name.module &&
		    !map_insert(&seen, hash_pair((uintptr_t)name.module, name.kind))->number++)
			vector_push(&names, name);
	}
	vector_sort(&names, module_compare);
	vector_each(name, &names)
		modules_get_stand_in(merge->modules, name->kind, name->module);
}

static struct location location_make(struct profile_merge *merge, struct location_name name)
{
	struct location location = { NULL,        NULL,      name.inlined, name.file,
				     name.offset, name.line, name.mode };

	if (name.module)
		location.module = modules_get_stand_in(merge->modules, name.kind, name.module);
	if (name.symbol)
		location.symbol = merge->symbols.items +
				  strings_find(&merge->functions, text_of(name.symbol));
	return location;
}

struct profile *merge_finish(struct profile_merge *merge)
{
	struct profile *profile = merge->builder.profile;

	modules_make(merge);
	for (size_t i = 0; i < merge->locations.texts.count; i++) {
		struct location location = location_make(merge, name_at(merge, i));

		locations_add(&profile->locations, &location);
	}
	builder_finish(&merge->builder);
	building_end(merge);
	merge->builder.profile = NULL;
	return profile;
}
