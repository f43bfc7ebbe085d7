#include "analysis/stat/stat_reader.h"

#include <math.h>

#include "analysis/stat/stat_format.h"
#include "pmu/events/generic.h"

#define READING_LIMIT (4 * MIB)
#define CELL_LIMIT (4 * MIB)
/* perf 7 has a PMU for its own times, whose `config` is an enum event_tool. */
#define TOOL_PMU_TYPE 0xfffffffeU

static const enum aggregation old_aggregations[] = { BY_CORE, BY_THREAD, BY_NOTHING, BY_NODE };

static void cpu_add(struct cpu_set *cpus, uint64_t cpu)
{
	if (cpu < CPU_LIMIT)
		cpu_set_add(cpus, (int)cpu);
}

static void cpu_map_decode(struct cursor *in, struct cpu_set *cpus)
{
	uint16_t kind = cursor_u16(in), count = cursor_u16(in);

	*cpus = (struct cpu_set){ 0 };
	if (kind == CPU_MAP_RANGE) {
		for (uint32_t cpu = cursor_u16(in), last = cursor_u16(in); cpu <= last; cpu++)
			cpu_add(cpus, cpu);
	} else if (kind == CPU_MAP_MASK) {
		size_t width = cursor_u16(in);

		cursor_bytes(in, width == 8 ? 4 : 0);
		struct cursor mask = cursor_part(in, count * width);

		if (mask.left)
			memcpy(cpus->words, mask.at, MIN_OF(mask.left, sizeof(cpus->words)));
	} else {
		while (count-- && !in->overrun)
			cpu_add(cpus, cursor_u16(in));
	}
}

static void threads_decode(struct stat_reader *reader, struct cursor *in)
{
	reader->threads.count = 0;
	for (uint64_t left = cursor_u64(in); left && !in->overrun; left--) {
		pid_t tid = (pid_t)cursor_u64(in);

		vector_push(&reader->threads, tid);
		map_insert(&reader->thread_names, (uint64_t)tid)->pointer = (char *)arena_string(
			&reader->arena, cursor_padded_text(in, THREAD_NAME_SIZE));
	}
}

static void config_decode(struct stat_reader *reader, struct cursor *in)
{
	uint64_t count = cursor_u64(in), terms[STAT_TERM_CACHE_LEVEL + 1] = { 1, 0, 1 };

	for (uint64_t left = count; left && !in->overrun; left--) {
		uint64_t term = cursor_u64(in), value = cursor_u64(in);

		if (term < COUNT_OF(terms))
			terms[term] = value;
	}
	uint64_t mode = terms[STAT_TERM_AGGREGATION];

	if (count > STAT_TERM_CACHE_LEVEL || mode < FIRST_RENUMBERED)
		reader->aggregation = mode < COUNT_OF(stored_aggregations) ?
					      stored_aggregations[mode] :
					      BY_NOTHING;
	else if (mode - FIRST_RENUMBERED < COUNT_OF(old_aggregations))
		reader->aggregation = old_aggregations[mode - FIRST_RENUMBERED];
	reader->interval = (unsigned)terms[STAT_TERM_INTERVAL];
	reader->skips_scaling = !terms[STAT_TERM_SCALE];
	/* perf stores a level beyond any cache for the last one. */
	reader->cache_level =
		terms[STAT_TERM_CACHE_LEVEL] <= 4 ? (unsigned)terms[STAT_TERM_CACHE_LEVEL] : 0;
}

/* NULL for an id that the file had not announced by its start. */
static const struct event *event_find(const struct stat_reader *reader, uint64_t id)
{
	const struct event *event =
		id ? map_get(&reader_header(reader->reader)->events_by_id, id) : NULL;

	return event && event->index < reader->events.count ? event : NULL;
}

