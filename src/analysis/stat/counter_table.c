#include "analysis/stat/counter_table.h"

#include <math.h>
#include <unistd.h>

#include "base/os/file.h"
#include "pmu/pmu.h"

void counter_prepare(struct event_spec *event, bool inherits)
{
	struct event_attr *attr = &event->attr;

	attr->read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
	attr->sample_type = PERF_SAMPLE_IDENTIFIER;
	attr->sample_period = attr->freq = attr->sample_max_stack = 0;
	if (!(event->given & GIVEN_INHERIT))
		attr->inherit = inherits;
}

static bool happens_only_in_kernel(const struct event_attr *attr)
{
	return attr->type == PERF_TYPE_TRACEPOINT ||
	       (attr->type == PERF_TYPE_SOFTWARE &&
		(attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
		 attr->config == PERF_COUNT_SW_CPU_MIGRATIONS ||
		 attr->config == PERF_COUNT_SW_CGROUP_SWITCHES));
}

/* How many events one name gave, on uncore PMUs and on kinds of core. */
struct twins {
	unsigned instances, kinds;
};

static bool is_of_one_kind(const struct event_spec *spec)
{
	return spec->cpus && spec->pmu && spec->pmu->is_core;
}

/* "cycles:u" for "cpu_atom/cycles/u". */
static char *merged_name(const struct event_spec *spec)
{
	const char *first = strchr(spec->name, '/'), *last = strrchr(spec->name, '/');

	if (first == last)
		return string_copy(spec->name);
	return string_format("%.*s%s%s", (int)(last - first - 1), first + 1, last[1] ? ":" : "",
			     last + 1);
}

/* Returns the position of an event's series. `known` has them by origin and name, plus 1. */
static size_t series_find(struct counter_table *table, struct map *known,
			  const struct opened_event *event, struct twins twins)
{
	const struct event_spec *spec = event->spec;
	bool names_pmu =
		(table->aggregation == BY_CPU || table->splits_pmus) && twins.instances > 1;
	bool is_merged = table->merges_cores && twins.kinds > 1;
	AUTO_FREE char *name = names_pmu ? string_format("%s [%s]", spec->name, spec->pmu_name) :
			       is_merged ? merged_name(spec) :
					   string_copy(spec->name);
	struct map_entry *entry = map_insert(known, hash_bytes(name, strlen(name), spec->origin));
	bool is_first = !entry->number;

	entry->number = is_first ? known->entries.count : entry->number;
	if (entry->number > table->series.count)
		vector_push(&table->series,
			    (struct series){ spec, arena_string(&table->arena, text_of(name)),
					     event->cgroup });
	struct series *series = &table->series.items[entry->number - 1];

	series->sources = is_first ? 1 : series->sources + 1;
	series->is_merged = is_merged;
	series->is_per_core =
		spec->is_per_core && table->aggregation == BY_CPU && !table->repeats_cores;
	series->is_unsupported |= event->is_unsupported;
	series->needs_privilege |= event->lost_kernel && happens_only_in_kernel(&spec->attr);
	return entry->number - 1;
}

static struct counter_row *row_find(struct counter_table *table, uint64_t key, const char *label)
{
	struct map_entry *entry = map_insert(&table->rows_by_key, key);

	if (!entry->pointer) {
		struct counter_row *row = memory_new(
			1, sizeof(*row) + table->series.count * sizeof(struct counter_cell));

		row->key = key;
		row->label = arena_string(&table->arena, text_of(label));
		entry->pointer = row;
		vector_push(&table->rows, row);
	}
	return entry->pointer;
}

bool aggregation_knows(enum aggregation aggregation, const struct cpu_place *place)
{
	if (aggregation == BY_NODE)
		return place->node >= 0;
	return aggregation >= BY_CPU || (place->numbers[LEVEL_SOCKET] >= 0 &&
					 (aggregation != BY_CLUSTER || place->cluster >= 0) &&
					 (aggregation != BY_CACHE || place->cache_level));
}

static struct cpu_place place_of(const struct counter_table *table, int cpu)
{
	if (table->places)
		return table->places[MAX_OF(cpu, 0)];
	return table->aggregation > BY_CORE && table->aggregation < BY_CPU ?
		       cpu_place_read_all(cpu, table->cache_level) :
		       cpu_place_read(cpu);
}

/* Adds the name of the part of the machine that holds a CPU, and returns its key. */
static uint64_t part_describe(enum aggregation aggregation, struct cpu_place place,
			      struct buffer *label)
{
	enum topology_level level =
		aggregation > BY_CORE ? LEVEL_DIE : (enum topology_level)aggregation;

