#include "analysis/events/schedule.h"

#include <ctype.h>

#include "format/tracepoint/tracing_data.h"

enum use {
	USE_SWITCH,
	USE_WAKING,
	USE_WAKEUP,
	USE_WAKEUP_NEW,
	USE_RUNTIME,
	USE_MIGRATION,
};

/* Each starts with the thread that it is about. */
static const struct payload_use uses[] = {
	{ "sched:sched_switch", "next_pid next_comm prev_state prev_pid prev_prio prev_comm" },
	{ "sched:sched_waking", "pid comm" },
	{ "sched:sched_wakeup", "pid comm" },
	{ "sched:sched_wakeup_new", "pid comm" },
	{ "sched:sched_stat_runtime", "pid comm runtime" },
	{ "sched:sched_migrate_task", "pid comm orig_cpu dest_cpu" },
	{ 0 },
};

/* Every stack starts in the scheduler, which says nothing. */
static void stack_note(const struct schedule *schedule, const struct stack *stack,
		       struct buffer *out)
{
	for (size_t i = 0, shown = 0; i < stack->count && shown < schedule->stack_depth; i++) {
		struct text name = text_of(frame_function(stack->entries[i].frame) ?: UNKNOWN_NAME);

		if (!shown && text_has_word("perf_trace_sched_switch __traceiter_sched_switch "
					    "__schedule schedule preempt_schedule",
					    name))
			continue;
		buffer_add_string(out, shown++ ? " <- " : "");
		buffer_add_printable(out, name);
	}
}

static struct thread **recent_of(struct schedule *schedule, uint32_t tid)
{
	return &schedule->recent[tid % COUNT_OF(schedule->recent)];
}

static struct thread *thread_new(struct schedule *schedule, uint32_t tid, uint32_t root_tid)
{
	struct thread *thread = ARENA_NEW(&schedule->arena, struct thread);

	*thread = (struct thread){ tid, tid ? SAMPLE_UNKNOWN : 0, SAMPLE_UNKNOWN, root_tid };
	vector_push(&schedule->threads, thread);
	return thread;
}

static struct thread *thread_find(struct schedule *schedule, uint32_t root_tid, uint32_t cpu)
{
	void **place = root_tid ? &map_insert(&schedule->threads_by_tid, root_tid)->pointer :
				  (void **)&schedule->cpus.items[cpu].idle;

	if (!*place)
		*place = thread_new(schedule,
				    root_tid && schedule->has_other_ids ? SAMPLE_UNKNOWN : root_tid,
				    root_tid);
	return root_tid ? *recent_of(schedule, root_tid) = *place : *place;
}

static inline struct thread *thread_get(struct schedule *schedule, uint32_t root_tid, uint32_t cpu)
{
	struct thread *thread = *recent_of(schedule, root_tid);

	return LIKELY(thread && thread->root_tid == root_tid) ?
		       thread :
		       thread_find(schedule, root_tid, cpu);
}

/* For the tid of a record, which is not 0. */
static struct thread *thread_get_own(struct schedule *schedule, uint32_t tid)
{
	if (!schedule->has_other_ids)
		return thread_get(schedule, tid, 0);
	void **place = &map_insert(&schedule->threads_by_own_tid, tid)->pointer;

	return *place = *place ?: thread_new(schedule, tid, SAMPLE_UNKNOWN);
}

static void thread_rename(struct thread *thread, struct text name)
{
	name.length = MIN_OF(name.length, sizeof(thread->name) - 1);
	memcpy(thread->name, name.data, name.length);
	thread->name[name.length] = '\0';
	thread->name_length = name.length;
}

/* In a pid namespace: the thread that records tell of has turned out to be the one of `root_tid`.
 */
static void thread_identify(struct schedule *schedule, struct thread *described, uint32_t root_tid)
{
	struct thread *thread = thread_get(schedule, root_tid, 0);

	if (thread == described)
		return;
	/* One of the two ids has been used again. */
	if (thread->tid != SAMPLE_UNKNOWN) {
		map_remove(&schedule->threads_by_tid, root_tid);
		thread = thread_find(schedule, root_tid, 0);
	}
	thread->tid = described->tid;
	thread->pid = described->pid;
	thread->parent = described->parent;
	thread->child = described->child;
	thread->is_name_shown = false;
	if (!thread->name_length)
		thread_rename(thread, text_of(described->name));
	map_insert(&schedule->threads_by_own_tid, thread->tid)->pointer = thread;
}

