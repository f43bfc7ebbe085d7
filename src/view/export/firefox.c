/*
 * The Firefox Profiler's "processed" format, whose tables are objects with a list for each column.
 * The viewer upgrades every earlier version. 60 is the first in which threads share the tables.
 */
#include "view/export/durations.h"
#include "view/web/flame.h"

#define MILLISECOND_DIGITS 6

static const char *const colours[FLAME_KIND_COUNT] = {
	[FLAME_USER] = "yellow",     [FLAME_INLINED] = "lightblue", [FLAME_KERNEL] = "orange",
	[FLAME_JIT] = "green",       [FLAME_TRUNCATED] = "red",     [FLAME_WAITING] = "blue",
	[FLAME_THREAD] = "grey", /* the viewer needs a grey one, for its default */
	[FLAME_LANGUAGE] = "purple",
};

struct tables {
	struct export *export;
	struct strings strings;
	struct pairs stacks; /* (prefix, frame) */
	struct pairs frames; /* (function, line * FLAME_KIND_COUNT + kind) */
	struct map resources, sources; /* their entries point to modules and files */
	VECTOR(const char *) files; /* of each function, or NULL */
	uint32_t *count_stacks; /* plus 1 */
	uint64_t *durations; /* of each sample, or NULL */
	double mean_period;
};

static uint32_t frame_of(struct tables *tables, uint32_t number)
{
	const struct location *location = export_location(tables->export, number);
	uint32_t function = export_function(tables->export, number);

	vector_extend(&tables->files, (size_t)function + 1);
	const char **file = &tables->files.items[function];

	/* The viewer gives a function one file, in which the lines of another would mislead. */
	*file = *file ?: location->file;
	uint32_t line = *file == location->file && location->line < UINT32_MAX / FLAME_KIND_COUNT ?
				location->line :
				0;
	uint32_t detail = line * FLAME_KIND_COUNT + flame_kind_of(location);

	return pairs_add(&tables->frames, hash_pair(function, detail), function, detail);
}

static uint32_t stack_of(struct tables *tables, const struct moment *sample)
{
	uint32_t stack = INDEX_NONE;

	if (tables->count_stacks[sample->count_id])
		return tables->count_stacks[sample->count_id] - 1;
	export_stack(tables->export, sample);
	vector_each(location, &tables->export->stack) {
		uint32_t frame = frame_of(tables, *location);

		stack = pairs_add(&tables->stacks, hash_pair(stack, frame), stack, frame);
	}
	tables->count_stacks[sample->count_id] = stack + 1;
	return stack;
}

static uint32_t row_of(struct map *rows, const void *key)
{
	if (!key)
		return INDEX_NONE;
	struct map_entry *entry = map_insert(rows, (uintptr_t)key);

	entry->pointer = (void *)key;
	return (uint32_t)(entry - rows->entries.items);
}

static void index_add_or(struct json_writer *json, uint32_t index, const char *none)
{
	if (index == INDEX_NONE)
		json_add_raw(json, NULL, none);
	else
		json_add_number(json, NULL, index);
}

static void string_add(struct tables *tables, const char *string)
{
	json_add_number(&tables->export->json, NULL,
			strings_add(&tables->strings, text_of(string)));
}

/* Returns `rows`. */
static size_t table_open(struct json_writer *json, const char *key, size_t rows)
{
	json_open(json, key, '{');
	json_add_number(json, "length", rows);
	return rows;
}

/* Closes the table before it. */
static size_t table_next(struct json_writer *json, const char *key, size_t rows)
{
	json_close(json, "}");
	return table_open(json, key, rows);
}

/* A column of `rows` rows, in which `add` adds the value of row `i`. */
#define COLUMN(key, add)                                                                           \
	do {                                                                                       \
		json_break_line(&export->json);                                                    \
		json_open(&export->json, key, '[');                                                \
		for (size_t i = 0; i < rows; i++, export_flush(export))                            \
			add;                                                                       \
		json_close(&export->json, "]");                                                    \
	} while (0)