	if (aggregation == BY_NODE) {
		buffer_format(label, "N%d", place.node);
		return (uint64_t)place.node;
	}
	for (unsigned i = 0; i <= level; i++)
		buffer_format(label, "%s%c%d", i ? "-" : "", "SDC"[i], place.numbers[i]);
	if (aggregation <= BY_CORE)
		return cpu_place_key(place, level);
	if (aggregation == BY_CLUSTER)
		buffer_format(label, "-CLS%d", place.cluster);
	else
		buffer_format(label, "-L%d-ID%d", place.cache_level, place.cache);
	place.numbers[LEVEL_CORE] = aggregation == BY_CLUSTER ? place.cluster : place.cache;
	return cpu_place_key(place, LEVEL_CORE);
}

static struct counter_row *cpu_row_add(struct counter_table *table, int cpu)
{
	AUTO_BUFFER struct buffer label = { 0 };
	uint64_t key = (uint64_t)cpu;

	if (table->aggregation == BY_CPU)
		buffer_format(&label, "CPU%d", cpu);
	else
		key = part_describe(table->aggregation, place_of(table, cpu), &label);
	return row_find(table, key, buffer_string(&label));
}

static char *thread_name(const struct counter_table *table, pid_t tid)
{
	if (table->thread_names)
		return string_copy(map_get(table->thread_names, (uint64_t)tid) ?: "");
	return file_read_value("/proc/%d/comm", tid);
}

static struct counter_row *row_of(struct counter_table *table, int cpu, pid_t tid)
{
	if (table->aggregation == BY_NOTHING)
		return row_find(table, 0, "");
	if (table->aggregation == BY_THREAD) {
		struct counter_row *row = map_get(&table->rows_by_key, (uint64_t)tid);
		AUTO_FREE char *name = row || tid < 0 ? NULL : thread_name(table, tid);
		AUTO_FREE char *label = string_format("%s-%d", name ?: "", tid);

		return row_find(table, (uint64_t)tid, tid < 0 ? "system" : label);
	}
	struct map_entry *entry = map_insert(&table->rows_by_cpu, (uint64_t)cpu);

	if (!entry->pointer) {
		struct counter_row *row = cpu_row_add(table, cpu);

		row->cpu_count++;
		entry->pointer = row;
	}
	return entry->pointer;
}

/* The cell of the first CPU of a core, which `cores` has by key, takes the counts of them all. */
static struct counter_cell *core_cell(struct counter_table *table, struct map *cores, int cpu,
				      size_t series)
{
	AUTO_BUFFER struct buffer label = { 0 };
	struct counter_row *row = row_of(table, cpu, -1);
	struct map_entry *core =
		map_insert(cores, part_describe(BY_CORE, place_of(table, cpu), &label));

	row->core_label = row->core_label ?: arena_string(&table->arena, buffer_text(&label));
	if (core->pointer && table->repeats_cores) {
		row->cells[series].is_present = true;
		vector_push(&table->copies,
			    (struct cell_copy){ &row->cells[series], core->pointer });
	}
	core->pointer = core->pointer ?: &row->cells[series];
	return core->pointer;
}

/* `tasks` has the first source of each merged series and task, plus 1. */
static void sources_add(struct counter_table *table, const struct counters *counters,
			size_t position, size_t series, struct map *tasks)
{
	const struct opened_event *event = &counters->events.items[position];
	const struct event_spec *spec = event->spec;
	CLEANUP(map_free) struct map packages = { 0 }, cores = { 0 };

	vector_each(counter, &event->counters) {
		struct counter_source source = {
			.counter = *counter,
			.event = position,
			.spec = spec,
			.cell = spec->is_per_core && table->aggregation == BY_CPU ?
					core_cell(table, &cores, counter->cpu, series) :
					&row_of(table, counter->cpu, counter->tid)->cells[series],
			.needs_privilege = table->series.items[series].needs_privilege,
			.first_kind = table->sources.count,
		};

		/* A PMU with a list of CPUs has already chosen one for each of its counters. */
		if (spec->is_per_package && !spec->is_system_wide && counter->cpu >= 0 &&
		    map_insert(&packages, cpu_place_key(cpu_place_read(counter->cpu), LEVEL_DIE))
			    ->number++)
			continue;
		if (table->series.items[series].is_merged && counter->cpu < 0) {
			struct map_entry *first =
				map_insert(tasks, (uint64_t)series << 32 | (uint32_t)counter->tid);

			first->number = first->number ?: table->sources.count + 1;
			source.first_kind = first->number - 1;
		}
		source.cell->is_present = true;
		vector_push(&table->sources, source);
	}
}

static int row_compare(const void *left, const void *right)
{
	return COMPARE((*(struct counter_row *const *)left)->key,
		       (*(struct counter_row *const *)right)->key);
}

/* An event without counters is shown too: in every row, or a tool's time in the first. */
static void gaps_fill(struct counter_table *table)
{
	for (size_t i = 0; i < table->series.count; i++) {
		bool is_shown = false;

		vector_each(row, &table->rows)
			is_shown |= (*row)->cells[i].is_present;
		vector_each(row, &table->rows)
			(*row)->cells[i].is_present |=
				!is_shown &&
				(row == table->rows.items || !table->series.items[i].spec->tool);
	}
}

