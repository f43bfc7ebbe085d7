#include "analysis/stat/counter_table.h"

#include <math.h>
#include <unistd.h>

#include "base/os/file.h"
#include "pmu/topology.h"

void tally_prepare(struct event_spec *event, bool inherits)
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
static size_t series_find(struct tally *tally, struct map *known, const struct opened_event *event,
			  bool has_twin)
{
	const struct event_spec *spec = event->spec;
	bool names_pmu = tally->aggregation == BY_CPU && has_twin;
	AUTO_FREE char *name = names_pmu ? string_format("%s [%s]", spec->name, spec->pmu_name) :
					   string_copy(spec->name);
	struct map_entry *entry = map_insert(known, hash_bytes(name, strlen(name), spec->origin));
	bool is_first = !entry->number;

	entry->number = is_first ? known->entries.count : entry->number;
	if (entry->number > tally->series.count)
		vector_push(&tally->series,
			    (struct series){ spec, arena_string(&tally->arena, text_of(name)),
					     event->cgroup });
	struct series *series = &tally->series.items[entry->number - 1];

	series->sources = is_first ? 1 : series->sources + 1;
	series->is_unsupported |= event->is_unsupported;
	series->needs_privilege |= event->lost_kernel && happens_only_in_kernel(&spec->attr);
	return entry->number - 1;
}

static struct tally_row *row_find(struct tally *tally, uint64_t key, const char *label)
{
	struct map_entry *entry = map_insert(&tally->rows_by_key, key);

	if (!entry->pointer) {
		struct tally_row *row =
			memory_new(1, sizeof(*row) + tally->series.count * sizeof(struct cell));

		row->key = key;
		row->label = arena_string(&tally->arena, text_of(label));
		entry->pointer = row;
		vector_push(&tally->rows, row);
	}
	return entry->pointer;
}

static struct tally_row *cpu_row_add(struct tally *tally, int cpu)
{
	AUTO_BUFFER struct buffer label = { 0 };

	if (tally->aggregation == BY_CPU) {
		buffer_format(&label, "CPU%d", cpu);
		return row_find(tally, (uint64_t)cpu, buffer_string(&label));
	}
	enum topology_level level = (enum topology_level)tally->aggregation;
	struct cpu_place place = cpu_place_read(cpu);

	for (unsigned i = 0; i <= level; i++)
		buffer_format(&label, "%s%c%d", i ? "-" : "", "SDC"[i], place.numbers[i]);
	return row_find(tally, cpu_place_key(place, level), buffer_string(&label));
}

static struct tally_row *row_of(struct tally *tally, int cpu, pid_t tid)
{
	if (tally->aggregation == BY_NOTHING)
		return row_find(tally, 0, "");
	if (tally->aggregation == BY_THREAD) {
		struct tally_row *row = map_get(&tally->rows_by_key, (uint64_t)tid);
		AUTO_FREE char *name =
			row || tid < 0 ? NULL : file_read_value("/proc/%d/comm", tid);
		AUTO_FREE char *label = string_format("%s-%d", name ? name : "", tid);

		return row_find(tally, (uint64_t)tid, tid < 0 ? "system" : label);
	}
	struct map_entry *entry = map_insert(&tally->rows_by_cpu, (uint64_t)cpu);

	if (!entry->pointer) {
		struct tally_row *row = cpu_row_add(tally, cpu);

		row->cpu_count++;
		entry->pointer = row;
	}
	return entry->pointer;
}

static void sources_add(struct tally *tally, const struct opened_event *event, size_t series)
{
	const struct event_spec *spec = event->spec;
	struct map packages = { 0 };

	vector_each(counter, &event->counters) {
		struct cell *cell = &row_of(tally, counter->cpu, counter->tid)->cells[series];

		/* A PMU with a list of CPUs has already chosen one for each of its counters. */
		if (spec->is_per_package && !spec->is_system_wide && counter->cpu >= 0 &&
		    map_insert(&packages, cpu_place_key(cpu_place_read(counter->cpu), LEVEL_DIE))
			    ->number++)
			continue;
		cell->is_present = true;
		vector_push(&tally->sources, (struct tally_source){ counter->fd, spec, cell });
	}
	map_free(&packages);
}

