#include "analysis/stat/stat_writer.h"

#include "analysis/stat/stat_format.h"
#include "base/os/file.h"
#include "capture/target/machine.h"
#include "format/tracepoint/tracing.h"

#define THREAD_LIMIT ((RECORD_SIZE_LIMIT - 2 * RECORD_HEADER_SIZE) / (8 + THREAD_NAME_SIZE))

/* Each event has one id. A reader finds its counters by their CPU and thread. */
static uint64_t id_of(size_t event)
{
	return event + 1;
}

/* An empty set stands for any CPU. Ends the record. */
static void cpu_map_encode(const struct cpu_set *cpus, size_t start, struct buffer *out)
{
	unsigned count = cpu_set_count(cpus);

	buffer_add_u16(out, CPU_MAP_LIST);
	buffer_add_u16(out, (uint16_t)(count ?: 1));
	cpu_set_each(cpu, cpus)
		buffer_add_u16(out, (uint16_t)cpu);
	if (!count)
		buffer_add_u16(out, UINT16_MAX);
	buffer_fill(out, 0, -(out->length - start) % 8);
	record_end(out, start);
}

static size_t update_begin(uint64_t kind, size_t event, struct buffer *out)
{
	size_t start = record_begin(out, RECORD_EVENT_UPDATE, 0);

	buffer_add_u64(out, kind);
	buffer_add_u64(out, id_of(event));
	return start;
}

static struct error *event_describe(struct header *header, const struct opened_event *opened,
				    struct buffer *out)
{
	const struct event_spec *spec = opened->spec;
	struct event_attr attr = counters_attr(spec, opened->leads, false);
	AUTO_FREE char *name = string_format(
		"%s%s%s", spec->name, opened->cgroup ? CGROUP_MARK : "", opened->cgroup ?: "");
	struct cpu_set cpus = { 0 };
	struct event *event;
	size_t start;

	TRY(header_add_event(header, &attr, &event));
	TRY(header_add_id(header, event, id_of(event->index)));
	header_name_event(header, event, text_of(name));
	if (*spec->unit) {
		start = update_begin(EVENT_UPDATE_UNIT, event->index, out);
		record_add_text(out, (struct text){ spec->unit, strnlen(spec->unit, KIB) });
		record_end(out, start);
	}
	if (spec->scale != 1) {
		start = update_begin(EVENT_UPDATE_SCALE, event->index, out);
		buffer_add(out, &spec->scale, sizeof(spec->scale));
		record_end(out, start);
	}
	vector_each(counter, &opened->counters) {
		if (spec->cpus && counter->cpu >= 0)
			cpu_set_add(&cpus, counter->cpu);
	}
	if (cpu_set_count(&cpus))
		cpu_map_encode(&cpus, update_begin(EVENT_UPDATE_CPUS, event->index, out), out);
	return NULL;
}

static void thread_note(struct map *threads, pid_t tid)
{
	size_t position = threads->entries.count;

	if (!map_find(threads, (uint64_t)tid))
		map_insert(threads, (uint64_t)tid)->number = position;
}

static struct error *threads_encode(struct stat_writer *writer, struct buffer *out)
{
	struct map *threads = &writer->threads;
	size_t start = record_begin(out, RECORD_THREAD_MAP, 0);

	vector_each(source, &writer->table->sources) {
		if (source->counter.tid >= 0)
			thread_note(threads, source->counter.tid);
	}
	if (!threads->entries.count)
		thread_note(threads, -1);
	if (threads->entries.count > THREAD_LIMIT)
		return error_new("there are %zu threads, and the file has room for %zu; count with "
				 "-a or -G, or save the counts with 'stat -j -o FILE'",
				 threads->entries.count, THREAD_LIMIT);
	buffer_add_u64(out, threads->entries.count);
	vector_each(thread, &threads->entries) {
		/* A command has not yet got its name. */
		AUTO_FREE char *name =
			writer->target->is_attached ?
				file_read_value("/proc/%d/comm", (pid_t)thread->key) :
				NULL;
		size_t length = name ? strnlen(name, THREAD_NAME_SIZE - 1) : 0;

		buffer_add_u64(out, thread->key);
		buffer_add(out, name, length);
		buffer_fill(out, 0, THREAD_NAME_SIZE - length);
	}
	record_end(out, start);
	return NULL;
}

