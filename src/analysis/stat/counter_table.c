#include "analysis/stat/counter_table.h"

#include <math.h>
#include <unistd.h>

#include "base/os/file.h"
#include "pmu/topology.h"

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

/* Returns the position of an event's series. `known` has them by origin and name, plus 1. */
static size_t series_find(struct counter_table *table, struct map *known,
			  const struct opened_event *event, bool has_twin)
{
	const struct event_spec *spec = event->spec;
	bool names_pmu = table->aggregation == BY_CPU && has_twin;
	AUTO_FREE char *name = names_pmu ? string_format("%s [%s]", spec->name, spec->pmu_name) :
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

static struct counter_row *cpu_row_add(struct counter_table *table, int cpu)
{
	AUTO_BUFFER struct buffer label = { 0 };

	if (table->aggregation == BY_CPU) {
		buffer_format(&label, "CPU%d", cpu);
		return row_find(table, (uint64_t)cpu, buffer_string(&label));
	}
	enum topology_level level = (enum topology_level)table->aggregation;
	struct cpu_place place = cpu_place_read(cpu);

	for (unsigned i = 0; i <= level; i++)
		buffer_format(&label, "%s%c%d", i ? "-" : "", "SDC"[i], place.numbers[i]);
	return row_find(table, cpu_place_key(place, level), buffer_string(&label));
}

static struct counter_row *row_of(struct counter_table *table, int cpu, pid_t tid)
{
	if (table->aggregation == BY_NOTHING)
		return row_find(table, 0, "");
	if (table->aggregation == BY_THREAD) {
		struct counter_row *row = map_get(&table->rows_by_key, (uint64_t)tid);
		AUTO_FREE char *name =
			row || tid < 0 ? NULL : file_read_value("/proc/%d/comm", tid);
		AUTO_FREE char *label = string_format("%s-%d", name ? name : "", tid);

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

static void sources_add(struct counter_table *table, const struct opened_event *event,
			size_t series)
{
	const struct event_spec *spec = event->spec;
	CLEANUP(map_free) struct map packages = { 0 };

	vector_each(counter, &event->counters) {
		struct counter_cell *cell =
			&row_of(table, counter->cpu, counter->tid)->cells[series];

		/* A PMU with a list of CPUs has already chosen one for each of its counters. */
		if (spec->is_per_package && !spec->is_system_wide && counter->cpu >= 0 &&
		    map_insert(&packages, cpu_place_key(cpu_place_read(counter->cpu), LEVEL_DIE))
			    ->number++)
			continue;
		cell->is_present = true;
		vector_push(&table->sources, (struct counter_source){ counter->fd, spec, cell });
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
	CLEANUP(map_free) struct map known = { 0 }, instances = { 0 };

	vector_each(event, &counters->events)
		map_insert(&instances, event->spec->origin)->number += event->spec->is_system_wide;
	vector_each(event, &counters->events)
		vector_push(&positions,
			    series_find(table, &known, event,
					map_find(&instances, event->spec->origin)->number > 1));
	if (target->is_system_wide) {
		cpu_set_each(cpu, &target->cpus)
			row_of(table, cpu, -1);
	}
	vector_each(thread, &target->threads.entries)
		row_of(table, -1, (pid_t)thread->key);
	table->sources.count = 0;
	for (size_t i = 0; i < positions.count; i++)
		sources_add(table, &counters->events.items[i], positions.items[i]);
	vector_sort(&table->rows, row_compare);
	gaps_fill(table);
}

/* Each counter is scaled by its own share, since CPUs and threads multiplex differently. */
static void source_read(struct counter_source *source, bool scales)
{
	uint64_t now[3];

	/* A pinned event that did not fit reads as the end of a file. */
	if (read(source->fd, now, sizeof(now)) != sizeof(now))
		return;
	double count = (double)(now[0] - (source->spec->is_snapshot ? 0 : source->previous[0]));
	uint64_t enabled = now[1] - source->previous[1], running = now[2] - source->previous[2];

	memcpy(source->previous, now, sizeof(now));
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
		source_read(source, !table->skips_scaling);
	vector_each(source, &table->sources) {
		if (source->cell->is_known)
			running_stats_add(&source->cell->counts, source->cell->pending);
		source->cell->is_known = false;
		source->cell->pending = 0;
	}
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
			memset(source->previous, 0, sizeof(source->previous));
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