static int row_compare(const void *left, const void *right)
{
	return COMPARE((*(struct tally_row *const *)left)->key,
		       (*(struct tally_row *const *)right)->key);
}

/* An event without counters is shown too: in every row, or a tool's time in the first. */
static void gaps_fill(struct tally *tally)
{
	for (size_t i = 0; i < tally->series.count; i++) {
		bool is_shown = false;

		vector_each(row, &tally->rows)
			is_shown |= (*row)->cells[i].is_present;
		vector_each(row, &tally->rows)
			(*row)->cells[i].is_present |=
				!is_shown &&
				(row == tally->rows.items || !tally->series.items[i].spec->tool);
	}
}

void tally_attach(struct tally *tally, const struct counters *counters, const struct target *target)
{
	AUTO_VECTOR VECTOR(size_t) positions = { 0 };
	struct map known = { 0 }, instances = { 0 };

	vector_each(event, &counters->events)
		map_insert(&instances, event->spec->origin)->number += event->spec->is_system_wide;
	vector_each(event, &counters->events)
		vector_push(&positions,
			    series_find(tally, &known, event,
					map_find(&instances, event->spec->origin)->number > 1));
	map_free(&known);
	map_free(&instances);
	if (target->is_system_wide) {
		cpu_set_each(cpu, &target->cpus)
			row_of(tally, cpu, -1);
	}
	vector_each(thread, &target->threads.entries)
		row_of(tally, -1, (pid_t)thread->key);
	tally->sources.count = 0;
	for (size_t i = 0; i < positions.count; i++)
		sources_add(tally, &counters->events.items[i], positions.items[i]);
	vector_sort(&tally->rows, row_compare);
	gaps_fill(tally);
}

/* Each counter is scaled by its own share, since CPUs and threads multiplex differently. */
static void source_read(struct tally_source *source, bool scales)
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

void tally_measure(struct tally *tally, const double tools[TOOL_SYSTEM_TIME + 1])
{
	vector_each(source, &tally->sources)
		source_read(source, !tally->skips_scaling);
	vector_each(source, &tally->sources) {
		if (source->cell->is_known)
			spread_add(&source->cell->counts, source->cell->pending);
		source->cell->is_known = false;
		source->cell->pending = 0;
	}
	for (enum event_tool tool = TOOL_DURATION; tool <= TOOL_SYSTEM_TIME; tool++)
		if (tools[tool] >= 0)
			spread_add(&tally->tools[tool], tools[tool]);
	tally->measurements++;
}

void tally_clear(struct tally *tally, bool from_start)
{
	vector_each(source, &tally->sources) {
		*source->cell = (struct cell){ .is_present = true };
		if (from_start)
			memset(source->previous, 0, sizeof(source->previous));
	}
	memset(tally->tools, 0, sizeof(tally->tools));
	tally->measurements = 0;
}

void tally_free(struct tally *tally)
{
	vector_each(row, &tally->rows)
		free(*row);
	vector_free(&tally->rows);
	vector_free(&tally->series);
	vector_free(&tally->sources);
	map_free(&tally->rows_by_key);
	map_free(&tally->rows_by_cpu);
	arena_free(&tally->arena);
}

struct value tally_value(const struct tally *tally, const struct tally_row *row, size_t position)
{
	const struct series *series = &tally->series.items[position];
	const struct cell *cell = &row->cells[position];
	enum event_tool tool = series->spec->tool;
	const struct spread *counts = tool ? &tally->tools[tool] : &cell->counts;

	if (series->is_unsupported)
		return (struct value){ .state = VALUE_NOT_SUPPORTED };
	if (!(tool ? counts->count : cell->has_run) ||
	    (series->needs_privilege && counts->mean == 0))
		return (struct value){ .state = VALUE_NOT_COUNTED };
	return (struct value){ counts->mean };
}