/* A sample has the tid 0 for a thread outside the recorder's namespace, and -1 for an ended one. */
static inline bool sample_has_tid(const struct sample *sample)
{
	return sample->tid && sample->tid != SAMPLE_UNKNOWN;
}

/* Most names take two words that overlap, which costs less than a call. */
static inline bool bytes_are_same(const char *a, const char *b, size_t size)
{
	if (size < 8 || size > 16)
		return !memcmp(a, b, size);
	return load_u64(a) == load_u64(b) && load_u64(a + size - 8) == load_u64(b + size - 8);
}

/* The tracepoints' names are current, but /proc has longer ones for the kernel's threads. */
static ALWAYS_INLINE void thread_name(struct thread *thread, const struct tracing_field *field,
				      const struct sample *sample)
{
	struct text room = tracing_field_room(field, sample);
	size_t length = thread->name_length;

	/* Names seldom change, and that shows without a search for their ends. */
	if (LIKELY(length < room.length && bytes_are_same(room.data, thread->name, length + 1)))
		return;
	struct text name = tracing_field_bytes(field, sample);

	if (name.length > length || memcmp(thread->name, name.data, name.length) != 0)
		thread_rename(thread, name);
}

static inline void phase_enter(struct thread *thread, unsigned phase, uint64_t time)
{
	thread->phase = phase;
	thread->phase_start = time;
}

static inline bool sample_is_covered(const struct schedule *schedule, const struct sample *sample)
{
	return LIKELY(!schedule->is_bounded) ||
	       (filter_covers_cpu(schedule->filter, sample->cpu) &&
		filter_covers_time(schedule->filter, sample->time));
}

/* Counts the delay of a thread that was ready, and that a switch now runs. */
static inline void delay_end(struct schedule *schedule, struct thread *thread, uint64_t time)
{
	uint64_t delay = time - MIN_OF(thread->phase_start, time);

	delays_add(&thread->delays, &(struct delays){ 1, delay, delay, time });
	if (LIKELY(!schedule->scale) || !thread->tid)
		return;
	uint64_t microseconds = delay / 1000;
	uint64_t bucket = schedule->scale == SCALE_LINEAR ? microseconds / LINEAR_BUCKET_US :
			  microseconds ? 64 - (uint64_t)__builtin_clzll(microseconds) :
					 0;

	schedule->delay_counts[MIN_OF(bucket, DELAY_BUCKETS - 1)]++;
}

static bool thread_passes(const struct filter *filter, const struct thread *thread)
{
	return (!filter->pids.entries.count || map_find(&filter->pids, thread->pid)) &&
	       (!filter->tids.entries.count || map_find(&filter->tids, thread->tid));
}

/* Measures the turn that a switch ends, cut to the filter's time. False if none of it is left. */
static bool turn_measure(const struct filter *filter, uint64_t start, struct schedule_step *step)
{
	const struct thread *thread = step->thread;

	if (filter->times.count) {
		const struct time_range *range = filter->times.items;

		if (step->time < range->first || start > range->last)
			return false;
		start = start ? MAX_OF(start, range->first) : 0;
		step->time = MIN_OF(step->time, range->last);
	}
	step->run = start && start < step->time ? step->time - start : 0;
	step->delay = thread->ready_at && thread->ready_at < start ? start - thread->ready_at : 0;
	step->wait = thread->left_at && thread->left_at < start ? start - thread->left_at : 0;
	if (step->delay && thread->ready_at < thread->migrated_at && thread->migrated_at < start)
		step->before_migration = thread->migrated_at - thread->ready_at;
	return true;
}

static void step_show(struct schedule *schedule, const struct schedule_step *step)
{
	if (schedule->observe)
		schedule->failure = schedule->observe(schedule->context, step);
}

static void turn_count(struct thread *thread, const struct schedule_step *step)
{
	thread->shortest_run =
		thread->turns.count ? MIN_OF(thread->shortest_run, step->run) : step->run;
	thread->longest_run = MAX_OF(thread->longest_run, step->run);
	running_stats_add(&thread->turns, (double)step->run);
	thread->run += step->run;
	thread->delay += step->delay;
	thread->asleep += thread->left_as == 'S' ? step->wait : 0;
	thread->blocked += thread->left_as == 'D' ? step->wait : 0;
	thread->preempted += thread->left_as == 'R' ? step->wait : 0;
}

