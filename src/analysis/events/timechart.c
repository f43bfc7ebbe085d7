#include "analysis/events/timechart.h"

#include <errno.h>

#define STACK_DEPTH 16
#define IDLE_ENDS UINT32_MAX

const char *const span_calls[SPAN_KIND_COUNT] = {
	[SPAN_READ] = "read pread64 readv preadv preadv2",
	[SPAN_WRITE] = "write pwrite64 writev pwritev pwritev2",
	[SPAN_RECEIVE] = "recvfrom recvmsg recvmmsg",
	[SPAN_SEND] = "sendto sendmsg sendmmsg",
	[SPAN_SYNC] = "sync syncfs fsync fdatasync msync sync_file_range",
	[SPAN_POLL] = "poll ppoll select pselect6 epoll_wait epoll_pwait epoll_pwait2",
};

/* In the order of a lane's `open`. */
static const struct payload_use power_uses[] = {
	{ "power:cpu_idle", "cpu_id state" },
	{ "power:cpu_frequency", "cpu_id state" },
	{ 0 },
};

static const char *text_keep(struct timechart *chart, struct text text)
{
	return strings_intern(&chart->texts, text);
}

static struct lane *cpu_lane(struct timechart *chart, uint32_t cpu)
{
	while (chart->cpus.count <= cpu) {
		struct lane *lane = NEW(struct lane);

		lane->id = (uint32_t)chart->cpus.count;
		vector_push(&chart->cpus, lane);
	}
	return chart->cpus.items[cpu];
}

static struct lane *lane_get(struct timechart *chart, uint64_t key, uint32_t pid, uint32_t tid,
			     const char *name)
{
	struct map_entry *entry = map_insert(&chart->lanes, key);

	if (!entry->pointer) {
		entry->pointer = NEW(struct lane);
		vector_push(&chart->threads, entry->pointer);
	}
	struct lane *lane = entry->pointer;

	lane->id = tid;
	lane->pid = pid;
	if (!lane->name || strcmp(lane->name, name) != 0)
		lane->name = text_keep(chart, text_of(name));
	return lane;
}

/* NULL for a CPU's idle task. */
static struct lane *thread_lane(struct timechart *chart, const struct thread *thread)
{
	return thread->root_tid ?
		       lane_get(chart, (uintptr_t)thread, thread->pid, thread->tid, thread->name) :
		       NULL;
}

static void span_add(struct lane *lane, struct span span)
{
	if (!span.start || span.start >= span.end)
		return;
	span.name = lane->name;
	span.stack = span.stack ?: "";
	lane->work += span.kind == SPAN_RUNNING ? span.end - span.start : 0;
	vector_push(&lane->spans, span);
}

static void running_end(struct timechart *chart, const struct thread *thread, uint32_t cpu,
			uint64_t time, struct text stack)
{
	struct lane *lane = thread_lane(chart, thread);

	if (lane && thread->phase == PHASE_RUNNING)
		span_add(lane, (struct span){ SPAN_RUNNING, cpu, thread->phase_start, time,
					      .stack = text_keep(chart, stack) });
}

static void absence_end(struct timechart *chart, const struct thread *thread, uint64_t time)
{
	struct lane *lane = thread_lane(chart, thread);

	if (!lane || thread->phase == PHASE_RUNNING)
		return;
	const char *stack = lane->spans.count ? vector_last(&lane->spans)->stack : "";

	if (thread->left_as == 'D')
		span_add(lane, (struct span){ SPAN_BLOCKED, 0, thread->left_at,
					      thread->ready_at ?: time, .stack = stack });
	span_add(lane, (struct span){ SPAN_WAITING, 0, thread->ready_at, time, .stack = stack });
}

/* A switch comes before the schedule has applied it. */
static struct error *step_follow(void *context, const struct schedule_step *step)
{
	struct timechart *chart = context;

	cpu_lane(chart, step->cpu);
	if (step->kind == STEP_SWITCH) {
		running_end(chart, step->thread, step->cpu, step->time, step->stack);
		absence_end(chart, step->other, step->time);
	} else if (step->kind == STEP_WAKING && step->other->root_tid) {
		const struct lane *waker = thread_lane(chart, step->thread);

		vector_push(&chart->wakings, (struct waking){ step->time, step->cpu, waker,
							      thread_lane(chart, step->other) });
	}
	return NULL;
}

static void power_end(struct lane *cpu, struct span *open, uint64_t time)
{
	open->end = time;
	span_add(cpu, *open);
	open->start = 0;
}

static void power_follow(struct timechart *chart, const struct payload *payload,
			 const struct sample *sample)
{
	uint64_t number = payload_number(payload, 0, sample);
	uint32_t state = (uint32_t)payload_number(payload, 1, sample);

	if (number >= CPU_LIMIT)
		return;
	struct lane *cpu = cpu_lane(chart, (uint32_t)number);
	struct span *open = &cpu->open[payload->use];

	power_end(cpu, open, sample->time);
	if (state != IDLE_ENDS)
		*open = (struct span){ payload->use ? SPAN_FREQUENCY : SPAN_IDLE, state,
				       sample->time };
}

static void call_end(struct timechart *chart, struct lane *lane, struct span call, int64_t result)
{
	struct span *last = lane->spans.count ? vector_last(&lane->spans) : NULL;

	call.error = result < 0 ? -(uint32_t)result : 0;
	call.bytes = result > 0 && call.kind < SPAN_SYNC ? (uint64_t)result : 0;
	if (call.error == EAGAIN && chart->skips_eagain)
		return;
	lane->work += call.bytes;
	if (!last || last->kind != call.kind || last->value != call.value ||
	    last->error != call.error || call.start - last->end > chart->merge_distance) {
		span_add(lane, call);
		return;
	}
	last->end = call.end;
	last->bytes += call.bytes;
	last->calls++;
}

