#include "analysis/schedule.h"

#include <ctype.h>

#include "format/tracing_data.h"

enum use {
	USE_SWITCH,
	USE_WAKING,
	USE_WAKEUP,
	USE_WAKEUP_NEW,
	USE_RUNTIME,
	USE_MIGRATION,
	USE_FORK, /* this and the next are records */
	USE_NAME,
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

/* What a worker hands on. The text of a stack follows it. */
struct note {
	uint64_t time, amount;
	uint32_t cpu, pid, tid; /* where it happened */
	uint32_t subject, number; /* the latter is the tid that a switch ends, a CPU or a parent */
	uint32_t stack_size;
	char name[THREAD_NAME_SIZE], former_name[16];
	int16_t priority;
	uint8_t use;
	char state;
};

static void name_copy(char *name, size_t size, struct text text)
{
	memcpy(name, text.data, MIN_OF(text.length, size - 1));
}

/* Every stack starts in the scheduler, which says nothing. */
static void stack_note(const struct schedule *schedule, const struct stack *stack,
		       struct buffer *out)
{
	for (size_t i = 0, shown = 0; i < stack->count && shown < schedule->stack_depth; i++) {
		struct frame *frame = stack->entries[i].frame;
		const struct symbol *symbol = frame_symbol(frame);
		struct text name = text_of(symbol ? module_symbol_name(frame->module, symbol) :
					   frame->mode == MODE_TRUNCATED ? TRUNCATED_NAME :
									   UNKNOWN_NAME);

		if (!shown && text_has_word("perf_trace_sched_switch __traceiter_sched_switch "
					    "__schedule schedule preempt_schedule",
					    name))
			continue;
		buffer_add_string(out, shown++ ? " <- " : "");
		buffer_add_printable(out, name);
	}
}

static void sample_note(void *context, struct worker *worker, const struct item *item,
			const struct sample *sample)
{
	const struct schedule *schedule = context;
	const struct payload *payload = payload_of(&schedule->payloads, item->event);

	/* The two tell of the same thing. */
	if (!payload ||
	    (payload->use == USE_WAKEUP && schedule->payloads.present & 1 << USE_WAKING) ||
	    sample->cpu >= CPU_LIMIT)
		return;
	struct note note = { sample->time,
			     payload_number(payload, 2, sample),
			     sample->cpu,
			     sample->pid,
			     sample->tid,
			     (uint32_t)payload_number(payload, 0, sample),
			     (uint32_t)payload_number(payload, 3, sample),
			     .use = (uint8_t)payload->use };
	size_t start = worker->out->length;

	name_copy(note.name, sizeof(note.name), tracing_field_bytes(payload->fields[1], sample));
	buffer_room(worker->out, sizeof(note));
	worker->out->length += sizeof(note);
	if (note.use == USE_SWITCH) {
		note.state =
			note.amount ? schedule->state_letters[__builtin_ctzll(note.amount)] : 'R';
		note.priority = (int16_t)payload_number(payload, 4, sample);
		name_copy(note.former_name, sizeof(note.former_name),
			  tracing_field_bytes(payload->fields[5], sample));
		if (schedule->stack_depth && event_has_stacks(item->event))
			stack_note(schedule, worker_stack(worker, item, sample), worker->out);
	}
	note.stack_size = (uint32_t)(worker->out->length - start - sizeof(note));
	memcpy(worker->out->data + start, &note, sizeof(note));
}

static void record_note(void *context, struct worker *worker, const struct item *item,
			const struct sample *sample)
{
	struct note note = { sample->time };
	struct task_record task;
	struct comm_record comm;

	(void)context;
	if (item->record.type == PERF_RECORD_FORK && task_record_decode(&item->record, &task)) {
		note = (struct note){
			.use = USE_FORK, .pid = task.pid, .tid = task.tid, .number = task.parent_tid
		};
	} else if (item->record.type == PERF_RECORD_COMM &&
		   comm_record_decode(&item->record, &comm)) {
		note = (struct note){ .use = USE_NAME, .pid = comm.pid, .tid = comm.tid };
		name_copy(note.name, sizeof(note.name), comm.name);
	}
	if (note.tid)
		buffer_add(worker->out, &note, sizeof(note));
}

/* The tracepoints' names are current, but /proc has longer ones for the kernel's threads. */
static struct thread *thread_get(struct schedule *schedule, uint32_t tid, uint32_t cpu,
				 const char *name)
{
	void **place = tid ? &map_insert(&schedule->threads_by_tid, tid)->pointer :
			     (void **)&schedule->cpus.items[cpu].idle;
	struct thread *thread = *place;

	if (!thread) {
		*place = thread = ARENA_NEW(&schedule->arena, struct thread);
		*thread = (struct thread){ tid, tid ? SAMPLE_UNKNOWN : 0, SAMPLE_UNKNOWN };
		vector_push(&schedule->threads, thread);
	}
	size_t length = strlen(name);

	if (memcmp(thread->name, name, length) != 0)
		memcpy(thread->name, name, length + 1);
	return thread;
}

void delays_add(struct delays *sum, const struct delays *more)
{
	sum->count += more->count;
	sum->total += more->total;
	if (more->longest > sum->longest) {
		sum->longest = more->longest;
		sum->longest_end = more->longest_end;
	}
}

static void phase_enter(struct thread *thread, unsigned phase, uint64_t time)
{
	uint64_t delay = time - MIN_OF(thread->phase_start, time);

	if (phase == PHASE_RUNNING && thread->phase == PHASE_READY)
		delays_add(&thread->delays, &(struct delays){ 1, delay, delay, time });
	thread->phase = phase;
	thread->phase_start = time;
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
	return true;
}

static void turn_count(struct schedule *schedule, const struct schedule_step *step)
{
	struct thread *thread = step->thread;

	thread->shortest_run =
		thread->turns.count ? MIN_OF(thread->shortest_run, step->run) : step->run;
	thread->longest_run = MAX_OF(thread->longest_run, step->run);
	spread_add(&thread->turns, (double)step->run);
	thread->run += step->run;
	thread->delay += step->delay;
	thread->asleep += thread->left_as == 'S' ? step->wait : 0;
	thread->blocked += thread->left_as == 'D' ? step->wait : 0;
	thread->preempted += thread->left_as == 'R' ? step->wait : 0;
	schedule->first_switch = schedule->first_switch ?: step->time;
	schedule->last_switch = step->time;
}

static bool switch_follow(struct schedule *schedule, const struct note *note,
			  struct schedule_step *step)
{
	struct schedule_cpu *cpu = &schedule->cpus.items[note->cpu];
	struct thread *thread = step->thread;
	bool passes = thread_passes(schedule->filter, thread) &&
		      turn_measure(schedule->filter, cpu->switched_at, step);

