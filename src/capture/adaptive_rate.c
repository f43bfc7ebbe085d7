#include "capture/adaptive_rate.h"

#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/os/file.h"
#include "capture/dummy.h"

/* perf's rate, and one that sees a task of a tenth of a millisecond. Primes, to stay out of step.
 */
#define FREQUENCY_HIGH 4001
#define FREQUENCY_HIGHEST 12007
/* A ring must last this long at a raised rate. */
#define RING_LASTS (2 * NS_PER_MS)
/* What one thread can drain and the workers can unwind, with room to spare. */
#define BYTES_PER_SECOND_LIMIT (768 * MIB)
#define SAMPLE_COST (2 * KIB) /* a sample costs as much as this many bytes more */
#define WINDOW_LENGTH (10 * NS_PER_MS)

/* A task that ran for fewer periods than this is short. */
#define SHORT_PERIODS 6
/*
 * A short task asks for the next level for this many times its own CPU time. So the rate stays up
 * while such tasks take over 5% of the time, or 1% if they would get no sample at all.
 */
#define DEMAND_SHORT 20
#define DEMAND_UNSEEN 100
/* A level is taken up once it is wanted for this many periods of the one below it. */
#define DEMAND_PERIODS 160
#define DEMAND_LEAST (40 * NS_PER_MS)
/* So few unfinished periods hide too little time to raise the rate for. */
#define UNFINISHED_FEW 4
/* A parent gets a guard once so many short children have ended. Each takes a descriptor. */
#define GUARD_CHILDREN 8
#define GUARD_LIMIT 64

/* A level that keeps losing over a tenth of its samples is given up for a while. */
#define STRAIN_OF_LOSS 10
#define STRAIN_LIMIT 5000
#define CEILING_LENGTH NS_PER_SECOND
/* A task that is being forked during a change of level inherits the old one. */
#define REPEAT_DELAY (2 * NS_PER_MS)

struct rate_task {
	uint64_t start; /* 0 for one that was there before */
	uint64_t sampled;
	uint64_t rings; /* a bit for each that it has had a sample in */
	uint64_t advance; /* what a first sample's period was given, and the last one's owes */
	uint32_t parent, short_children;
	int guard;
	/* Of its latest sample. */
	uint64_t time, drain;
	size_t period_offset;
};

static bool list_can_follow(const struct event_list *list, const struct sampling_options *options)
{
	vector_each(spec, &list->events) {
		const struct event_attr *attr = &spec->attr;

		if (spec->origin != list->events.items->origin ||
		    spec != &list->events.items[spec->leader] ||
		    spec->given & (GIVEN_PERIOD | GIVEN_SAMPLE_READ) || spec->is_system_wide ||
		    !attr->freq || !attr->inherit || attr->pinned || attr->exclusive ||
		    attr_is_raised_by_kernel(attr))
			return false;
	}
	/* Each level would tell of a thread's counts, and only periods make up for a change. */
	return !options->frequency && !options->takes_no_samples && !options->counts_threads &&
	       !options->omits_period;
}

void rate_plan(struct rate *rate, const struct event_list *list,
	       const struct sampling_options *options, size_t ring_size, size_t cpu_count,
	       size_t thread_count)
{
	const struct event_attr *attr = &list->events.items->attr;
	uint64_t below = attr->sample_freq, most = sampling_frequency_limit() / 2;
	uint64_t frequencies[] = { sampling_default_frequency(attr, options, ring_size, 1),
				   FREQUENCY_HIGH, FREQUENCY_HIGHEST };
	struct rlimit files = { 0 };

	getrlimit(RLIMIT_NOFILE, &files);
	if (!list_can_follow(list, options))
		return;
	rate->levels[rate->count++].period = NS_PER_SECOND / below;
	rate->cpu_count = cpu_count;
	rate->sample_size = attr->sample_stack_user / 4.0;
	if (attr->sample_stack_user)
		most = MIN_OF(most,
			      ring_size / attr->sample_stack_user * NS_PER_SECOND / RING_LASTS + 1);
	for (size_t i = 0; i < COUNT_OF(frequencies); i++) {
		uint64_t frequency = MIN_OF(frequencies[i], most);

		/* Half of the descriptors are left for all else. */
		if (2 * frequency < 3 * below ||
		    (rate->count + 1) * cpu_count * thread_count > files.rlim_cur / 2)
			continue;
		rate->usual = i ? rate->usual : rate->count;
		rate->levels[rate->count++].period = NS_PER_SECOND / frequency;
		below = frequency;
	}
}

