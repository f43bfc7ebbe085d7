#include <criterion/criterion.h>

#include "format/io/framer.h"
#include "replay/order.h"
#include "replay/tasks/space.h"

#define ADDRESSES 96
#define SPACES 6

static uint64_t random_below(uint64_t *seed, uint64_t limit)
{
	return hash_pair(++*seed, 1) % limit;
}

/* A space, and what it must hold at each address. */
struct model {
	struct space space;
	struct byte {
		struct module *module;
		uint64_t offset;
	} bytes[ADDRESSES];
};

static bool byte_is_mapped_by(struct byte byte, uint64_t address, const struct mapping *mapping)
{
	return mapping->module == byte.module &&
	       mapping->offset + (address - mapping->start) == byte.offset;
}

static bool model_agrees(const struct model *model, uint64_t base)
{
	for (uint64_t i = 0; i < ADDRESSES; i++) {
		const struct mapping *found = space_find(model->space, base + i);
		struct mapping part;

		if (found ? !byte_is_mapped_by(model->bytes[i], base + i, found) :
			    model->bytes[i].module != NULL)
			return false;
		if (space_find_part(model->space, base + i, &part) != !!found ||
		    (found && !mapping_holds(&part, base + i)))
			return false;
		for (uint64_t at = found ? part.start : 0; found && at < part.end; at++)
			if (!byte_is_mapped_by(model->bytes[at - base], at, &part))
				return false;
	}
	return true;
}

static void model_map(struct model *model, uint64_t base, struct module *module, uint64_t *seed)
{
	uint64_t start = random_below(seed, ADDRESSES), offset = random_below(seed, 1000);
	uint64_t length = random_below(seed, random_below(seed, 8) ? 6 : ADDRESSES);
	uint64_t end = MIN_OF(start + length, ADDRESSES);

	space_map(&model->space, (struct mapping){ base + start, base + end, offset, module });
	for (uint64_t i = start; i < end; i++)
		model->bytes[i] = (struct byte){ module, offset + i - start };
}

static void spaces_check(uint64_t base)
{
	struct module modules[3];
	struct model models[SPACES] = { 0 };
	uint64_t seed = base;

	for (size_t step = 0; step < 5000; step++) {
		struct model *model = &models[random_below(&seed, SPACES)];
		uint64_t choice = random_below(&seed, COUNT_OF(modules) + 2);

		if (choice <= COUNT_OF(modules)) {
			model_map(model, base, choice ? &modules[choice - 1] : NULL, &seed);
		} else {
			struct model copy = models[random_below(&seed, SPACES)];

			copy.space = space_copy(copy.space);
			space_free(&model->space);
			*model = copy;
		}
		for (size_t i = 0; i < SPACES; i++)
			if (!model_agrees(&models[i], base))
				cr_assert_fail("space %zu is wrong at step %zu", i, step);
	}
	for (size_t i = 0; i < SPACES; i++)
		space_free(&models[i].space);
}

Test(space, copies_agree_with_arrays_through_overlaps_and_unmappings)
{
	spaces_check(0);
	spaces_check(UINT64_MAX - ADDRESSES);
}

#define RINGS 7
#define ROUNDS 200
#define ROUND_TIME 20

struct stamped {
	struct perf_event_header header;
	uint64_t time, serial;
};

/* Empties its rings in turn. Each is read a little later than the last, so rounds overlap. */
struct recorder {
	struct framer framer;
	uint64_t seed, rounds, serial, ring_times[RINGS];
	size_t resident;
};

static struct error *round_deliver(void *context, struct run_delivery *delivery)
{
	struct recorder *recorder = context;
	AUTO_BUFFER struct buffer out = { 0 };
	uint64_t position = recorder->serial * sizeof(struct stamped);

	recorder->rounds++;
	for (size_t ring = 0; ring < RINGS; ring++) {
		uint64_t *time = &recorder->ring_times[ring];

		for (; *time < recorder->rounds * ROUND_TIME + 2 * ring;
		     *time += random_below(&recorder->seed, 6)) {
			struct stamped record = { { PERF_RECORD_SAMPLE, 0, sizeof(record) },
						  *time + 1,
						  recorder->serial++ };

			buffer_add(&out, &record, sizeof(record));
		}
	}
	struct block *block = block_new(out.length, &recorder->resident);

	memcpy(block->bytes, buffer_text(&out).data, out.length);
	framer_add_all(&recorder->framer, cursor_of(block->bytes, out.length), &block->storage,
		       position, delivery);
	storage_drop(&block->storage);
	framer_end_round(&recorder->framer);
	delivery->horizon = recorder->rounds == ROUNDS ? HORIZON_END : recorder->framer.horizon;
	return NULL;
}

/* With `has_trailers`, the order must be by time and then as stored; without, only as stored. */
static void order_check(bool has_trailers)
{
	struct event_attr attr = { .sample_type = PERF_SAMPLE_TIME, .sample_id_all = has_trailers };
	struct header header = { 0 };
	struct recorder recorder = { .framer.header = &header };
	struct order order = {
		{ .deliver = round_deliver, .context = &recorder, .header = &header }
	};
	uint64_t count = 0, last = 0;
	size_t most_resident = 0;
	struct event *event;

	cr_assert_null(header_add_event(&header, &attr, &event));
	while (!order_is_done(&order)) {
		struct stamped record;
		struct ordered next;

		if (!order_next(&order, &next)) {
			cr_assert_null(order_refill(&order));
			most_resident = MAX_OF(most_resident, recorder.resident);
			continue;
		}
		memcpy(&record, next.record.bytes, sizeof(record));
		uint64_t rank = (has_trailers ? record.time : 1) << 32 | record.serial;

		if (rank <= last)
			cr_assert_fail("record %lu is out of order", record.serial);
		last = rank;
		count++;
	}
	cr_assert_eq(count, recorder.serial);
	cr_assert_eq(order.late, 0);
	cr_assert_lt(most_resident, 6 * count * sizeof(struct stamped) / ROUNDS);
	order_free(&order);
	cr_assert_eq(recorder.resident, 0);
	header_free(&header);
}

Test(order, merges_overlapping_rounds_and_keeps_only_a_few)
{
	order_check(true);
}

Test(order, leaves_records_as_stored_if_only_samples_have_times)
{
	order_check(false);
}
