/*
 * The rings, the queue and the rate of `record -g` on a machine of 256 CPUs. The kernel and the
 * clock are simulated; all that drains the rings is real.
 */
#include <criterion/criterion.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "capture/capture.h"
#include "capture/queue.h"

#define MANY_CPUS 256
#define STEP (NS_PER_MS / 2) /* how long the reader waits for a CPU */
#define ROUND_LENGTH (20 * NS_PER_MS)
#define ROUNDS_HELD 3
#define LENGTH (300 * NS_PER_MS)
#define USER_ALLOWANCE (MANY_CPUS * (516 * KIB) + 8 * MIB)

struct load {
	size_t allowance, busy_cpus, stack_size;
	uint64_t task_length; /* or 0 for tasks that do not end */
};

struct outcome {
	uint64_t frequency; /* at the end */
	uint64_t overflows, dropped, locked, bytes;
};

struct cpu {
	uint32_t tid;
	uint64_t task_start, last_sample;
};

static bool ring_write(struct ring *ring, const struct buffer *start, size_t size, uint64_t last)
{
	uint64_t head = ring->page->data_head;

	if (head + size - ring->page->data_tail > ring->size)
		return false;
	for (size_t i = 0; i < start->length; i++)
		((uint8_t *)ring->data)[(head + i) % ring->size] = (uint8_t)start->data[i];
	if (size > start->length)
		memcpy((uint8_t *)ring->data + (head + size - 8) % ring->size, &last, 8);
	ring->page->data_head += size;
	return true;
}

/* The kernel keeps room for a whole stack, and its last word says how much of that it filled. */
static bool sample_write(struct ring *ring, const struct event *event, const struct sample *sample,
			 size_t stack_size)
{
	AUTO_BUFFER struct buffer record = { 0 };
	uint16_t size = 65528;

	sample_encode_begin(event, sample, PERF_RECORD_MISC_USER, &record);
	buffer_add_u64(&record, PERF_SAMPLE_REGS_ABI_NONE);
	buffer_add_u64(&record, size - record.length - 16);
	memcpy(record.data + offsetof(struct perf_event_header, size), &size, sizeof(size));
	return ring_write(ring, &record, size, stack_size);
}

static bool task_write(struct ring *ring, const struct event *event, uint32_t type, uint32_t tid,
		       uint64_t time)
{
	AUTO_BUFFER struct buffer record = { 0 };

	record_begin(&record, type, 0);
	buffer_add(&record, (uint32_t[]){ 1, 1, tid, 1 }, 16);
	buffer_add_u64(&record, time);
	sample_encode_trailer(event, &(struct sample){ .pid = 1, .tid = tid, .time = time },
			      &record);
	record_end(&record, 0);
	return ring_write(ring, &record, record.length, 0);
}

/* Returns how many records found no room. */
static uint64_t cpu_run(struct capture *capture, size_t index, struct cpu *cpu,
			const struct load *load, uint64_t until)
{
	const struct event *event = capture->header.events.items[0];
	struct ring *ring = &capture->rings.items[index];
	uint64_t period = rate_period(&capture->rate), overflows = 0;

	for (;;) {
		uint64_t end = load->task_length ? cpu->task_start + load->task_length : UINT64_MAX;
		uint64_t time = MAX_OF(cpu->last_sample + period, until - STEP);

		if (MIN_OF(time, end) > until)
			return overflows;
		cpu->last_sample = MIN_OF(time, end);
		if (time < end) {
			struct sample sample = {
				.pid = 1, .tid = cpu->tid, .time = time, .period = period
			};

			overflows += !sample_write(ring, event, &sample, load->stack_size);
			continue;
		}
		overflows += !task_write(ring, event, PERF_RECORD_EXIT, cpu->tid, end);
		cpu->tid += MANY_CPUS;
		cpu->task_start = end;
		overflows += !task_write(ring, event, PERF_RECORD_FORK, cpu->tid, end);
	}
}

/* As capture_open() leaves it, but with no descriptors. */
static void capture_simulate(struct capture *capture, size_t allowance)
{
	struct rlimit files;
	struct event *event;

	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	cr_assert_null(cpu_set_parse(text_of("0-255"), &capture->target->cpus));
	map_insert(&capture->target->threads, 1);
	cr_assert_null(event_list_parse(capture->list, "cpu-clock"));
	cr_assert_null(capture_configure(capture->list, capture->target, &capture->options));
	cr_assert_null(capture_plan(capture, MANY_CPUS, allowance));
	cr_assert_null(
		header_add_event(&capture->header, &capture->list->events.items->attr, &event));
	struct opened_event opened = { capture->list->events.items };

	vector_push(&capture->counters.events, opened);
	for (size_t i = 1; i < capture->rate.count; i++)
		vector_push(&capture->rate.levels[i].counters.events, opened);
	capture->rate.live = &capture->counters;
	for (size_t i = 0; i < MANY_CPUS; i++) {
		struct ring ring = { NEW(struct perf_event_mmap_page),
				     calloc(1, capture->ring_size), capture->ring_size };

		vector_push(&capture->rings, ring);
	}
	vector_extend(&capture->polled, MANY_CPUS);
}

