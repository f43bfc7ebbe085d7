/*
 * The Firefox Profiler's "processed" format, whose tables are objects with a list for each column.
 * The viewer upgrades every earlier version. 60 is the first in which threads share the tables.
 */
#include "view/durations.h"
#include "view/flame.h"

#define MILLISECOND_DIGITS 6

static const char *const colours[FLAME_KIND_COUNT] = {
	[FLAME_USER] = "yellow", [FLAME_INLINED] = "lightblue", [FLAME_KERNEL] = "orange",
	[FLAME_JIT] = "green",   [FLAME_TRUNCATED] = "red",     [FLAME_WAITING] = "blue",
	[FLAME_THREAD] = "grey", /* the viewer needs a grey one, for its default */
};

struct tables {
	struct export *export;
	struct strings strings;
	struct pairs stacks; /* (prefix, frame) */
	struct pairs frames; /* (function, line * FLAME_KIND_COUNT + kind) */
	struct map resources, sources; /* their entries point to modules and files */
	VECTOR(const char *) files; /* of each function, or NULL */
	uint32_t *tally_stacks; /* plus 1 */
	uint64_t *durations; /* of each sample, or NULL */
	double mean_period;
};

static uint32_t frame_of(struct tables *tables, uint32_t number)
{
	const struct place *place = export_place(tables->export, number);
	uint32_t function = export_function(tables->export, number);

	vector_extend(&tables->files, (size_t)function + 1);
	const char **file = &tables->files.items[function];

	/* The viewer gives a function one file, in which the lines of another would mislead. */
	*file = *file ?: place->file;
	uint32_t line = *file == place->file && place->line < UINT32_MAX / FLAME_KIND_COUNT ?
				place->line :
				0;
	uint32_t detail = line * FLAME_KIND_COUNT + flame_kind_of(place);

	return pairs_add(&tables->frames, hash_pair(function, detail), function, detail);
}