static void update_decode(struct stat_reader *reader, struct cursor *in)
{
	uint64_t kind = cursor_u64(in);
	const struct event *found = event_find(reader, cursor_u64(in));
	struct recorded_event *event = found ? &reader->events.items[found->index] : NULL;

	if (event && kind == EVENT_UPDATE_UNIT) {
		event->spec.unit = arena_string(&reader->arena, cursor_padded_text(in, in->left));
	} else if (event && kind == EVENT_UPDATE_SCALE) {
		memcpy(&event->spec.scale, &(uint64_t){ cursor_u64(in) }, sizeof(double));
		if (!isfinite(event->spec.scale))
			cursor_fail(in);
	} else if (event && kind == EVENT_UPDATE_CPUS) {
		struct cpu_set *cpus = ARENA_NEW(&reader->arena, struct cpu_set);

		cpu_map_decode(in, cpus);
		event->cpus = cpus;
	}
}

static struct error *reading_decode(struct stat_reader *reader, struct cursor *in)
{
	struct stat_reading reading = { .event = event_find(reader, cursor_u64(in)) };

	reading.cpu = (int)cursor_u32(in);
	uint32_t thread = cursor_u32(in);

	reading.value.count = cursor_u64(in);
	reading.value.enabled = cursor_u64(in);
	reading.value.running = cursor_u64(in);
	/* perf 7 writes its own times without an id. */
	if (!reading.event)
		return NULL;
	if (thread >= reader->threads.count || reading.cpu < -1 || reading.cpu >= CPU_LIMIT)
		return error_new("a count is of a thread or a CPU that the file does not describe");
	if (reader->readings.count == READING_LIMIT)
		return error_new("there are more counters than the limit of %zu", READING_LIMIT);
	reading.tid = reader->threads.items[thread];
	vector_push(&reader->readings, reading);
	return NULL;
}

static struct error *record_apply(struct stat_reader *reader, const struct record *record)
{
	struct cursor in = record_body(record);

	if (record->type == RECORD_STAT) {
		TRY(reading_decode(reader, &in));
	} else if (record->type == RECORD_STAT_ROUND) {
		cursor_u64(&in); /* whether it is an interval's, which the settings have told */
		reader->time = cursor_u64(&in);
		reader->has_round = true;
	} else if (record->type == RECORD_THREAD_MAP) {
		threads_decode(reader, &in);
	} else if (record->type == RECORD_CPU_MAP) {
		cpu_map_decode(&in, &reader->cpus);
	} else if (record->type == RECORD_STAT_CONFIG) {
		config_decode(reader, &in);
	} else if (record->type == RECORD_EVENT_UPDATE) {
		update_decode(reader, &in);
	}
	return in.overrun ? error_new("a %s record is damaged", record_type_name(record->type)) :
			    NULL;
}

static const struct cpu_set *cpus_of(const struct stat_reader *reader, const struct event *event)
{
	return reader->events.items[event->index].cpus ?: &reader->cpus;
}

static void cpus_settle(struct stat_reader *reader, bool is_first)
{
	vector_each(reading, &reader->readings) {
		reader->numbers_cpus |= is_first && reading->cpu >= 0 &&
					!reader->events.items[reading->event->index].spec.tool &&
					!cpu_set_has(cpus_of(reader, reading->event), reading->cpu);
	}
	for (size_t i = 0; reader->numbers_cpus && i < reader->readings.count; i++) {
		struct stat_reading *reading = &reader->readings.items[i];
		const struct cpu_set *cpus = cpus_of(reader, reading->event);
		int position = reading->cpu;

		reading->cpu = cpu_set_next(cpus, 0);
		for (; position > 0 && reading->cpu >= 0; position--)
			reading->cpu = cpu_set_next(cpus, reading->cpu + 1);
	}
}

struct error *stat_reader_next(struct stat_reader *in)
{
	bool is_first = !in->has_round;
	size_t whole = in->readings.count;
	struct record record;
	uint64_t position;