	schedule->switches++;
	schedule->gaps += cpu->running && cpu->running != thread;
	cpu->running = step->other;
	cpu->switched_at = thread->left_at = note->time;
	return passes;
}

static struct error *note_follow(struct schedule *schedule, const struct note *note,
				 struct text stack)
{
	const struct filter *filter = schedule->filter;

	vector_extend(&schedule->cpus, note->cpu + 1);
	if (note->use == USE_FORK) {
		struct thread *former = map_get(&schedule->threads_by_tid, note->tid);

		if (former && former->phase)
			map_remove(&schedule->threads_by_tid, note->tid);
		thread_get(schedule, note->tid, 0, "")->parent = note->number;
	}
	if (note->use >= USE_FORK) {
		struct thread *thread = thread_get(schedule, note->tid, 0, "");

		thread->pid = note->pid;
		thread->is_name_shown = false;
		memcpy(thread->name, note->name, sizeof(thread->name));
		return NULL;
	}
	struct thread *subject = thread_get(schedule, note->subject, note->cpu, note->name);

	/* Its earlier history is not known, so it waits from now. */
	if (!subject->phase && (note->use == USE_RUNTIME || note->use == USE_SWITCH))
		phase_enter(subject, PHASE_READY, note->time);
	if (note->use == USE_RUNTIME) {
		subject->runtime += note->amount;
		return NULL;
	}
	struct schedule_step step = {
		.time = note->time,
		.cpu = note->cpu,
		.other = subject,
		.thread = note->use == USE_SWITCH ?
				  thread_get(schedule, note->number, note->cpu, note->former_name) :
				  thread_get(schedule, note->tid, note->cpu, ""),
		.priority = note->priority,
		.state = note->state,
		.stack = stack,
	};
	struct thread *thread = step.thread;
	bool passes = !filter->has_cpus || cpu_set_has(&filter->cpus, (int)note->cpu);

	if (thread->tid == note->tid)
		thread->pid = note->pid;
	if (note->use == USE_SWITCH) {
		passes &= switch_follow(schedule, note, &step);
		if (passes)
			turn_count(schedule, &step);
		thread->left_as = note->state;
		thread->ready_at = note->state == 'R' ? note->time : 0;
		phase_enter(thread, note->state == 'R' ? PHASE_READY : PHASE_ASLEEP, note->time);
		phase_enter(subject, PHASE_RUNNING, note->time);
	} else {
		passes &= (thread_passes(filter, thread) || thread_passes(filter, subject)) &&
			  (!filter->times.count || filter_covers_time(filter, note->time));
		step.kind = note->use == USE_MIGRATION ? STEP_MIGRATION : STEP_WAKING;
	}
	if (step.kind == STEP_MIGRATION) {
		step.from_cpu = (uint32_t)note->amount;
		step.to_cpu = note->number;
		subject->migrations += passes;
	} else if (step.kind == STEP_WAKING) {
		subject->ready_at = subject->ready_at ?: note->time;
		if (subject->phase <= PHASE_ASLEEP)
			phase_enter(subject, PHASE_READY, note->time);
	}
	return passes && schedule->observe ? schedule->observe(schedule->context, &step) : NULL;
}

static struct error *notes_follow(void *schedule, struct buffer *out)
{
	for (struct cursor in = cursor_of(out->data, out->length); in.left;) {
		struct note note;

		memcpy(&note, cursor_bytes(&in, sizeof(note)), sizeof(note));
		TRY(note_follow(schedule, &note,
				(struct text){ (const char *)cursor_bytes(&in, note.stack_size),
					       note.stack_size }));
	}
	return NULL;
}

struct sink schedule_sink(struct schedule *schedule)
{
	return (struct sink){ schedule, sample_note, record_note, notes_follow };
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
	payloads_free(&schedule->payloads);
	vector_free(&schedule->threads);
	vector_free(&schedule->cpus);
	map_free(&schedule->threads_by_tid);
	arena_free(&schedule->arena);
}
