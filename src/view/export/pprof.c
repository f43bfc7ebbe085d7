/* pprof's profile.proto, gzipped. A message's fields may come in any order. */
#include "base/gzip.h"
#include "view/export/export.h"

enum {
	WIRE_NUMBER = 0,
	WIRE_BYTES = 2
};
enum {
	PROFILE_SAMPLE_TYPE = 1,
	PROFILE_SAMPLE,
	PROFILE_MAPPING,
	PROFILE_LOCATION,
	PROFILE_FUNCTION,
	PROFILE_STRING,
	PROFILE_PERIOD_TYPE = 11,
	PROFILE_PERIOD,
	PROFILE_COMMENT,
	PROFILE_DEFAULT_SAMPLE_TYPE,
};
enum {
	VALUE_TYPE = 1,
	VALUE_UNIT
};
enum {
	SAMPLE_LOCATIONS = 1,
	SAMPLE_VALUES,
	SAMPLE_LABEL
};
enum {
	LABEL_KEY = 1,
	LABEL_TEXT,
	LABEL_NUMBER
};
enum {
	MAPPING_ID = 1,
	MAPPING_LIMIT = 3,
	MAPPING_FILE = 5,
	MAPPING_BUILD_ID,
	MAPPING_HAS_FUNCTIONS,
	MAPPING_HAS_FILES,
	MAPPING_HAS_LINES,
	MAPPING_HAS_INLINES,
};
enum {
	LOCATION_ID = 1,
	LOCATION_MAPPING,
	LOCATION_ADDRESS,
	LOCATION_LINE
};
enum {
	LINE_FUNCTION = 1,
	LINE_NUMBER
};
enum {
	FUNCTION_ID = 1,
	FUNCTION_NAME,
	FUNCTION_SYSTEM_NAME,
	FUNCTION_FILE
};

/* Every id is 1 more than an index. */
struct encoder {
	struct export *export;
	struct strings strings;
	struct pairs functions; /* (the export's function, its file's string) */
	/* pprof's location is a compiled function together with the functions inlined there. */
	struct pairs chains; /* (the chain before, or INDEX_NONE; location) */
	VECTOR(uint32_t) chain_locations;
	VECTOR(uint32_t) locations; /* their chains */
	VECTOR(uint32_t) stack; /* of locations' ids, the root first */
	struct buffer profile, labels;
	struct buffer outer, inner; /* messages on their way into another */
};

static void number_add(struct buffer *out, unsigned field, uint64_t value)
{
	if (!value)
		return;
	buffer_add_uleb(out, field << 3 | WIRE_NUMBER);
	buffer_add_uleb(out, value);
}

static void bytes_add(struct buffer *out, unsigned field, struct text bytes)
{
	buffer_add_uleb(out, field << 3 | WIRE_BYTES);
	buffer_add_uleb(out, bytes.length);
	buffer_add_text(out, bytes);
}

static void message_move(struct buffer *out, unsigned field, struct buffer *message)
{
	bytes_add(out, field, buffer_text(message));
	message->length = 0;
}

static uint32_t string_of(struct encoder *encoder, const char *string)
{
	return strings_add(&encoder->strings, text_of(string ?: ""));
}

static void type_add(struct encoder *encoder, unsigned field, const char *type, bool is_time)
{
	number_add(&encoder->outer, VALUE_TYPE, string_of(encoder, type));
	number_add(&encoder->outer, VALUE_UNIT, string_of(encoder, export_unit(is_time)));
	message_move(&encoder->profile, field, &encoder->outer);
}

static void types_add(struct encoder *encoder)
{
	const struct export *export = encoder->export;
	AUTO_FREE char *event = text_copy(event_bare_name(export->event));

	type_add(encoder, PROFILE_SAMPLE_TYPE, "samples", false);
	type_add(encoder, PROFILE_SAMPLE_TYPE, event, event_counts_time(export->event));
	type_add(encoder, PROFILE_PERIOD_TYPE, event, event_counts_time(export->event));
	number_add(&encoder->profile, PROFILE_PERIOD, export_mean_period(export));
	number_add(&encoder->profile, PROFILE_DEFAULT_SAMPLE_TYPE,
		   string_of(encoder, export->options->counts_samples ? "samples" : event));
}