/* Puts an idle turn down to the thread before it. False for any other turn. */
static bool idle_attribute(struct schedule *schedule, const struct schedule_step *step)
{
	struct schedule_cpu *cpu = &schedule->cpus.items[step->cpu];

	if (step->thread->tid || !cpu->before_idle ||
	    !thread_passes(schedule->filter, cpu->before_idle))
		return false;
	schedule->idle_switches++;
	turn_count(cpu->before_idle, &(struct schedule_step){ .run = step->run });
	if (!cpu->stack_before_idle)
		return true;
	struct map_entry *entry = map_insert(&cpu->idle_causes, (uintptr_t)cpu->stack_before_idle);
	struct idle_cause *cause = entry->pointer =
		entry->pointer ?: ARENA_NEW(&schedule->arena, struct idle_cause);

	*cause = (struct idle_cause){ cpu->stack_before_idle, cause->time + step->run,
				      cause->count + 1 };
	return true;
}

static void turn_end(struct schedule *schedule, const struct payload *payload,
		     const struct sample *sample, struct schedule_step step)
{
	const struct filter *filter = schedule->filter;
	struct schedule_cpu *cpu = &schedule->cpus.items[step.cpu];

	step.priority = (int16_t)payload_number(payload, 4, sample);
	step.stack = buffer_text(&schedule->stack);
	step.thread->is_of_other_priority =
		schedule->priorities && !cpu_set_has(schedule->priorities, step.priority);
	if (schedule->only_idle && step.thread->tid) {
		cpu->before_idle = step.other->tid ? NULL : step.thread;
		cpu->stack_before_idle = cpu->before_idle && step.stack.length ?
						 strings_intern(&schedule->stacks, step.stack) :
						 NULL;
	}
	if (!filter_covers_cpu(filter, step.cpu) ||
	    (schedule->only_idle ? step.thread->tid && step.other->tid :
				   !thread_passes(filter, step.thread)) ||
	    step.thread->is_of_other_priority || !turn_measure(filter, cpu->switched_at, &step))
		return;
	schedule->first_switch = schedule->first_switch ?: step.time;
	schedule->last_switch = step.time;
	schedule->idle_switches += !step.thread->tid;
	if (schedule->only_idle && !idle_attribute(schedule, &step))
		return;
	turn_count(step.thread, &step);
	step_show(schedule, &step);
}

static void switch_follow(struct schedule *schedule, const struct payload *payload,
			  const struct sample *sample, struct thread *next)
{
	struct schedule_cpu *cpu = &schedule->cpus.items[sample->cpu];
	struct thread *thread =
		thread_get(schedule, (uint32_t)payload_number(payload, 3, sample), sample->cpu);
	uint64_t bits = payload_number(payload, 2, sample), time = sample->time;
	char state = (char)(bits ? schedule->state_letters[__builtin_ctzll(bits)] : 'R');

	thread_name(thread, payload->fields[5], sample);
	if (thread->tid == sample->tid && sample_has_tid(sample))
		thread->pid = sample->pid;
	schedule->switches++;
	schedule->gaps += cpu->running && cpu->running != thread;
	cpu->running = next;
	if (schedule->counts_turns)
		turn_end(schedule, payload, sample,
			 (struct schedule_step){ STEP_SWITCH, time, sample->cpu, .thread = thread,
						 next, .state = state });
	cpu->switched_at = thread->left_at = time;
	thread->left_as = state;
	thread->ready_at = state == 'R' ? time : 0;
	phase_enter(thread, state == 'R' ? PHASE_READY : PHASE_ASLEEP, time);
	if (next->phase == PHASE_READY && sample_is_covered(schedule, sample))
		delay_end(schedule, next, time);
	phase_enter(next, PHASE_RUNNING, time);
}

/* Whether its part in a wakeup or a migration is a reason to show that. */
static bool move_concerns(const struct filter *filter, const struct thread *thread)
{
	return thread_passes(filter, thread) && !(thread->tid && thread->is_of_other_priority);
}

/* A wakeup or a migration. */
static void move_follow(struct schedule *schedule, const struct payload *payload,
			const struct sample *sample, struct thread *subject)
{
	const struct filter *filter = schedule->filter;
	struct thread *thread =
		thread_get(schedule, payload_root_tid(payload, sample), sample->cpu);
	bool migrates = payload->use == USE_MIGRATION;

	if (sample_has_tid(sample))
		thread->pid = sample->pid;
	if (migrates) {
		subject->migrated_at = sample->time;
	} else {
		subject->ready_at = subject->ready_at ?: sample->time;
		if (subject->phase <= PHASE_ASLEEP)
			phase_enter(subject, PHASE_READY, sample->time);
	}
	if (!schedule->counts_turns || schedule->only_idle ||
	    !filter_covers_cpu(filter, sample->cpu) ||
	    !(move_concerns(filter, thread) || move_concerns(filter, subject)) ||
	    !filter_covers_time(filter, sample->time))
		return;
	subject->migrations += migrates;
	step_show(schedule, &(struct schedule_step){ migrates ? STEP_MIGRATION : STEP_WAKING,
						     sample->time, sample->cpu,
						     (uint32_t)payload_number(payload, 2, sample),
						     (uint32_t)payload_number(payload, 3, sample),
						     thread, subject });
}