static void level_exchange(struct rate *rate, size_t level)
{
	struct opened_event *live = rate->live->events.items;

	vector_each(event, &rate->levels[level].counters.events) {
		struct opened_event before = *live;

		live++->counters = event->counters;
		event->counters = before.counters;
	}
}

static void list_enable_on_exec(struct event_list *list, bool enable)
{
	vector_each(spec, &list->events)
		spec->attr.enable_on_exec = enable;
}

/* Whether the living tasks' unfinished periods would hide too much at the level below this one. */
static bool level_is_crowded(const struct rate *rate, size_t level)
{
	uint64_t count = (uint64_t)MAX_OF(rate->unfinished - UNFINISHED_FEW, 0);

	return DEMAND_SHORT * count * rate->levels[level - 1].period / 2 > rate->sampled;
}

/* Nothing tells whether a command will be short, so it starts at no less than perf's rate. */
static size_t level_first(struct rate *rate, bool is_command)
{
	struct rate_level *usual = &rate->levels[rate->usual];

	if (rate->usual + 1 >= rate->count || usual->period <= NS_PER_SECOND / FREQUENCY_DEFAULT)
		return rate->usual;
	if (!is_command)
		return rate->usual + level_is_crowded(rate, rate->usual + 1);
	usual[1].demand = SHORT_PERIODS * usual->period;
	usual[1].is_wanted = true;
	return rate->usual + 1;
}

struct error *rate_open(struct rate *rate, struct counters *live, struct event_list *list,
			struct target *target, const struct counters_options *options)
{
	bool is_command = list->events.items->attr.enable_on_exec;

	rate->live = live;
	rate->unfinished = (int64_t)target->threads.entries.count;
	rate->current = level_first(rate, is_command);
	if (rate->current)
		list_enable_on_exec(list, false);
	struct error *error = counters_open(live, list, target, options);

	if (rate->current)
		list_enable_on_exec(list, is_command);
	TRY(error);
	for (size_t i = 1; i < rate->count; i++) {
		struct rate_level *level = &rate->levels[i];

		vector_each(spec, &list->events) {
			vector_push(&level->list.events, *spec);
			vector_last(&level->list.events)->attr.sample_freq =
				NS_PER_SECOND / level->period;
		}
		list_enable_on_exec(&level->list, is_command && i == rate->current);
		TRY(counters_open(&level->counters, &level->list, target,
				  &(struct counters_options){ .per_cpu = options->per_cpu }));
	}
	level_exchange(rate, rate->current);
	return NULL;
}

static void task_free(struct rate *rate, struct rate_task *task)
{
	rate->guard_count -= task->guard >= 0;
	file_close(&task->guard);
	free(task);
}

void rate_close(struct rate *rate)
{
	for (size_t i = 0; i < rate->count; i++) {
		counters_close(&rate->levels[i].counters);
		vector_free(&rate->levels[i].list.events);
	}
	vector_each(entry, &rate->tasks.entries)
		task_free(rate, entry->pointer);
	map_free(&rate->tasks);
	vector_free(&rate->exits);
	*rate = (struct rate){ 0 };
}

static struct rate_task *task_get(struct rate *rate, uint32_t tid)
{
	struct map_entry *entry = map_insert(&rate->tasks, tid);
	struct rate_task *task = entry->pointer;

	if (!task) {
		entry->pointer = task = NEW(struct rate_task);
		task->guard = -1;
	}
	return task;
}

/*
 * A sample stands best for the time around it, and the first comes a whole period after the start.
 * So that one takes half a period more, which the last gives back. If the last is never known, the
 * half stands for the time after it. A process starts and ends in the kernel, which may be left
 * out.
 */
static bool sample_takes_advance(const struct rate *rate, const struct event *event,
				 const struct sample *sample, const struct rate_task *task)
{
	return rate->current > rate->usual &&
	       (sample->pid != sample->tid || (task->start && !event->attr.exclude_kernel));
}

static int64_t period_add(struct buffer *records, size_t offset, int64_t amount)
{
	uint64_t value = load_u64(records->data + offset) + (uint64_t)amount;

	memcpy(records->data + offset, &value, sizeof(value));
	return amount;
}

