#include "analysis/diff/renames.h"

#include "binary/elf/demangle.h"

/* The kernel keeps so much of a program's name. */
#define COMM_LENGTH 15

static uint32_t binary_add(struct renames *renames, const struct module *module)
{
	uint32_t number = strings_add(&renames->names, text_of(module->name));

	if (number == renames->binaries.count)
		vector_push(&renames->binaries, (struct binary){ number });
	return number;
}

/* Returns the binaries of the profile, as keys. */
static struct map binaries_note(struct renames *renames, const struct profile *profile)
{
	AUTO_BUFFER struct buffer identity = { 0 };
	struct map present = { 0 };

	vector_each(location, &profile->locations.all) {
		if (!module_is(location->module, TRAIT_FILE))
			continue;
		uint32_t number = binary_add(renames, location->module);

		map_insert(&present, renames->binaries.items[number].known_as);
		if (!location->symbol)
			continue;
		identity.length = 0;
		demangle_identity(location->symbol->raw_name, &identity);
		map_insert(&renames->binaries.items[number].functions,
			   strings_add(&renames->functions, buffer_text(&identity)));
	}
	return present;
}

struct match {
	uint32_t new, old;
	size_t shared; /* functions */
};

/* They match if they share half the functions of the one that has fewer. */
static size_t shared_count(const struct map *a, const struct map *b)
{
	const struct map *fewer = a->entries.count < b->entries.count ? a : b;
	size_t count = 0;

	vector_each(function, &fewer->entries)
		count += !!map_find(fewer == a ? b : a, function->key);
	return 2 * count >= fewer->entries.count ? count : 0;
}

static int match_compare(const void *first, const void *second, void *context)
{
	const struct text *names = context;
	const struct match *a = first, *b = second;

	return COMPARE(b->shared, a->shared)                          ?:
		       strcmp(names[a->new].data, names[b->new].data) ?:
		       strcmp(names[a->old].data, names[b->old].data);
}

static void sources_note(struct renames *renames, const struct profile *profile)
{
	vector_each(count, &profile->counts) {
		const struct location *location = &profile->locations.all.items[count->own];

		if (!location->module || !(location->inlined || location->symbol) ||
		    (location->symbol && text_ends(text_of(location->symbol->raw_name), "@plt")))
			continue;
		uint32_t number = binary_add(renames, location->module);
		struct binary *binary =
			&renames->binaries.items[renames->binaries.items[number].known_as];

		binary->has_inlined |= !!location->inlined;
		binary->lacks_source |=
			!map_find(&profile->locations.with_source, (uintptr_t)location->module);
	}
}

void renames_learn(struct renames *renames, const struct profile *profile)
{
	uint32_t known = (uint32_t)renames->binaries.count;
	CLEANUP(map_free) struct map present = binaries_note(renames, profile);
	AUTO_VECTOR VECTOR(struct match) matches = { 0 };
	struct binary *binaries = renames->binaries.items;

	for (uint32_t old = 0; old < known; old++) {
		if (binaries[old].known_as != old || map_find(&present, old))
			continue;
		for (uint32_t new = known; new < renames->binaries.count; new ++) {
			size_t shared =
				shared_count(&binaries[new].functions, &binaries[old].functions);

			if (shared)
				vector_push(&matches, (struct match){ new, old, shared });
		}
	}
	vector_sort_with(&matches, match_compare, renames->names.texts.items);
	vector_each(match, &matches) {
		if (binaries[match->new].known_as != match->new || map_find(&present, match->old))
			continue;
		binaries[match->new].known_as = match->old;
		map_insert(&present, match->old);
	}
	moves_learn(&renames->moves, &profile->locations);
	if (profile->options.detail.credits_inlined && !profile->is_merged)
		sources_note(renames, profile);
}

const char *renames_uneven_binary(const struct renames *renames)
{
	const char *first = NULL;

	vector_each(binary, &renames->binaries) {
		const char *name = renames->names.texts.items[binary->known_as].data;

		if (binary->has_inlined && binary->lacks_source &&
		    (!first || strcmp(name, first) < 0))
			first = name;
	}
	return first;
}

void renames_free(struct renames *renames)
{
	vector_each(binary, &renames->binaries)
		map_free(&binary->functions);
	vector_free(&renames->binaries);
	strings_free(&renames->names);
	strings_free(&renames->functions);
	moves_free(&renames->moves);
	buffer_free(&renames->comm);
	buffer_free(&renames->path);
}

static struct text first_name(const struct renames *renames, size_t number)
{
	return renames->names.texts.items[renames->binaries.items[number].known_as];
}

static void location_rename(void *context, struct location_name *name)
{
	struct renames *renames = context;
	uint32_t number = strings_find(&renames->names, text_of(name->module ?: ""));

	if (number != INDEX_NONE)
		name->module = first_name(renames, number).data;
	if (name->symbol_file) {
		name->symbol_file = moves_undo(&renames->moves, name->symbol_file, &renames->path);
		name->file = name->file ? name->symbol_file : NULL;
	}
	if (name->inlined && renames->joins_inlined) {
		name->symbol = name->inlined;
		name->inlined = NULL;
	}
	if (name->symbol || name->inlined || name->mode == MODE_TRUNCATED)
		return;
	name->kind = name->module ? name->kind : MODULE_OTHER;
	name->module = name->module ?: UNKNOWN_NAME;
	name->symbol = UNKNOWN_NAME;
	name->offset = 0;
}

static struct text comm_of(struct text program)
{
	return (struct text){ program.data, MIN_OF(program.length, COMM_LENGTH) };
}

static void key_rename(void *context, struct sample_key *key)
{
	struct renames *renames = context;

	for (size_t i = 0; key->comm && i < renames->binaries.count; i++) {
		if (renames->binaries.items[i].known_as == i ||
		    !text_is(comm_of(renames->names.texts.items[i]), key->comm))
			continue;
		renames->comm.length = 0;
		buffer_add_text(&renames->comm, comm_of(first_name(renames, i)));
		key->comm = buffer_string(&renames->comm);
		return;
	}
}

struct merge_translation renames_translation(struct renames *renames, const uint32_t *events)
{
	return (struct merge_translation){ .events = events,
					   .rename_location = location_rename,
					   .rename_key = key_rename,
					   .context = renames };
}

static int name_compare(const void *a, const void *b, void *context)
{
	const struct text *names = context;

	return strcmp(names[*(const size_t *)a].data, names[*(const size_t *)b].data);
}

void renames_format(const struct renames *renames, struct buffer *out)
{
	AUTO_VECTOR VECTOR(size_t) renamed = { 0 };

	for (size_t i = 0; i < renames->binaries.count; i++)
		if (renames->binaries.items[i].known_as != i)
			vector_push(&renamed, i);
	vector_sort_with(&renamed, name_compare, renames->names.texts.items);
	vector_each(number, &renamed) {
		buffer_add_printable(out, renames->names.texts.items[*number]);
		buffer_add_string(out, " is taken for ");
		buffer_add_printable(out, first_name(renames, *number));
		buffer_add_char(out, '\n');
	}
	vector_each(move, &renames->moves.all)
		buffer_format_printable(out, "%s is taken for %s\n", move->new, move->old);
}