	in->readings.count = 0;
	for (in->has_round = false; !in->has_round;) {
		TRY(reader_next(in->reader, &record, &position));
		if (!record.bytes)
			break;
		TRY(error_prefix(record_apply(in, &record), "%s", reader_name(in->reader)));
	}
	/* After its last interval, perf stores every counter once more, and ends no round. */
	if (!in->has_round && in->readings.count && in->readings.count < whole)
		warnings_add(in->warnings, "%s ends within an interval, which is left out",
			     reader_name(in->reader));
	cpus_settle(in, is_first);
	return NULL;
}

static void event_add(struct stat_reader *reader, const struct event *event)
{
	struct event_spec spec = {
		.attr = event->attr, .name = event->name, .unit = "", .scale = 1
	};

	if (event->attr.type == TOOL_PMU_TYPE && event->attr.config &&
	    event->attr.config <= TOOL_SYSTEM_TIME)
		spec.name = tool_names[event->attr.config];
	for (enum event_tool tool = TOOL_DURATION; tool <= TOOL_SYSTEM_TIME; tool++) {
		if (text_starts(text_of(spec.name), tool_names[tool])) {
			spec.tool = tool;
			spec.unit = "ns";
		}
	}
	vector_push(&reader->events, (struct recorded_event){ spec });
}

struct error *stat_reader_start(struct stat_reader *in)
{
	const struct header *header = reader_header(in->reader);

	if (!header_holds_counts(header))
		return error_new("%s holds samples, and not the counts of 'stat record'; read it "
				 "with 'perch report'",
				 reader_name(in->reader));
	in->aggregation = BY_NOTHING;
	vector_each(event, &header->events)
		event_add(in, *event);
	TRY(stat_reader_next(in));
	return in->has_round ? NULL :
			       error_new("%s ends before its first counts; did its recorder fail?",
					 reader_name(in->reader));
}

/* The numbered instances of a PMU have one name, and differ in type. */
static void events_open(struct stat_reader *reader)
{
	struct map origins = { 0 }, seen = { 0 };

	vector_each(event, &reader->events) {
		struct event_spec *spec = &event->spec;
		const char *mark = strstr(spec->name, CGROUP_MARK);
		uint64_t name = hash_bytes(spec->name, strlen(spec->name), 0);
		uint64_t repeat = map_insert(&seen, hash_pair(name, spec->attr.type))->number++;
		struct map_entry *origin = map_insert(&origins, hash_pair(name, repeat));

		origin->number = origin->number ?: origins.entries.count;
		spec->origin = (uint32_t)origin->number;
		if (mark)
			spec->name = arena_string(
				&reader->arena,
				(struct text){ spec->name, (size_t)(mark - spec->name) });
		vector_push(
			&reader->counters.events,
			(struct opened_event){ .spec = spec,
					       .cgroup = mark ? mark + strlen(CGROUP_MARK) : NULL,
					       .is_unsupported = !spec->tool });
	}
	map_free(&origins);
	map_free(&seen);
}

static uint64_t source_key(size_t event, int cpu, pid_t tid)
{
	return ((uint64_t)event * (CPU_LIMIT + 1) + (uint64_t)(cpu + 1)) << 32 | (uint32_t)tid;
}

static void counters_add(struct stat_reader *reader)
{
	vector_each(reading, &reader->readings) {
		struct opened_event *event = &reader->counters.events.items[reading->event->index];
		uint64_t key = source_key(reading->event->index, reading->cpu, reading->tid);

		event->is_unsupported = false;
		if (!event->spec->tool && !map_insert(&reader->sources, key)->number++)
			vector_push(&event->counters,
				    (struct counter){ -1, reading->cpu, reading->tid });
	}
}

static struct error *rows_check(const struct stat_reader *reader, enum aggregation aggregation)
{
	const char *name = reader_name(reader->reader);
	size_t rows =
		aggregation == BY_THREAD ? reader->threads.count : cpu_set_count(&reader->cpus);