int64_t rate_take_sample(struct rate *rate, const struct event *event, const struct sample *sample,
			 size_t ring, struct buffer *records, size_t offset)
{
	const uint64_t before_period = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
				       PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
				       PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;

	if (!rate->count)
		return 0;
	struct rate_task *task = task_get(rate, sample->tid);
	bool is_clock = attr_is_clock(&event->attr);
	uint64_t time = is_clock ? sample->period : rate_period(rate);
	uint64_t bit = UINT64_C(1) << ring % 64, advance = 0;
	size_t period_offset =
		offset + sizeof(struct perf_event_header) +
		8 * (size_t)__builtin_popcountll(event->attr.sample_type & before_period);

	if (!(task->rings & bit) && sample_takes_advance(rate, event, sample, task))
		task->advance = advance = (is_clock ? rate_period(rate) : sample->period) / 2;
	rate->unfinished += task->rings && !(task->rings & bit);
	task->rings |= bit;
	task->sampled += time;
	rate->sampled += time;
	rate->window.cpu_time += time;
	rate->sample_size += ((double)(records->length - offset) - rate->sample_size) / 32;
	rate->strain -= !!rate->strain;
	for (size_t i = 1; i < rate->count; i++)
		rate->levels[i].demand -= MIN_OF(rate->levels[i].demand, time);
	if (sample->time >= task->time) {
		task->time = sample->time;
		task->drain = rate->drain;
		task->period_offset = period_offset;
	}
	return period_add(records, period_offset, (int64_t)advance);
}

static uint64_t level_threshold(const struct rate *rate, size_t level)
{
	return DEMAND_PERIODS * rate->levels[level - 1].period;
}

static void level_demand(struct rate *rate, size_t level, uint64_t time)
{
	uint64_t *demand = &rate->levels[level].demand;

	*demand = MIN_OF(*demand + time, 2 * level_threshold(rate, level));
}

void rate_take_task(struct rate *rate, uint32_t type, const struct task_record *task)
{
	if (!rate->count)
		return;
	rate->window.tasks_gained += type == PERF_RECORD_EXIT ? -1 : 1;
	if (type == PERF_RECORD_EXIT) {
		vector_push(&rate->exits, ((struct rate_exit){ task->tid, task->time }));
		return;
	}
	struct rate_task *child = task_get(rate, task->tid);

	child->start = task->time;
	child->parent = task->parent_tid;
	/* The parent may never have been sampled. */
	task_get(rate, child->parent);
	rate->unfinished++;
	/* Its end may come too late to tell, so it counts now for what any task loses. */
	for (size_t i = 1; i < rate->count; i++)
		level_demand(rate, i, DEMAND_SHORT * rate->levels[i - 1].period / 2);
}

/*
 * When a parent and its child follow each other on a CPU, the kernel swaps their events. The child
 * then gets the parent's unfinished period, and the parent starts a whole new one. That moves time
 * to each child, and a loop that runs for less than a period between two is never sampled. A guard,
 * which is an event that is not inherited, keeps them apart. It also makes the switches among later
 * children slower, so only a parent of short tasks gets one.
 */
static void parent_guard(struct rate *rate, uint32_t tid)
{
	struct rate_task *parent = map_get(&rate->tasks, tid);

	if (!parent || parent->guard >= 0 || ++parent->short_children % GUARD_CHILDREN ||
	    rate->guard_count == GUARD_LIMIT)
		return;
	parent->guard = dummy_open(dummy_attr, (pid_t)tid, -1);
	rate->guard_count += parent->guard >= 0;
}

/*
 * A task that ends within a period of its last sample has run until then. After a longer time it
 * must have waited, or been in kernel code that is not sampled, and nothing tells for how long.
 */
static int64_t task_end(struct rate *rate, const struct rate_exit *exit, struct buffer *records)
{
	struct rate_task *task = task_get(rate, exit->tid);
	uint64_t period = rate_period(rate), tail = exit->time - task->time;
	uint64_t ran = MIN_OF(task->sampled + period / 2, exit->time - task->start);
	int64_t added = 0;

	if (task->sampled && task->drain == rate->drain && tail < period) {
		uint64_t value = load_u64(records->data + task->period_offset);

		if (!attr_is_clock(&rate->live->events.items->spec->attr))
			tail = (uint64_t)((double)value * (double)tail / (double)period);
		added = period_add(records, task->period_offset,
				   (int64_t)(tail - MIN_OF(task->advance, value / 2)));
	}
	rate->window.cpu_time += ran - MIN_OF(ran, task->sampled);
	for (size_t i = 1; task->start && i < rate->count; i++) {
		uint64_t periods = ran / rate->levels[i - 1].period;

		if (periods < SHORT_PERIODS)
			level_demand(rate, i, ran * (periods ? DEMAND_SHORT : DEMAND_UNSEEN));
	}
	if (task->start && ran < SHORT_PERIODS * rate->levels[rate->usual].period)
		parent_guard(rate, task->parent);
	rate->unfinished -= MAX_OF(__builtin_popcountll(task->rings), 1);
	map_remove(&rate->tasks, exit->tid);
	task_free(rate, task);
	return added;
}