/* A thread's own samples have both of its ids, and a new one is woken right after its fork. */
static void ids_learn(struct schedule *schedule, const struct payload *payload,
		      const struct sample *sample)
{
	uint32_t root_tid = payload_root_tid(payload, sample);
	uint32_t subject = (uint32_t)payload_number(payload, 0, sample);

	if (!root_tid || !sample_has_tid(sample))
		return;
	thread_identify(schedule, thread_get_own(schedule, sample->tid), root_tid);
	struct thread *thread = thread_get(schedule, root_tid, 0);

	if (payload->use == USE_WAKEUP_NEW && thread->child && subject) {
		thread_identify(schedule, thread->child, subject);
		thread->child = NULL;
	}
}

static ALWAYS_INLINE void step_follow(struct schedule *schedule, const struct payload *payload,
				      const struct sample *sample)
{
	if (UNLIKELY(schedule->has_other_ids))
		ids_learn(schedule, payload, sample);
	struct thread *subject =
		thread_get(schedule, (uint32_t)payload_number(payload, 0, sample), sample->cpu);

	/* A new name that nobody looks at now can wait for the thread's next switch. */
	if (payload->use == USE_SWITCH || schedule->observe || !subject->name_length)
		thread_name(subject, payload->fields[1], sample);
	if (payload->use != USE_RUNTIME && payload->use != USE_SWITCH) {
		move_follow(schedule, payload, sample, subject);
		return;
	}
	/* Its earlier history is not known, so it waits from now. */
	if (!subject->phase)
		phase_enter(subject, PHASE_READY, sample->time);
	if (payload->use == USE_RUNTIME) {
		if (sample_is_covered(schedule, sample))
			subject->runtime += payload_number(payload, 2, sample);
		return;
	}
	switch_follow(schedule, payload, sample, subject);
}

static void early_follow(struct schedule *schedule)
{
	vector_each(early, &schedule->early)
		if (!schedule->failure)
			step_follow(schedule, early->payload, &early->sample);
	schedule->early.count = 0;
}

/* Finds out whether the recorder had a pid namespace. False if the sample must wait for that. */
static bool ids_compare(struct schedule *schedule, const struct payload *payload,
			const struct sample *sample)
{
	uint32_t root_tid = payload_root_tid(payload, sample);

	if (!root_tid || sample->tid == SAMPLE_UNKNOWN) {
		struct early_sample early = { payload, *sample };

		early.sample.raw = arena_copy(&schedule->arena, sample->raw, sample->raw_size);
		vector_push(&schedule->early, early);
		return false;
	}
	schedule->has_compared_ids = true;
	schedule->has_other_ids = root_tid != sample->tid;
	/* So far only records have told of threads. */
	if (schedule->has_other_ids) {
		schedule->threads_by_own_tid = schedule->threads_by_tid;
		schedule->threads_by_tid = (struct map){ 0 };
		memset(schedule->recent, 0, sizeof(schedule->recent));
	}
	early_follow(schedule);
	return !schedule->failure;
}

static void sample_follow(void *self, struct worker *worker, const struct sample_context *context,
			  const struct sample *sample)
{
	struct schedule *schedule = self;
	const struct payload *payload = payload_of(&schedule->payloads, context->event);

	/* The two tell of the same thing. */
	if (!payload ||
	    (payload->use == USE_WAKEUP && schedule->payloads.present & 1 << USE_WAKING) ||
	    sample->cpu >= CPU_LIMIT || schedule->failure)
		return;
	vector_extend(&schedule->cpus, sample->cpu + 1);
	if (UNLIKELY(!schedule->has_compared_ids) && !ids_compare(schedule, payload, sample))
		return;
	schedule->stack.length = 0;
	if (payload->use == USE_SWITCH && schedule->stack_depth && event_has_stacks(context->event))
		stack_note(schedule, worker_stack(worker, context, sample), &schedule->stack);
	step_follow(schedule, payload, sample);
}