/* Columns that perch has nothing for. `keys` has spaces between them. */
static void constants_add(struct export *export, size_t rows, const char *keys, const char *value)
{
	for (struct text rest = text_of(keys), key; text_word(&rest, &key);) {
		AUTO_FREE char *name = text_copy(key);

		COLUMN(name, json_add_raw(&export->json, NULL, value));
	}
}

static uint64_t mean_duration(const struct tables *tables)
{
	size_t count = tables->export->samples.count;
	uint64_t sum = 0;

	if (!tables->durations || !count)
		return NS_PER_MS;
	for (size_t i = 0; i < count; i++)
		sum += tables->durations[i];
	return MAX_OF(sum / count, 1);
}

static bool weighs_time(const struct tables *tables)
{
	return tables->durations && !tables->export->options->counts_samples;
}

/*
 * In millionths. The viewer knows only milliseconds and samples, so a count is scaled until the
 * weights add up to the number of samples.
 */
static uint64_t weight_of(const struct tables *tables, const struct moment *sample)
{
	const struct export *export = tables->export;

	if (weighs_time(tables))
		return tables->durations[sample - export->samples.items];
	if (export->options->counts_samples || !tables->mean_period)
		return NS_PER_MS;
	return (uint64_t)((double)sample->weight.period / tables->mean_period * NS_PER_MS + 0.5);
}

static void meta_add(const struct tables *tables)
{
	struct export *export = tables->export;
	struct json_writer *json = &export->json;

	json_open(json, "meta", '{');
	json_add_raw(json, NULL,
		     "\"version\":30,\"preprocessedProfileVersion\":60,"
		     "\"startTime\":0,\"processType\":0,\"stackwalk\":1,\"markerSchema\":[],"
		     "\"symbolicated\":true,\"symbolicationNotSupported\":true,"
		     "\"usesOnlyOneStackType\":true,\"sourceCodeIsNotOnSearchfox\":true,"
		     "\"importedFrom\":\"perch\"");
	json_add_string(json, "product", export->options->title);
	json_add_fraction(json, "interval", mean_duration(tables), MILLISECOND_DIGITS);
	json_open(json, "categories", '[');
	for (size_t kind = 0; kind < FLAME_KIND_COUNT; kind++) {
		json_open(json, NULL, '{');
		json_add_string(json, "name",
				kind == FLAME_THREAD ? "other" : flame_styles[kind].name);
		json_add_string(json, "color", colours[kind]);
		json_add_raw(json, "subcategories", "[\"Other\"]");
		json_close(json, "}");
	}
	json_close(json, "]}");
}

static void thread_add(struct tables *tables, const struct export_thread *thread)
{
	struct export *export = tables->export;
	const struct sample_key *key = thread->key;
	const struct moment *samples = thread->first;
	uint64_t start = export->profile->timeline->first;
	struct json_writer *json = &export->json;

	json_break_line(json);
	json_open(json, NULL, '{');
	json_add_string(json, "name", key->comm);
	if (key->pid == key->tid)
		json_add_string(json, "processName", key->comm);
	json_add_format(json, "pid", "\"%d\"", (int)key->pid);
	json_add_signed(json, "tid", (int)key->tid);
	json_add_bool(json, "isMainThread", key->pid == key->tid);
	json_add_raw(json, NULL,
		     "\"processType\":\"default\",\"processStartupTime\":0,"
		     "\"processShutdownTime\":null,\"registerTime\":0,"
		     "\"unregisterTime\":null,\"pausedRanges\":[]");
	size_t rows = table_open(json, "markers", 0);

	constants_add(export, rows, "data name startTime endTime phase category", "");
	rows = table_next(json, "samples", (size_t)(thread->end - samples));
	json_add_string(json, "weightType", weighs_time(tables) ? "tracing-ms" : "samples");
	COLUMN("stack", json_add_number(json, NULL, stack_of(tables, &samples[i])));
	COLUMN("time", json_add_fraction(json, NULL, samples[i].time - start, MILLISECOND_DIGITS));
	COLUMN("weight",
	       json_add_fraction(json, NULL, weight_of(tables, &samples[i]), MILLISECOND_DIGITS));
	json_close(json, "}}");
}