/* The bytes a second that each Hz would cost. A task that has just started may well be busy. */
static double load_measure(struct rate *rate, uint64_t now)
{
	struct rate_window *window = &rate->window;

	window->start = window->start ?: now;
	double busy = (double)window->cpu_time / (double)MAX_OF(now - window->start, NS_PER_MS);
	double most = MAX_OF(rate->busy_cpus, busy + (double)MAX_OF(window->tasks_gained, 0));

	if (now - window->start >= WINDOW_LENGTH) {
		rate->busy_cpus = busy;
		*window = (struct rate_window){ now };
	}
	return MIN_OF(most, (double)rate->cpu_count) * (rate->sample_size + SAMPLE_COST);
}

static void strain_add(struct rate *rate, uint64_t lost, uint64_t now)
{
	rate->strain += STRAIN_OF_LOSS * lost;
	if (rate->strain < STRAIN_LIMIT)
		return;
	rate->strain = 0;
	rate->ceiling = rate->current - !!rate->current;
	rate->ceiling_end = now + CEILING_LENGTH;
}

static size_t level_choose(struct rate *rate, uint64_t now)
{
	double load = load_measure(rate, now);
	size_t chosen = 0;

	for (size_t i = 1; i < rate->count; i++) {
		struct rate_level *level = &rate->levels[i];
		/* While little has been sampled, fewer tasks are enough to skew the shares. */
		uint64_t threshold =
			MIN_OF(level_threshold(rate, i), MAX_OF(rate->sampled, DEMAND_LEAST));
		/* The margin keeps a load near the limit from changing the level all the time. */
		double bytes = load * NS_PER_SECOND / (double)level->period *
			       (i > rate->current ? 1.25 : 1);

		level->is_wanted = level->demand > (level->is_wanted ? 0 : threshold);
		if ((level->is_wanted || i <= rate->usual || level_is_crowded(rate, i)) &&
		    bytes <= BYTES_PER_SECOND_LIMIT &&
		    (i <= rate->ceiling || now >= rate->ceiling_end))
			chosen = i;
	}
	return chosen;
}

static bool counter_set(const struct opened_event *event, size_t index, unsigned long request)
{
	if (index < event->counters.count)
		ioctl(event->counters.items[index].fd, request, 0);
	return index < event->counters.count;
}

/* Place by place, so that no task has two levels for long. None has a moment without one. */
static void levels_apply(const struct rate *rate)
{
	for (size_t i = 0; i < rate->live->events.count; i++) {
		const struct opened_event *live = &rate->live->events.items[i];

		for (size_t place = 0, more = true; more; place++) {
			more = counter_set(live, place,
					   live->is_paused ? PERF_EVENT_IOC_DISABLE :
							     PERF_EVENT_IOC_ENABLE);
			for (size_t level = 1; level < rate->count; level++)
				more |= counter_set(&rate->levels[level].counters.events.items[i],
						    place, PERF_EVENT_IOC_DISABLE);
		}
	}
}

int64_t rate_end_drain(struct rate *rate, struct buffer *records, uint64_t lost, uint64_t now)
{
	int64_t added = 0;

	if (!rate->count)
		return 0;
	vector_each(exit, &rate->exits)
		added += task_end(rate, exit, records);
	rate->exits.count = 0;
	rate->drain++;
	strain_add(rate, lost, now);
	size_t chosen = level_choose(rate, now);

	if (chosen != rate->current) {
		level_exchange(rate, rate->current);
		level_exchange(rate, rate->current = chosen);
		levels_apply(rate);
		rate->repeat_time = now + REPEAT_DELAY;
	} else if (rate->repeat_time && now >= rate->repeat_time) {
		levels_apply(rate);
		rate->repeat_time = 0;
	}
	return added;
}
