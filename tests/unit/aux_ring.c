/* The AUX ring, against a producer that does what the kernel and a PMU do. */
#include "capture/auxtrace/aux_ring.h"

#include <criterion/criterion.h>
#include <pthread.h>

#define SIZE 4096

struct producer {
	struct perf_event_mmap_page page;
	uint8_t data[SIZE];
	uint64_t head, written; /* they differ by what is skipped at the ring's end */
	size_t entry_size;
	bool overwrites;
};

/* The trace. It has no zero, and does not repeat with the ring's size. */
static uint8_t byte_at(uint64_t position)
{
	return (uint8_t)(1 + position % 251);
}

static struct aux_ring ring_of(struct producer *producer)
{
	return (struct aux_ring){ &producer->page,
				  producer->data,
				  SIZE,
				  producer->entry_size,
				  { .ring = 3, .tid = 7, .cpu = 1 } };
}

/* Writes entries, for as long as there is room. */
static void produce(struct producer *producer, size_t count)
{
	uint64_t tail = __atomic_load_n(&producer->page.aux_tail, __ATOMIC_ACQUIRE);

	for (; count; count--) {
		size_t left = SIZE - producer->head % SIZE;
		size_t skipped = left < producer->entry_size ? left : 0;

		if (!producer->overwrites &&
		    producer->head + skipped + producer->entry_size - tail > SIZE)
			break;
		producer->head += skipped;
		for (size_t i = 0; i < producer->entry_size; i++)
			producer->data[producer->head++ % SIZE] = byte_at(producer->written++);
	}
	__atomic_store_n(&producer->page.aux_head,
			 producer->overwrites ? producer->head % SIZE : producer->head,
			 __ATOMIC_RELEASE);
}

/* Checks that `out` is one record with the trace from `start` on, empties it, and gives its size.
 */
static size_t piece_check(struct buffer *out, uint64_t start)
{
	struct cursor in = cursor_of(out->data, out->length);
	struct trace_piece piece;
	struct record record;
	size_t size = 0;

	cr_assert(record_next(&in, &record) && !in.left && record.type == RECORD_AUXTRACE);
	memcpy(&piece, record.bytes + RECORD_HEADER_SIZE, sizeof(piece));
	cr_assert(piece.ring == 3 && piece.tid == 7 && piece.cpu == 1);
	const uint8_t *bytes = record.bytes + record.size - piece.size;

	while (size < piece.size && bytes[size] == byte_at(start + size))
		size++;
	cr_assert_eq(piece.size, align_up(size, 8));
	for (size_t i = size; i < piece.size; i++)
		cr_assert_eq(bytes[i], 0);
	out->length = 0;
	return size;
}

static const size_t entry_sizes[] = { 1, BTS_ENTRY_SIZE };

Test(aux_ring, drains_each_byte_once_across_wraps_and_when_full)
{
	for (size_t i = 0; i < COUNT_OF(entry_sizes); i++) {
		struct producer producer = { .entry_size = entry_sizes[i] };
		struct aux_ring ring = ring_of(&producer);
		AUTO_BUFFER struct buffer out = { 0 };
		uint64_t taken = 0;

		for (size_t round = 0; round < 200; round++) {
			cr_assert_not(aux_ring_drain(&ring, &out));
			produce(&producer, 1 + round * 997 % (SIZE * 3 / 2) / producer.entry_size);
			cr_assert(aux_ring_drain(&ring, &out));
			taken += piece_check(&out, taken);
			cr_assert_eq(taken, producer.written);
			cr_assert_eq(producer.page.aux_tail, producer.head);
		}
	}
}

static void *producer_run(void *context)
{
	for (struct producer *producer = context; producer->written < 64 * SIZE; sched_yield())
		produce(producer, MIN_OF(333, 64 * SIZE - producer->written));
	return NULL;
}

Test(aux_ring, drains_while_another_thread_writes)
{
	struct producer producer = { .entry_size = 1 };
	struct aux_ring ring = ring_of(&producer);
	AUTO_BUFFER struct buffer out = { 0 };
	pthread_t thread;

	cr_assert_eq(pthread_create(&thread, NULL, producer_run, &producer), 0);
	for (uint64_t taken = 0; taken < 64 * SIZE; sched_yield())
		taken += aux_ring_drain(&ring, &out) ? piece_check(&out, taken) : 0;
	pthread_join(thread, NULL);
}

Test(aux_ring, a_snapshot_is_the_latest_bytes_however_often_they_were_overwritten)
{
	const size_t limits[] = { SIZE, 1000 };
	const size_t firsts[] = { 100, SIZE, 5 * SIZE + 100 };

	for (size_t i = 0; i < 12; i++) {
		struct producer producer = { .entry_size = entry_sizes[i % 2], .overwrites = true };
		struct aux_ring ring = ring_of(&producer);
		AUTO_BUFFER struct buffer out = { 0 };
		size_t limit = limits[i / 2 % 2], entry_size = producer.entry_size;

		aux_ring_snapshot(&ring, limit, &out);
		cr_assert_eq(out.length, 0);
		for (size_t round = 0, more = firsts[i / 4]; round < 50;
		     more = ++round * 1361 % (3 * SIZE)) {
			produce(&producer, more / entry_size);
			aux_ring_snapshot(&ring, limit, &out);
			size_t size = out.length - RECORD_HEADER_SIZE - sizeof(struct trace_piece);

			while (!out.data[RECORD_HEADER_SIZE + sizeof(struct trace_piece) + size -
					 1])
				size--;
			cr_assert_eq(piece_check(&out, producer.written - size), size);
			cr_assert(size % entry_size == 0 && size <= limit);
			cr_assert_gt(size + 2 * entry_size - 1, MIN_OF(limit, producer.written));
		}
	}
}
