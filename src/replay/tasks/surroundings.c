#include "replay/tasks/surroundings.h"

enum {
	THREAD_UNSEEN,
	THREAD_ON_CPU,
	THREAD_OFF_CPU
};

static void state_set(struct surroundings_tracker *tracker, uint32_t tid, bool is_on_cpu)
{
	/* The idle threads, and those that have lost their ids by exiting. */
	if (!tid || tid == SAMPLE_UNKNOWN)
		return;
	struct map_entry *entry = map_insert(&tracker->states, tid);

	tracker->running += is_on_cpu;
	tracker->running -= entry->number == THREAD_ON_CPU;
	entry->number = is_on_cpu ? THREAD_ON_CPU : THREAD_OFF_CPU;
}

/* A thread that ran before the recording began has no switch to say so. */
static uint64_t state_notice(struct surroundings_tracker *tracker, uint32_t tid)
{
	if (!map_find(&tracker->states, tid))
		state_set(tracker, tid, true);
	const struct map_entry *entry = map_find(&tracker->states, tid);

	return entry ? entry->number : THREAD_UNSEEN;
}

static void namespaces_apply(struct surroundings_tracker *tracker, struct cursor in)
{
	uint32_t tid = (uint32_t)(cursor_u64(&in) >> 32);
	uint64_t count = cursor_u64(&in);

	cursor_array(&in, CGROUP_NS_INDEX, sizeof(struct cgroup_namespace));
	const char *link = (const char *)cursor_bytes(&in, sizeof(struct cgroup_namespace));

	if (!in.overrun && count > CGROUP_NS_INDEX)
		map_insert(&tracker->namespaces, tid)->pointer = (void *)strings_intern(
			&tracker->store, (struct text){ link, sizeof(struct cgroup_namespace) });
}

void surroundings_apply(struct surroundings_tracker *tracker, const struct record *record,
			const struct sample *trailer)
{
	struct cursor in = record_body(record);
	struct task_record task;

	if (record_is_switch(record)) {
		state_set(tracker, trailer->tid, !(record->misc & PERF_RECORD_MISC_SWITCH_OUT));
	} else if (record->type == PERF_RECORD_EXIT && task_record_decode(record, &task)) {
		/* A thread's own events have gone before its last switch. */
		state_set(tracker, task.tid, false);
	} else if (record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC) {
		state_notice(tracker, trailer->tid);
	} else if (record->type == PERF_RECORD_NAMESPACES) {
		namespaces_apply(tracker, in);
	} else if (record->type == PERF_RECORD_CGROUP) {
		uint64_t id = cursor_u64(&in);
		struct text path = cursor_text(&in);

		if (!in.overrun)
			map_insert(&tracker->cgroups, id)->pointer =
				(void *)strings_intern(&tracker->store, path);
	}
}

const struct surroundings *surroundings_find(struct surroundings_tracker *tracker,
					     const struct header *header, const struct tasks *tasks,
					     const struct event *event, const struct record *record)
{
	struct cursor cpus = header_feature(header, FEATURE_NRCPUS);
	struct surroundings found = { .parallelism = 1 };
	struct sample sample;

	if (sample_decode(event, record, &sample)) {
		const void *namespace = map_get(&tracker->namespaces, sample.tid);
		const char *name = tasks_name(tasks, sample.pid);
		bool is_counted = state_notice(tracker, sample.tid) != THREAD_OFF_CPU;
		/* A lost switch can leave a thread on its CPU for ever. */
		uint64_t limit = cursor_u32(&cpus) ?: UINT32_MAX;

		found.parallelism = MIN_OF(tracker->running + !is_counted, limit) ?: 1;
		found.cgroup = map_get(&tracker->cgroups, sample.cgroup);
		found.process_name = name ? strings_intern(&tracker->store, text_of(name)) : NULL;
		if (namespace)
			memcpy(&found.namespace, namespace, sizeof(found.namespace));
	}
	return (const void *)strings_intern(&tracker->store,
					    (struct text){ (const char *)&found, sizeof(found) });
}

void surroundings_free(struct surroundings_tracker *tracker)
{
	map_free(&tracker->states);
	map_free(&tracker->cgroups);
	map_free(&tracker->namespaces);
	strings_free(&tracker->store);
}

struct error *header_check_switches(const struct header *header)
{
	vector_each(event, &header->events)
		if ((*event)->attr.context_switch)
			return NULL;
	return error_new("the recording does not say when threads ran; record with --latency");
}