void counter_table_attach(struct counter_table *table, const struct counters *counters,
			  const struct target *target)
{
	AUTO_VECTOR VECTOR(size_t) positions = { 0 };
	CLEANUP(map_free) struct map known = { 0 }, tasks = { 0 };
	size_t last_origin = 0;

	vector_each(event, &counters->events)
		last_origin = MAX_OF(last_origin, event->spec->origin);
	AUTO_FREE struct twins *twins = memory_new(last_origin + 1, sizeof(*twins));

	vector_each(event, &counters->events) {
		twins[event->spec->origin].instances += event->spec->is_system_wide;
		twins[event->spec->origin].kinds += is_of_one_kind(event->spec);
	}
	vector_each(event, &counters->events)
		vector_push(&positions,
			    series_find(table, &known, event, twins[event->spec->origin]));
	if (target->is_system_wide) {
		cpu_set_each(cpu, &target->cpus)
			row_of(table, cpu, -1);
	}
	vector_each(thread, &target->threads.entries)
		row_of(table, -1, (pid_t)thread->key);
	table->sources.count = table->copies.count = 0;
	for (size_t i = 0; i < positions.count; i++)
		sources_add(table, counters, i, positions.items[i], &tasks);
	vector_sort(&table->rows, row_compare);
	gaps_fill(table);
}

static void source_read(struct counter_table *table, struct counter_source *source)
{
	const struct counter_reading *now = &source->latest, *before = &source->previous;
	struct counter_reading *sum = &table->sources.items[source->first_kind].change;

	/* A pinned event that did not fit reads as the end of a file. */
	if (source->counter.fd >= 0)
		source->has_reading =
			read(source->counter.fd, &source->latest, sizeof(*now)) == sizeof(*now);
	source->change = (struct counter_reading){ 0 };
	if (!source->has_reading)
		return;
	/* A task is on one kind of core at a time, so each kind is enabled throughout. */
	sum->enabled = MAX_OF(sum->enabled, now->enabled - before->enabled);
	sum->running += now->running - before->running;
	sum->count += now->count - (source->spec->is_snapshot ? 0 : before->count);
	source->previous = *now;
}

/* Each counter is scaled by its own share, since CPUs and threads multiplex differently. */
static void source_add(struct counter_source *source, bool scales)
{
	uint64_t running = source->change.running,
		 enabled = MAX_OF(source->change.enabled, running);
	double count = (double)source->change.count;

	if (scales && running && running < enabled && !source->spec->is_snapshot)
		count = round(count * (double)enabled / (double)running);
	source->cell->pending += count;
	source->cell->has_run |= running || count > 0;
	/* A task that slept throughout had no events; one that got no counter may have had any. */
	source->cell->is_known |= running || count > 0 || !enabled;
	source->cell->enabled += enabled;
	source->cell->running += running;
}

void counter_table_measure(struct counter_table *table, const double tools[TOOL_SYSTEM_TIME + 1])
{
	vector_each(source, &table->sources)
		source_read(table, source);
	vector_each(source, &table->sources) {
		if (source->has_reading && source == &table->sources.items[source->first_kind])
			source_add(source, !table->skips_scaling);
	}
	vector_each(source, &table->sources) {
		if (source->cell->is_known)
			running_stats_add(&source->cell->counts, source->cell->pending);
		source->cell->is_known = false;
		source->cell->pending = 0;
	}
	vector_each(copy, &table->copies)
		*copy->to = *copy->from;
	for (enum event_tool tool = TOOL_DURATION; tool <= TOOL_SYSTEM_TIME; tool++)
		if (tools[tool] >= 0)
			running_stats_add(&table->tools[tool], tools[tool]);
	table->measurements++;
}

void counter_table_clear(struct counter_table *table, bool from_start)
{
	vector_each(source, &table->sources) {
		*source->cell = (struct counter_cell){ .is_present = true };
		if (from_start)
			source->previous = (struct counter_reading){ 0 };
	}
	memset(table->tools, 0, sizeof(table->tools));
	table->measurements = 0;
}

void counter_table_free(struct counter_table *table)
{
	vector_each(row, &table->rows)
		free(*row);
	vector_free(&table->rows);
	vector_free(&table->series);
	vector_free(&table->sources);
	vector_free(&table->copies);
	map_free(&table->rows_by_key);
	map_free(&table->rows_by_cpu);
	arena_free(&table->arena);
}

struct value counter_table_value(const struct counter_table *table, const struct counter_row *row,
				 size_t position)
{
	const struct series *series = &table->series.items[position];
	const struct counter_cell *cell = &row->cells[position];
	enum event_tool tool = series->spec->tool;
	const struct running_stats *counts = tool ? &table->tools[tool] : &cell->counts;

	if (series->is_unsupported)
		return (struct value){ .state = VALUE_NOT_SUPPORTED };
	if (!(tool ? counts->count : cell->has_run) ||
	    (series->needs_privilege && counts->mean == 0))
		return (struct value){ .state = VALUE_NOT_COUNTED };
	return (struct value){ counts->mean };
}