static void label_add(struct encoder *encoder, const char *key, unsigned field, uint64_t value)
{
	number_add(&encoder->inner, LABEL_KEY, string_of(encoder, key));
	number_add(&encoder->inner, field, value);
	message_move(&encoder->labels, SAMPLE_LABEL, &encoder->inner);
}

static void labels_make(struct encoder *encoder, const struct sample_key *key)
{
	const struct export *export = encoder->export;

	encoder->labels.length = 0;
	label_add(encoder, "comm", LABEL_TEXT, string_of(encoder, key->comm));
	if ((int32_t)key->tid > 0) {
		label_add(encoder, "pid", LABEL_NUMBER, key->pid);
		label_add(encoder, "tid", LABEL_NUMBER, key->tid);
	}
	if (event_is_wall(export->event) && export->profile->options.key_parts & KEY_STATE)
		label_add(encoder, "state", LABEL_TEXT, string_of(encoder, state_name(key->state)));
}

static void stack_make(struct encoder *encoder, const struct moment *sample)
{
	struct export *export = encoder->export;
	uint32_t chain = INDEX_NONE;

	export_stack(export, sample);
	encoder->stack.count = 0;
	vector_each(location, &export->stack) {
		chain = pairs_add(&encoder->chains, hash_pair(chain, *location), chain, *location);
		if (location < vector_last(&export->stack) &&
		    export_location(export, location[1])->inlined)
			continue;
		vector_extend(&encoder->chain_locations, (size_t)chain + 1);
		if (!encoder->chain_locations.items[chain]) {
			vector_push(&encoder->locations, chain);
			encoder->chain_locations.items[chain] = (uint32_t)encoder->locations.count;
		}
		vector_push(&encoder->stack, encoder->chain_locations.items[chain]);
		chain = INDEX_NONE;
	}
}

static void sample_add(struct encoder *encoder, const struct moment *sample)
{
	stack_make(encoder, sample);
	for (size_t i = encoder->stack.count; i--;)
		buffer_add_uleb(&encoder->inner, encoder->stack.items[i]);
	message_move(&encoder->outer, SAMPLE_LOCATIONS, &encoder->inner);
	buffer_add_uleb(&encoder->inner, sample->weight.samples);
	buffer_add_uleb(&encoder->inner, sample->weight.period);
	message_move(&encoder->outer, SAMPLE_VALUES, &encoder->inner);
	buffer_add_text(&encoder->outer, buffer_text(&encoder->labels));
	message_move(&encoder->profile, PROFILE_SAMPLE, &encoder->outer);
}

static uint32_t function_id(struct encoder *encoder, uint32_t number)
{
	const struct location *location = export_location(encoder->export, number);
	uint32_t function = export_function(encoder->export, number);
	uint32_t file = string_of(encoder, location->file);
	size_t count = encoder->functions.all.count;
	uint32_t id = pairs_add(&encoder->functions, hash_pair(function, file), function, file) + 1;

	if (id <= count)
		return id;
	const char *name = encoder->export->functions.items[function].name;

	number_add(&encoder->inner, FUNCTION_ID, id);
	number_add(&encoder->inner, FUNCTION_NAME, string_of(encoder, name));
	/* pprof rewrites a name that is the same as this one, and takes it for C++. */
	if (location->symbol && strcmp(location->symbol->raw_name, name) != 0)
		number_add(&encoder->inner, FUNCTION_SYSTEM_NAME,
			   string_of(encoder, location->symbol->raw_name));
	number_add(&encoder->inner, FUNCTION_FILE, file);
	message_move(&encoder->profile, PROFILE_FUNCTION, &encoder->inner);
	return id;
}

static const struct location *chain_location(const struct encoder *encoder, uint32_t chain)
{
	return export_location(encoder->export, encoder->chains.all.items[chain].second);
}