static struct outcome simulate(struct load load)
{
	struct event_list list = { 0 };
	struct target target = { 0 };
	struct capture capture = {
		.options.sampling = { .call_graph = STACKS_UNWOUND, .inherit = true },
		.list = &list,
		.target = &target,
		.unwinds = true,
	};
	AUTO_BUFFER struct buffer round = { 0 };
	size_t held[ROUNDS_HELD] = { 0 }, held_sum = 0;
	struct cpu cpus[MANY_CPUS];
	struct outcome outcome = { 0 };

	capture_simulate(&capture, load.allowance);
	struct queue *queue = queue_new(&capture.header, MANY_CPUS);

	for (uint32_t i = 0; i < MANY_CPUS; i++)
		cpus[i] = (struct cpu){ 1 + i, NS_PER_SECOND, NS_PER_SECOND + i * STEP / 16 };
	for (uint64_t time = STEP; time <= LENGTH; time += STEP) {
		size_t room = queue_room(queue), *oldest = &held[time / ROUND_LENGTH % ROUNDS_HELD];

		for (size_t i = 0; i < load.busy_cpus; i++)
			outcome.overflows +=
				cpu_run(&capture, i, &cpus[i], &load, NS_PER_SECOND + time);
		capture_drain(&capture, &round, room - MIN_OF(held_sum, room));
		if (time % ROUND_LENGTH)
			continue;
		held_sum += round.length - *oldest;
		outcome.bytes += *oldest = round.length;
		round.length = 0;
	}
	outcome.frequency = NS_PER_SECOND / rate_period(&capture.rate);
	outcome.dropped = capture.dropped;
	outcome.locked = MANY_CPUS * (capture.ring_size + capture.tracking_size);
	vector_each(ring, &capture.rings) {
		free(ring->page);
		free((void *)ring->data);
	}
	capture.rings.count = 0;
	queue_free(queue);
	capture_free(&capture);
	map_free(&target.threads);
	event_list_free(&list);
	return outcome;
}

Test(many_cpus, nothing_is_lost_when_all_are_busy)
{
	const size_t allowances[] = { SIZE_MAX, USER_ALLOWANCE }, stacks[] = { 2 * KIB, 20 * KIB };
	const uint64_t lengths[] = { 0, 9 * NS_PER_MS, 900000 };

	for (size_t i = 0; i < 2 * 2 * 3; i++) {
		struct load load = { allowances[i % 2], MANY_CPUS, stacks[i / 2 % 2],
				     lengths[i / 4] };
		struct outcome outcome = simulate(load);

		cr_expect_eq(outcome.overflows, 0, "load %zu: %lu", i, outcome.overflows);
		cr_expect_eq(outcome.dropped, 0, "load %zu: %lu", i, outcome.dropped);
		cr_expect_leq(outcome.locked, MIN_OF(load.allowance, 512 * MIB), "load %zu", i);
		/* One thread copies about twice this. */
		cr_expect_leq(outcome.bytes * NS_PER_SECOND / LENGTH, 1024 * MIB, "load %zu: %lu",
			      i, outcome.bytes);
	}
}

Test(many_cpus, a_small_program_gets_the_rates_of_a_small_machine)
{
	cr_expect_eq(simulate((struct load){ SIZE_MAX, 4, 8 * KIB }).frequency, 499);
	cr_expect_eq(simulate((struct load){ SIZE_MAX, 4, 8 * KIB, 5 * NS_PER_MS }).frequency,
		     4001);
	cr_expect_geq(simulate((struct load){ SIZE_MAX, 4, 8 * KIB, 900000 }).frequency, 8000);
	cr_expect_geq(simulate((struct load){ USER_ALLOWANCE, 4, 8 * KIB, 900000 }).frequency,
		      4000);
}

/* The kernel's own count also has a late timer's ticks, so it is asked only when it must be. */
Test(ring, only_a_ring_that_was_last_seen_full_may_have_an_untold_loss)
{
	struct perf_event_mmap_page page = { 0 };
	struct ring ring = { &page, NULL, MIB };
	const struct {
		size_t written;
		bool may_have_lost;
	} steps[] = {
		{ MIB / 2, false }, { 0, false },       { MIB - KIB, true },     { 0, true },
		{ KIB, false },     { MIB / 2, false }, { MIB / 2 - KIB, true }, /* perhaps before
										    those were read
										  */
	};

	for (size_t i = 0; i < COUNT_OF(steps); i++) {
		page.data_head += steps[i].written;
		ring_refresh(&ring);
		ring.tail = ring.head;
		cr_expect_eq(ring.may_have_lost, steps[i].may_have_lost, "step %zu", i);
	}
}
