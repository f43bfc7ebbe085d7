#include "capture/ring_reader.h"

#include "base/clock.h"
#include "base/os/pool.h"

/* Also how long a key can wait to be seen. */
#define ROUND_LENGTH (40 * NS_PER_MS)
#define CHECK_INTERVAL (NS_PER_SECOND / 2)

static void shortfall_publish(struct pump *pump)
{
	struct cpu_shortfall shortfall = cpu_check_measure(pump->capture, false);

	pthread_mutex_lock(&pump->lock);
	pump->shortfall = shortfall;
	pthread_mutex_unlock(&pump->lock);
}

struct cpu_shortfall pump_shortfall(struct pump *pump)
{
	pthread_mutex_lock(&pump->lock);
	struct cpu_shortfall shortfall = pump->shortfall;

	pthread_mutex_unlock(&pump->lock);
	return shortfall;
}

static void records_prepare(struct pump *pump, struct buffer *records, size_t start)
{
	if (pump->prepare)
		pump->prepare(pump->context, records, start);
}

static void records_drain(struct pump *pump, struct buffer *records)
{
	size_t start = records->length;

	capture_drain(pump->capture, records, queue_room(pump->queue));
	records_prepare(pump, records, start);
}

static void tasks_describe(struct pump *pump, struct buffer *records)
{
	capture_synthesize(pump->capture, records);
	records_prepare(pump, records, 0);
}

static void *pump_run(void *context)
{
	struct pump *pump = context;
	struct capture *capture = pump->capture;
	struct buffer records = { 0 };
	uint64_t round_end = 0, check_time = 0;
	bool is_paused = false;

	tasks_describe(pump, &records);
	capture_hasten(capture);
	capture_start(capture);
	while (!pump->wants_end) {
		/* The trackers' rings would wake it for each record. */
		enum watch_event event = watch_wait(
			pump->watch, round_end, capture->polled.items + capture->tracking_count,
			capture->polled.count - capture->tracking_count);

		if (event == WATCH_ENDED || event == WATCH_INTERRUPTED)
			break;
		if (is_paused != pump->is_paused)
			counters_enable(&capture->counters, !(is_paused = !is_paused));
		records_drain(pump, &records);
		if (clock_now(CLOCK_MONOTONIC) < round_end)
			continue;
		bool starts_anew = atomic_exchange(&pump->wants_new_start, false);

		round_end = clock_now(CLOCK_MONOTONIC) + ROUND_LENGTH;
		if (round_end >= check_time) {
			check_time = round_end + CHECK_INTERVAL;
			shortfall_publish(pump);
		}
		queue_push(pump->queue, &records, starts_anew);
		if (starts_anew)
			tasks_describe(pump, &records);
	}
	size_t start = records.length;

	capture_stop(capture, &records, queue_room(pump->queue));
	records_prepare(pump, &records, start);
	shortfall_publish(pump);
	queue_push(pump->queue, &records, true);
	return NULL;
}

struct error *pump_start(struct pump *pump)
{
	pump->queue = queue_new(&pump->capture->header, pump->capture->ring_count);
	pthread_mutex_init(&pump->lock, NULL);
	int code = thread_start(&pump->thread, pump_run, pump);

	pump->is_running = !code;
	return code ? error_system(code, "cannot start a thread") : NULL;
}

void pump_stop(struct pump *pump)
{
	pump->wants_end = true;
	if (pump->is_running)
		pthread_join(pump->thread, NULL);
	pump->is_running = false;
}