static void fork_follow(struct schedule *schedule, const struct task_record *task)
{
	struct map *known =
		schedule->has_other_ids ? &schedule->threads_by_own_tid : &schedule->threads_by_tid;
	struct thread *former = map_get(known, task->tid);

	if (former && former->phase) {
		map_remove(known, task->tid);
		*recent_of(schedule, task->tid) = NULL;
	}
	struct thread *thread = thread_get_own(schedule, task->tid);

	thread->parent = task->parent_tid;
	if (task->parent_tid && schedule->has_other_ids)
		thread_get_own(schedule, task->parent_tid)->child = thread;
}

static void record_follow(void *self, struct worker *worker, const struct sample_context *context,
			  const struct sample *sample)
{
	struct schedule *schedule = self;
	struct comm_record comm = { .name = text_of("") };
	struct task_record task;

	(void)worker;
	(void)sample;
	if (context->record.type == PERF_RECORD_FORK &&
	    task_record_decode(&context->record, &task) && task.tid) {
		fork_follow(schedule, &task);
		comm.pid = task.pid;
		comm.tid = task.tid;
	} else if (context->record.type != PERF_RECORD_COMM ||
		   !comm_record_decode(&context->record, &comm) || !comm.tid) {
		return;
	}
	struct thread *thread = thread_get_own(schedule, comm.tid);

	thread->pid = comm.pid;
	thread->is_name_shown = false;
	thread_rename(thread, comm.name);
}

static struct error *failure_take(void *context, struct buffer *out)
{
	struct schedule *schedule = context;
	struct error *failure = schedule->failure;

	(void)out;
	schedule->failure = NULL;
	return failure;
}

static int cause_compare(const void *a, const void *b)
{
	const struct idle_cause *x = ((const struct map_entry *)a)->pointer;
	const struct idle_cause *y = ((const struct map_entry *)b)->pointer;

	return COMPARE(y->time, x->time) ?: strcmp(x->stack, y->stack);
}

struct error *schedule_finish(struct schedule *schedule)
{
	early_follow(schedule);
	vector_each(cpu, &schedule->cpus)
		vector_sort(&cpu->idle_causes.entries, cause_compare);
	return failure_take(schedule, NULL);
}

struct sink schedule_sink(struct schedule *schedule, const struct header *header)
{
	return (struct sink){ .context = schedule,
			      .needs = SINK_DATA_MAPS | SINK_ONE_WORKER | SINK_UNFILTERED,
			      .take_sample = sample_follow,
			      .take_record = record_follow,
			      .emit = failure_take,
			      .is_inline = !schedule->stack_depth || !header_has_stacks(header) };
}

/* The bits of a state have changed over the years. The print format lists them: { 0x2, "D" }. */
static void state_letters_read(struct schedule *schedule, const struct header *header,
			       const struct event *event)
{
	CLEANUP(tracing_data_free) struct tracing_data data;

	tracing_data_decode(header, &data);
	struct text format = tracing_data_find(&data, event)->contents;

	memset(schedule->state_letters, 'R', sizeof(schedule->state_letters));
	for (struct text pair, number; text_split(&format, '{', &pair);) {
		uint64_t bit;

		if (text_split(&pair, ',', &number) && text_number(text_trim(number), 0, &bit) &&
		    bit && (pair = text_trim(pair)).length > 2 && *pair.data == '"' &&
		    isalpha((uint8_t)pair.data[1]))
			schedule->state_letters[__builtin_ctzll(bit)] = pair.data[1];
	}
}

struct error *schedule_open(struct schedule *schedule, const struct header *header)
{
	schedule->is_bounded = schedule->filter->has_cpus || schedule->filter->times.count;
	TRY(payloads_bind(&schedule->payloads, header, uses));
	vector_each(event, &header->events) {
		const struct payload *payload = payload_of(&schedule->payloads, *event);
		const uint64_t needed = PERF_SAMPLE_RAW | PERF_SAMPLE_CPU | PERF_SAMPLE_TIME;

		if (payload && payload->use == USE_SWITCH &&
		    ((*event)->attr.sample_type & needed) == needed) {
			state_letters_read(schedule, header, *event);
			return NULL;
		}
	}
	return error_new("the recording has no sched:sched_switch with times and CPUs; make one "
			 "with 'perch sched record'");
}

void schedule_free(struct schedule *schedule)
{
	error_free(schedule->failure);
	buffer_free(&schedule->stack);
	payloads_free(&schedule->payloads);
	vector_free(&schedule->threads);
	strings_free(&schedule->stacks);
	vector_each(cpu, &schedule->cpus)
		map_free(&cpu->idle_causes);
	vector_free(&schedule->cpus);
	vector_free(&schedule->early);
	map_free(&schedule->threads_by_tid);
	map_free(&schedule->threads_by_own_tid);
	arena_free(&schedule->arena);
}