static void stacks_add(const struct tables *tables)
{
	struct export *export = tables->export;
	const struct pair *stacks = tables->stacks.all.items, *frames = tables->frames.all.items;
	struct json_writer *json = &export->json;
	size_t rows = table_open(json, "stackTable", tables->stacks.all.count);

	COLUMN("prefix", index_add_or(json, stacks[i].first, "null"));
	COLUMN("frame", json_add_number(json, NULL, stacks[i].second));
	rows = table_next(json, "frameTable", tables->frames.all.count);
	COLUMN("func", json_add_number(json, NULL, frames[i].first));
	COLUMN("category", json_add_number(json, NULL, frames[i].second % FLAME_KIND_COUNT));
	COLUMN("line",
	       index_add_or(json, frames[i].second / FLAME_KIND_COUNT ?: INDEX_NONE, "null"));
	constants_add(export, rows, "address", "-1");
	constants_add(export, rows, "inlineDepth subcategory innerWindowID", "0");
	constants_add(export, rows, "nativeSymbol column", "null");
	rows = table_next(json, "nativeSymbols", 0);
	constants_add(export, rows, "libIndex address name functionSize", "");
}

static void names_add(struct tables *tables)
{
	struct export *export = tables->export;
	const struct export_function *functions = export->functions.items;
	struct json_writer *json = &export->json;
	size_t rows = table_next(json, "funcTable", export->functions.count);

	COLUMN("name", string_add(tables, functions[i].name));
	COLUMN("resource",
	       index_add_or(json, row_of(&tables->resources, functions[i].module), "-1"));
	COLUMN("source",
	       index_add_or(json, row_of(&tables->sources, tables->files.items[i]), "null"));
	constants_add(export, rows, "isJS relevantForJS", "false");
	constants_add(export, rows, "lineNumber columnNumber", "null");
	rows = table_next(json, "resourceTable", tables->resources.entries.count);
	COLUMN("name",
	       string_add(
		       tables,
		       ((const struct module *)tables->resources.entries.items[i].pointer)->name));
	constants_add(export, rows, "type", "1"); /* a library */
	constants_add(export, rows, "lib host", "null");
	rows = table_next(json, "sources", tables->sources.entries.count);
	COLUMN("filename", string_add(tables, tables->sources.entries.items[i].pointer));
	constants_add(export, rows, "uuid", "null");
	json_close(json, "}");
	rows = tables->strings.texts.count;
	COLUMN("stringArray", json_add_text(json, NULL, tables->strings.texts.items[i]));
	json_close(json, "}}\n");
}

void firefox_format(struct export *export)
{
	struct tables tables = { .export = export,
				 .count_stacks = memory_new(export->profile->counts.count,
							    sizeof(uint32_t)) };

	export_sort(export);
	tables.durations = durations_are_known(export->event) ? durations_of(export) : NULL;
	vector_each(sample, &export->samples)
		tables.mean_period += (double)sample->weight.period / (double)export->samples.count;
	json_open(&export->json, NULL, '{');
	meta_add(&tables);
	json_add_raw(&export->json, "libs", "[]");
	json_open(&export->json, "threads", '[');
	vector_each(thread, &export->threads)
		thread_add(&tables, thread);
	json_close(&export->json, "]");
	json_open(&export->json, "shared", '{');
	stacks_add(&tables);
	names_add(&tables);
	strings_free(&tables.strings);
	pairs_free(&tables.stacks);
	pairs_free(&tables.frames);
	map_free(&tables.resources);
	map_free(&tables.sources);
	vector_free(&tables.files);
	free(tables.count_stacks);
	free(tables.durations);
}