static void location_add(struct encoder *encoder, uint32_t id)
{
	uint32_t chain = encoder->locations.items[id - 1];
	const struct location *location = chain_location(encoder, chain);

	number_add(&encoder->outer, LOCATION_ID, id);
	number_add(&encoder->outer, LOCATION_MAPPING,
		   location->module ? location->module->id + 1 : 0);
	if (!encoder->export->profile->is_merged && location->mode != MODE_TRUNCATED)
		number_add(&encoder->outer, LOCATION_ADDRESS, location_address(location));
	for (; chain != INDEX_NONE; chain = encoder->chains.all.items[chain].first) {
		uint32_t function = function_id(encoder, encoder->chains.all.items[chain].second);

		number_add(&encoder->inner, LINE_FUNCTION, function);
		number_add(&encoder->inner, LINE_NUMBER, chain_location(encoder, chain)->line);
		message_move(&encoder->outer, LOCATION_LINE, &encoder->inner);
	}
	message_move(&encoder->profile, PROFILE_LOCATION, &encoder->outer);
}

/* To pprof, a mapping of the whole address space says that addresses are the linker's. */
static void mapping_add(struct encoder *encoder, struct module *module)
{
	AUTO_BUFFER struct buffer text = { 0 };
	struct build_id id = encoder->export->profile->is_merged ? (struct build_id){ 0 } :
								   module_build_id(module);

	build_id_format(&id, &text);
	number_add(&encoder->outer, MAPPING_ID, module->id + 1);
	number_add(&encoder->outer, MAPPING_LIMIT, UINT64_MAX);
	number_add(&encoder->outer, MAPPING_FILE, string_of(encoder, module->path));
	number_add(&encoder->outer, MAPPING_BUILD_ID, string_of(encoder, buffer_string(&text)));
	/* Or pprof would look the addresses up again, in whichever files it finds. */
	for (unsigned field = MAPPING_HAS_FUNCTIONS; field <= MAPPING_HAS_INLINES; field++)
		number_add(&encoder->outer, field, 1);
	message_move(&encoder->profile, PROFILE_MAPPING, &encoder->outer);
}

struct mapping_use {
	struct module *module;
	size_t locations;
};

static bool module_is_program(const struct module *module)
{
	return module_is(module, TRAIT_FILE) && !strstr(module->name, ".so");
}

/* pprof names a profile after its first mapping: the program that is in the most locations. */
static int mapping_compare(const void *first, const void *second)
{
	const struct mapping_use *a = first, *b = second;

	return COMPARE(module_is_program(b->module), module_is_program(a->module)) ?:
		       COMPARE(b->locations, a->locations)                         ?:
		       COMPARE(a->module->id, b->module->id);
}

static void mappings_add(struct encoder *encoder)
{
	AUTO_VECTOR VECTOR(struct mapping_use) uses = { 0 };
	CLEANUP(map_free) struct map counts = { 0 };

	vector_each(chain, &encoder->locations) {
		struct module *module = chain_location(encoder, *chain)->module;

		if (module)
			map_insert(&counts, (uintptr_t)module)->number++;
	}
	vector_each(entry, &counts.entries)
		vector_push(&uses,
			    (struct mapping_use){ (struct module *)entry->key, entry->number });
	vector_sort(&uses, mapping_compare);
	vector_each(use, &uses)
		mapping_add(encoder, use->module);
}

void pprof_format(struct export *export)
{
	struct encoder encoder = { export };

	export_sort(export);
	string_of(&encoder, "");
	types_add(&encoder);
	number_add(&encoder.profile, PROFILE_COMMENT, string_of(&encoder, export->options->title));
	vector_each(thread, &export->threads) {
		labels_make(&encoder, thread->key);
		for (const struct moment *sample = thread->first; sample < thread->end; sample++)
			sample_add(&encoder, sample);
	}
	mappings_add(&encoder);
	for (uint32_t id = 1; id <= encoder.locations.count; id++)
		location_add(&encoder, id);
	vector_each(string, &encoder.strings.texts) {
		buffer_add_printable(&encoder.outer, *string);
		message_move(&encoder.profile, PROFILE_STRING, &encoder.outer);
	}
	gzip_add(buffer_text(&encoder.profile), &export->out);
	strings_free(&encoder.strings);
	pairs_free(&encoder.functions);
	pairs_free(&encoder.chains);
	vector_free(&encoder.chain_locations);
	vector_free(&encoder.locations);
	vector_free(&encoder.stack);
	buffer_free(&encoder.profile);
	buffer_free(&encoder.labels);
	buffer_free(&encoder.outer);
	buffer_free(&encoder.inner);
}