static void call_follow(struct timechart *chart, const struct sample_context *context,
			const struct sample *sample)
{
	if (context->event->index >= chart->call_events.count)
		return;
	const struct call_event *event = &chart->call_events.items[context->event->index];

	if (event->kind == SPAN_RUNNING)
		return;
	struct lane *lane =
		lane_get(chart, sample->tid, sample->pid, sample->tid, context->task.comm);
	uint64_t value = event->field ? tracing_field_number(event->field, sample) : UINT64_MAX;
	struct span *call = lane->open;

	if (!event->is_exit) {
		*call = (struct span){ event->kind, (uint32_t)value, sample->time, .calls = 1 };
		return;
	}
	call->end = sample->time;
	if (call->start && call->kind == event->kind)
		call_end(chart, lane, *call, (int64_t)value);
	call->start = 0;
}

static void sample_follow(void *self, struct worker *worker, const struct sample_context *context,
			  const struct sample *sample)
{
	struct timechart *chart = self;
	const struct payload *power = payload_of(&chart->power, context->event);

	chart->first_time = MIN_OF(chart->first_time ?: sample->time, sample->time);
	chart->last_time = MAX_OF(chart->last_time, sample->time);
	if (chart->has_calls)
		call_follow(chart, context, sample);
	else if (power)
		power_follow(chart, power, sample);
	else if (chart->has_switches)
		chart->schedule_sink.take_sample(&chart->schedule, worker, context, sample);
}

static void record_follow(void *self, struct worker *worker, const struct sample_context *context,
			  const struct sample *sample)
{
	struct timechart *chart = self;

	if (chart->has_switches)
		chart->schedule_sink.take_record(&chart->schedule, worker, context, sample);
}

struct sink timechart_sink(struct timechart *chart)
{
	return (struct sink){ .context = chart,
			      .needs = SINK_ONE_WORKER,
			      .take_sample = sample_follow,
			      .take_record = record_follow };
}

struct error *timechart_finish(struct timechart *chart)
{
	const struct schedule *schedule = &chart->schedule;

	TRY(schedule_finish(&chart->schedule));
	for (uint32_t cpu = 0; cpu < schedule->cpus.count; cpu++)
		if (schedule->cpus.items[cpu].running)
			running_end(chart, schedule->cpus.items[cpu].running, cpu, chart->last_time,
				    text_of(""));
	vector_each(thread, &schedule->threads)
		if ((*thread)->phase)
			absence_end(chart, *thread, chart->last_time);
	vector_each(cpu, &chart->cpus)
		for (size_t i = 0; i < COUNT_OF((*cpu)->open); i++)
			power_end(*cpu, &(*cpu)->open[i], chart->last_time);
	return NULL;
}

static struct call_event call_event_of(const struct tracing_layout *layout)
{
	struct text name =
		text_of(layout && !strcmp(layout->system, "syscalls") ? layout->name : "");
	bool is_exit = text_starts(name, "sys_exit_");

	name = text_after(name, strlen(is_exit ? "sys_exit_" : "sys_enter_"));
	for (enum span_kind kind = SPAN_READ; kind < SPAN_KIND_COUNT; kind++)
		if (text_has_word(span_calls[kind], name))
			return (struct call_event){
				kind, is_exit, tracing_field_find(layout, is_exit ? "ret" : "fd")
			};
	return (struct call_event){ SPAN_RUNNING };
}

struct error *timechart_open(struct timechart *chart, const struct header *header)
{
	struct cursor cpus = header_feature(header, FEATURE_NRCPUS);
	uint32_t cpu_count = cursor_u32(&cpus);

	TRY(payloads_bind(&chart->power, header, power_uses));
	vector_each(event, &header->events) {
		vector_push(&chart->call_events,
			    call_event_of(tracing_layout(chart->power.tracing, *event)));
		chart->has_calls |= vector_last(&chart->call_events)->kind != SPAN_RUNNING;
	}
	if (chart->has_calls)
		return NULL;
	if (cpu_count && cpu_count <= CPU_LIMIT)
		cpu_lane(chart, cpu_count - 1);
	chart->schedule = (struct schedule){ .filter = &chart->everything,
					     .stack_depth = STACK_DEPTH,
					     .counts_turns = true,
					     .observe = step_follow,
					     .context = chart };
	chart->has_switches = !warnings_absorb(NULL, schedule_open(&chart->schedule, header));
	chart->schedule_sink = schedule_sink(&chart->schedule, header);
	if (!chart->has_switches && !chart->power.present)
		return error_new(
			"the recording has no tracepoints of the scheduler, of power states "
			"or of reading and writing; make one with 'perch timechart record'");
	return NULL;
}

static void lanes_free(struct lane **lanes, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		vector_free(&lanes[i]->spans);
		free(lanes[i]);
	}
	free(lanes);
}

void timechart_free(struct timechart *chart)
{
	lanes_free(chart->threads.items, chart->threads.count);
	lanes_free(chart->cpus.items, chart->cpus.count);
	vector_free(&chart->wakings);
	vector_free(&chart->call_events);
	schedule_free(&chart->schedule);
	payloads_free(&chart->power);
	map_free(&chart->lanes);
	strings_free(&chart->texts);
}