static void config_encode(const struct stat_writer *writer, struct buffer *out)
{
	const struct counter_table *table = writer->table;
	uint64_t terms[] = { [STAT_TERM_INTERVAL] = writer->interval,
			     [STAT_TERM_SCALE] = !table->skips_scaling,
			     [STAT_TERM_CACHE_LEVEL] = table->cache_level };
	size_t start = record_begin(out, RECORD_STAT_CONFIG, 0);

	while (stored_aggregations[terms[STAT_TERM_AGGREGATION]] != table->aggregation)
		terms[STAT_TERM_AGGREGATION]++;
	/* perf 6.1 warns of the last term, so it is there only where it tells the numbering. */
	size_t count = COUNT_OF(terms) - (terms[STAT_TERM_AGGREGATION] < FIRST_RENUMBERED);

	buffer_add_u64(out, count);
	for (size_t i = 0; i < count; i++) {
		buffer_add_u64(out, i);
		buffer_add_u64(out, terms[i]);
	}
	record_end(out, start);
}

static struct cpu_set cpus_counted(const struct target *target)
{
	return target->is_system_wide || target->has_cpu_list ? target->cpus :
								(struct cpu_set){ 0 };
}

struct error *stat_writer_start(struct stat_writer *out, const struct writer_options *options)
{
	AUTO_BUFFER struct buffer records = { 0 };
	struct cpu_set cpus = cpus_counted(out->target);

	vector_each(event, &out->counters->events)
		TRY(event_describe(&out->header, event, &records));
	TRY(threads_encode(out, &records));
	cpu_map_encode(&cpus, record_begin(&records, RECORD_CPU_MAP, 0), &records);
	config_encode(out, &records);
	machine_describe(&out->header);
	machine_describe_command(&out->header, out->command_line);
	header_set_feature(&out->header, FEATURE_STAT);
	/* perf refuses a file that lacks the formats of its tracepoints. */
	if (!options->as_pipe)
		TRY(tracing_encode(&out->header, out->tracefs));
	vector_extend(&out->levels, out->table->sources.count);
	TRY(writer_new(options, &out->header, &out->writer));
	TRY(writer_add(out->writer, records.data, records.length));
	return writer_flush(out->writer);
}

static void reading_encode(const struct stat_writer *writer, size_t event, struct counter place,
			   struct counter_reading reading, struct buffer *out)
{
	const struct map_entry *thread = map_find(&writer->threads, (uint64_t)place.tid);
	size_t start = record_begin(out, RECORD_STAT, 0);

	buffer_add_u64(out, id_of(event));
	buffer_add_u32(out, (uint32_t)place.cpu);
	buffer_add_u32(out, thread ? (uint32_t)thread->number : 0);
	buffer_add(out, &reading, sizeof(reading));
	record_end(out, start);
}

/* An event without any reading reads as one that is not supported. */
static void others_encode(struct stat_writer *writer, struct buffer *out)
{
	struct cpu_set cpus = cpus_counted(writer->target);
	struct counter first = { -1, cpu_set_next(&cpus, 0), -1 };

	for (enum event_tool tool = TOOL_DURATION; tool <= TOOL_SYSTEM_TIME; tool++)
		writer->tools[tool] += (uint64_t)writer->table->tools[tool].mean;
	vector_each(event, &writer->counters->events) {
		enum event_tool tool = event->spec->tool;
		uint64_t ran = writer->table->tools[tool].count ? writer->tools[TOOL_DURATION] : 0;

		if (!event->counters.count && !event->is_unsupported)
			reading_encode(
				writer, (size_t)(event - writer->counters->events.items), first,
				(struct counter_reading){ writer->tools[tool], ran, ran }, out);
	}
}

struct error *stat_writer_add(struct stat_writer *out, uint64_t time)
{
	AUTO_BUFFER struct buffer records = { 0 };

	for (size_t i = 0; i < out->table->sources.count; i++) {
		const struct counter_source *source = &out->table->sources.items[i];
		struct counter_reading reading = source->latest;

		/* A reader subtracts each reading from the next. */
		if (source->spec->is_snapshot)
			reading.count = out->levels.items[i] += reading.count;
		if (source->needs_privilege && !reading.count)
			reading = (struct counter_reading){ 0 };
		reading_encode(out, source->event, source->counter, reading, &records);
	}
	others_encode(out, &records);
	size_t start = record_begin(&records, RECORD_STAT_ROUND, 0);

	buffer_add_u64(&records, out->interval ? STAT_ROUND_INTERVAL : STAT_ROUND_FINAL);
	buffer_add_u64(&records, time);
	record_end(&records, start);
	TRY(writer_add(out->writer, records.data, records.length));
	return writer_flush(out->writer);
}

struct error *stat_writer_finish(struct stat_writer *out)
{
	return writer_finish(out->writer);
}

void stat_writer_free(struct stat_writer *out)
{
	if (out->writer)
		writer_free(out->writer);
	header_free(&out->header);
	map_free(&out->threads);
	vector_free(&out->levels);
}
