/* What stat does, on the caller's own threads. */
#include <errno.h>
#include <perch.h>
#include <pthread.h>
#include <unistd.h>

#include "analysis/stat/counter_table.h"
#include "base/clock.h"
#include "library/call.h"

struct perch_counters {
	const char *events; /* only while opening */
	struct perch_counters_options options;
	struct event_list list;
	struct target target;
	struct counters counters;
	struct counter_table table;
	VECTOR(struct perch_count) counts; /* one for each series of the table */
	struct buffer warning_lines;
	uint64_t start; /* of the region, on CLOCK_MONOTONIC */
	bool is_started, is_broken;
};

/* libpfm, which knows the vendors' names of events, has global state and no lock. */
static pthread_mutex_t opening_lock = PTHREAD_MUTEX_INITIALIZER;

static struct error *events_prepare(struct perch_counters *set, bool inherits)
{
	TRY(event_list_parse(&set->list, set->events));
	vector_each(event, &set->list.events) {
		if (event->tool && event->tool != TOOL_DURATION)
			return error_coded(error_new("libperch cannot count %s; count task-clock, "
						     "or call getrusage()",
						     event->name),
					   EOPNOTSUPP);
		if (event->is_system_wide)
			warnings_add(set->list.warnings, "%s counts for the whole machine",
				     event->name);
		counter_prepare(event, inherits);
	}
	return NULL;
}

static void counts_update(struct perch_counters *set)
{
	const struct counter_row *row = set->table.rows.items[0];

	for (size_t i = 0; i < set->counts.count; i++) {
		struct perch_count *count = &set->counts.items[i];
		const struct series *series = &set->table.series.items[i];
		const struct counter_cell *cell = &row->cells[i];
		struct value value = counter_table_value(&set->table, row, i);
		bool is_scaled = cell->running < cell->enabled && !series->spec->is_snapshot;

		*count = (struct perch_count){
			.size = sizeof(*count),
			.state = value.state == VALUE_NOT_SUPPORTED ? PERCH_NOT_SUPPORTED :
				 value.state == VALUE_NOT_COUNTED   ? PERCH_NOT_COUNTED :
				 is_scaled                          ? PERCH_SCALED :
								      PERCH_EXACT,
			.event = series->name,
			.value = value.number < 0x1p64 ? (uint64_t)value.number : UINT64_MAX,
			.time_enabled = cell->enabled,
			.time_running = cell->running,
			.scale = series->spec->scale,
			.unit = series->spec->unit,
		};
	}
}

static struct error *counters_begin(void *context)
{
	struct perch_counters *set = context;
	bool has_all_threads = set->options.flags & PERCH_COUNT_ALL_THREADS;
	AUTO_FREE char *pid = has_all_threads ? string_format("%d", getpid()) : NULL;
	struct counters_options options = { .tolerant = set->options.flags & PERCH_COUNT_OPTIONAL,
					    .warnings = warnings_new() };

	set->list.warnings = options.warnings;
	TRY(events_prepare(set, has_all_threads));
	TRY(target_resolve(&set->target, &(struct target_options){ .pids = pid }, true));
	target_set_command(&set->target, gettid());
	TRY(error_coded(counters_open(&set->counters, &set->list, &set->target, &options),
			EOPNOTSUPP));
	set->table.aggregation = BY_NOTHING;
	counter_table_attach(&set->table, &set->counters, &set->target);
	vector_extend(&set->counts, set->table.series.count);
	/* An empty region, so that no real one counts the page faults of this code. */
	perch_counters_start(set);
	perch_counters_stop(set);
	counter_table_clear(&set->table, false);
	counts_update(set);
	warnings_drain(options.warnings, "", &set->warning_lines);
	buffer_string(&set->warning_lines);
	return NULL;
}

int perch_counters_open(const char *events, const struct perch_counters_options *options,
			struct perch_counters **out)
{
	const uint64_t flags = PERCH_COUNT_ALL_THREADS | PERCH_COUNT_OPTIONAL;
	struct perch_counters *set = calloc(1, sizeof(*set));

	*out = NULL;
	if (!set)
		return call_fail_for_memory();
	set->events = events;
	int result = events ? call_take_options(&set->options, sizeof(*options), options, flags) :
			      call_fail(EINVAL, "the list of events is NULL");

	pthread_mutex_lock(&opening_lock);
	result = result ?: call_run(counters_begin, set, &set->is_broken);
	pthread_mutex_unlock(&opening_lock);
	if (result)
		perch_counters_close(set);
	else
		*out = set;
	return result;
}

/* Starting and stopping allocate nothing, so they need no call_run(). */
int perch_counters_start(struct perch_counters *set)
{
	if (set->is_started)
		return call_fail(EINVAL, "the counters are started already; stop them first");
	set->is_started = true;
	set->start = clock_now(CLOCK_MONOTONIC);
	counters_enable(&set->counters, true);
	return 0;
}

int perch_counters_stop(struct perch_counters *set)
{
	if (!set->is_started)
		return call_fail(EINVAL, "the counters are not started; start them first");
	counters_enable(&set->counters, false);
	double tools[TOOL_SYSTEM_TIME + 1] = {
		[TOOL_DURATION] = (double)(clock_now(CLOCK_MONOTONIC) - set->start),
	};

	set->is_started = false;
	counter_table_clear(&set->table, false);
	counter_table_measure(&set->table, tools);
	counts_update(set);
	return 0;
}

const struct perch_count *perch_counters_get(const struct perch_counters *set, size_t index)
{
	return index < set->counts.count ? &set->counts.items[index] : NULL;
}

const char *perch_counters_warnings(const struct perch_counters *set)
{
	return set->warning_lines.data;
}

static struct error *counters_end(void *context)
{
	struct perch_counters *set = context;
	struct warnings *warnings = set->list.warnings;

	counter_table_free(&set->table);
	counters_close(&set->counters);
	target_free(&set->target);
	event_list_free(&set->list);
	warnings_free(warnings);
	vector_free(&set->counts);
	buffer_free(&set->warning_lines);
	return NULL;
}

void perch_counters_close(struct perch_counters *set)
{
	if (set)
		call_run(counters_end, set, &set->is_broken);
	free(set);
}