static uint32_t stack_of(struct tables *tables, const struct moment *sample)
{
	uint32_t stack = INDEX_NONE;

	if (tables->tally_stacks[sample->tally])
		return tables->tally_stacks[sample->tally] - 1;
	export_stack(tables->export, sample);
	vector_each(place, &tables->export->stack) {
		uint32_t frame = frame_of(tables, *place);

		stack = pairs_add(&tables->stacks, hash_pair(stack, frame), stack, frame);
	}
	tables->tally_stacks[sample->tally] = stack + 1;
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

static void index_add_or(struct export *export, uint32_t index, const char *none)
{
	if (index == INDEX_NONE)
		buffer_add_string(&export->out, none);
	else
		export_add_number(export, "", index);
}

static void string_add(struct tables *tables, const char *string)
{
	export_add_number(tables->export, "", strings_add(&tables->strings, text_of(string)));
}

/* A table's length, or a column in which `add` adds the value of row `i`. */
#define TABLE(start, count)                                                                        \
	do {                                                                                       \
		rows = (count);                                                                    \
		export_add_number(export, start "{\"length\":", rows);                             \
	} while (0)
#define COLUMN(key, add)                                                                           \
	do {                                                                                       \
		buffer_add_string(&export->out, ",\n\"" key "\":[");                               \
		for (size_t i = 0; i < rows; i++) {                                                \
			buffer_add_string(&export->out, i ? "," : "");                             \
			add;                                                                       \
		}                                                                                  \
		buffer_add_char(&export->out, ']');                                                \
	} while (0)

/* Columns that perch has nothing for. `keys` has spaces between them. */
static void constants_add(struct export *export, size_t rows, const char *keys, const char *value)
{
	for (struct text rest = text_of(keys), key; text_word(&rest, &key);) {
		buffer_format(&export->out, ",\n\"%.*s\":[", TEXT_ARGS(key));
		for (size_t i = 0; i < rows; i++) {
			buffer_add_string(&export->out, i ? "," : "");
			buffer_add_string(&export->out, value);
			export_flush(export);
		}
		buffer_add_char(&export->out, ']');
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

	export_add_text(export,
			"{\"meta\":{\"version\":30,\"preprocessedProfileVersion\":60,"
			"\"startTime\":0,\"processType\":0,\"stackwalk\":1,\"markerSchema\":[],"
			"\"symbolicated\":true,\"symbolicationNotSupported\":true,"
			"\"usesOnlyOneStackType\":true,\"sourceCodeIsNotOnSearchfox\":true,"
			"\"importedFrom\":\"perch\",\"product\":",
			export->options->title);
	export_add_fraction(export, ",\"interval\":", mean_duration(tables), MILLISECOND_DIGITS);
	for (size_t kind = 0; kind < FLAME_KIND_COUNT; kind++) {
		export_add_text(export, kind ? ",{\"name\":" : ",\"categories\":[{\"name\":",
				kind == FLAME_THREAD ? "other" : flame_styles[kind].name);
		export_add_text(export, ",\"color\":", colours[kind]);
		buffer_add_string(&export->out, ",\"subcategories\":[\"Other\"]}");
	}
	buffer_add_string(&export->out, "]},\"libs\":[],\"threads\":[");
}

static void thread_add(struct tables *tables, const struct export_thread *thread)
{
	struct export *export = tables->export;
	const struct origin *origin = thread->origin;
	const struct moment *samples = thread->first;
	uint64_t start = export->profile->timeline->first;
	size_t rows;

	export_add_text(export, "\n{\"name\":", origin->comm);
	if (origin->pid == origin->tid)
		export_add_text(export, ",\"processName\":", origin->comm);
	buffer_format(&export->out,
		      ",\"pid\":\"%d\",\"tid\":%d,\"isMainThread\":%s,\"processType\":\"default\","
		      "\"processStartupTime\":0,\"processShutdownTime\":null,\"registerTime\":0,"
		      "\"unregisterTime\":null,\"pausedRanges\":[]",
		      (int)origin->pid, (int)origin->tid,
		      origin->pid == origin->tid ? "true" : "false");
	TABLE(",\"markers\":", 0);
	constants_add(export, rows, "data name startTime endTime phase category", "");
	TABLE("},\"samples\":", (size_t)(thread->end - samples));
	export_add_text(export, ",\"weightType\":", weighs_time(tables) ? "tracing-ms" : "samples");
	COLUMN("stack", export_add_number(export, "", stack_of(tables, &samples[i])));
	COLUMN("time",
	       export_add_fraction(export, "", samples[i].time - start, MILLISECOND_DIGITS));
	COLUMN("weight",
	       export_add_fraction(export, "", weight_of(tables, &samples[i]), MILLISECOND_DIGITS));
	buffer_add_string(&export->out, "}}");
}

static void stacks_add(const struct tables *tables)
{
	struct export *export = tables->export;
	const struct pair *stacks = tables->stacks.all.items, *frames = tables->frames.all.items;
	size_t rows;

	TABLE("],\"shared\":{\"stackTable\":", tables->stacks.all.count);
	COLUMN("prefix", index_add_or(export, stacks[i].first, "null"));
	COLUMN("frame", export_add_number(export, "", stacks[i].second));
	TABLE("},\"frameTable\":", tables->frames.all.count);
	COLUMN("func", export_add_number(export, "", frames[i].first));
	COLUMN("category", export_add_number(export, "", frames[i].second % FLAME_KIND_COUNT));
	COLUMN("line",
	       index_add_or(export, frames[i].second / FLAME_KIND_COUNT ?: INDEX_NONE, "null"));
	constants_add(export, rows, "address", "-1");
	constants_add(export, rows, "inlineDepth subcategory innerWindowID", "0");
	constants_add(export, rows, "nativeSymbol column", "null");
	TABLE("},\"nativeSymbols\":", 0);
	constants_add(export, rows, "libIndex address name functionSize", "");
}

static void names_add(struct tables *tables)
{
	struct export *export = tables->export;
	const struct export_function *functions = export->functions.items;
	size_t rows;

	TABLE("},\"funcTable\":", export->functions.count);
	COLUMN("name", string_add(tables, functions[i].name));
	COLUMN("resource",
	       index_add_or(export, row_of(&tables->resources, functions[i].module), "-1"));
	COLUMN("source",
	       index_add_or(export, row_of(&tables->sources, tables->files.items[i]), "null"));
	constants_add(export, rows, "isJS relevantForJS", "false");
	constants_add(export, rows, "lineNumber columnNumber", "null");
	TABLE("},\"resourceTable\":", tables->resources.entries.count);
	COLUMN("name",
	       string_add(
		       tables,
		       ((const struct module *)tables->resources.entries.items[i].pointer)->name));
	constants_add(export, rows, "type", "1"); /* a library */
	constants_add(export, rows, "lib host", "null");
	TABLE("},\"sources\":", tables->sources.entries.count);
	COLUMN("filename", string_add(tables, tables->sources.entries.items[i].pointer));
	constants_add(export, rows, "uuid", "null");
	buffer_add_char(&export->out, '}');
	rows = tables->strings.texts.count;
	COLUMN("stringArray", export_add_text(export, "", tables->strings.texts.items[i].data));
	buffer_add_string(&export->out, "}}\n");
}

void firefox_format(struct export *export)
{
	struct tables tables = { export, .tally_stacks = memory_new(export->profile->tallies.count,
								    sizeof(uint32_t)) };

	export_sort(export);
	tables.durations = durations_are_known(export->event) ? durations_of(export) : NULL;
	vector_each(sample, &export->samples)
		tables.mean_period += (double)sample->weight.period / (double)export->samples.count;
	meta_add(&tables);
	vector_each(thread, &export->threads) {
		buffer_add_string(&export->out, thread == export->threads.items ? "" : ",");
		thread_add(&tables, thread);
	}
	stacks_add(&tables);
	names_add(&tables);
	strings_free(&tables.strings);
	pairs_free(&tables.stacks);
	pairs_free(&tables.frames);
	map_free(&tables.resources);
	map_free(&tables.sources);
	vector_free(&tables.files);
	free(tables.tally_stacks);
	free(tables.durations);
}