	if (aggregation == BY_NOTHING)
		return NULL;
	if (aggregation == BY_THREAD && (!rows || reader->threads.items[0] < 0))
		return error_new("%s has counts of CPUs, and not of threads", name);
	if (!rows)
		return error_new("%s has counts of tasks, and not of CPUs; record with -a or -C",
				 name);
	if (MAX_OF(rows, reader->readings.count / reader->events.count) * reader->events.count >
	    CELL_LIMIT)
		return error_new("%s has more counts than the limit of %zu", name, CELL_LIMIT);
	cpu_set_each(cpu, &reader->cpus)
		if (!aggregation_knows(aggregation, &reader->places[cpu]))
			return error_new(
				"%s does not say in which such part of the machine CPU %d is; "
				"use -A",
				name, cpu);
	return NULL;
}

struct error *stat_reader_attach(struct stat_reader *in, struct counter_table *table)
{
	struct target target = { .cpus = in->cpus,
				 .is_system_wide = cpu_set_count(&in->cpus) &&
						   table->aggregation != BY_THREAD };

	free(in->places);
	table->places = in->places =
		cpu_places_decode(reader_header(in->reader), table->cache_level);
	table->thread_names = &in->thread_names;
	TRY(rows_check(in, table->aggregation));
	events_open(in);
	counters_add(in);
	for (size_t i = 0; !target.is_system_wide && i < in->threads.count; i++)
		map_insert(&target.threads, (uint64_t)in->threads.items[i]);
	counter_table_attach(table, &in->counters, &target);
	map_free(&target.threads);
	vector_each(source, &table->sources)
		map_insert(&in->sources,
			   source_key(source->event, source->counter.cpu, source->counter.tid))
			->number = (uint64_t)(source - table->sources.items) + 1;
	return NULL;
}

void stat_reader_measure(struct stat_reader *in, struct counter_table *table, bool from_start)
{
	double tools[] = { -1, (double)(in->time - (from_start ? 0 : in->previous_time)), -1, -1 };
	bool is_read[COUNT_OF(tools)] = { 0 };

	counter_table_clear(table, from_start);
	vector_each(reading, &in->readings) {
		enum event_tool tool = in->events.items[reading->event->index].spec.tool;
		const struct map_entry *source =
			map_find(&in->sources,
				 source_key(reading->event->index, reading->cpu, reading->tid));

		if (source) {
			table->sources.items[source->number - 1].latest = reading->value;
			table->sources.items[source->number - 1].has_reading = true;
		} else if (tool && reading->value.running && !is_read[tool]) {
			tools[tool] = (double)(reading->value.count - in->tools[tool]);
			in->tools[tool] = reading->value.count;
			is_read[tool] = true;
		}
	}
	for (enum event_tool tool = TOOL_DURATION; from_start && tool <= TOOL_SYSTEM_TIME; tool++)
		tools[tool] = in->tools[tool] ? (double)in->tools[tool] : tools[tool];
	in->previous_time = in->time;
	counter_table_measure(table, tools);
}

bool stat_reader_has_repeats(const struct stat_reader *in)
{
	struct map seen = { 0 };
	bool has_repeats = false;

	vector_each(event, &reader_header(in->reader)->events) {
		const struct event_attr *attr = &(*event)->attr;

		has_repeats |= !!map_insert(&seen, hash_bytes((*event)->name,
							      strlen((*event)->name), attr->type))
					 ->number++;
	}
	map_free(&seen);
	return has_repeats;
}

void stat_reader_free(struct stat_reader *in)
{
	vector_each(event, &in->counters.events)
		vector_free(&event->counters);
	vector_free(&in->counters.events);
	vector_free(&in->readings);
	vector_free(&in->events);
	vector_free(&in->threads);
	map_free(&in->thread_names);
	map_free(&in->sources);
	free(in->places);
	arena_free(&in->arena);
}
