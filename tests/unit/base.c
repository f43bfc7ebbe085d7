#include <criterion/criterion.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/containers/bucket_index.h"
#include "base/containers/hash.h"
#include "base/containers/radix.h"
#include "base/cursor.h"
#include "base/os/pool.h"

Test(map, agrees_with_an_array_through_random_changes)
{
	uint64_t expected[512] = { 0 };
	struct map map = { 0 };

	for (uint64_t step = 1; step <= 100000; step++) {
		uint64_t random = hash_pair(step, 1), key = random % COUNT_OF(expected);
		const struct map_entry *entry = map_find(&map, key << 32);

		if ((entry ? entry->number : 0) != expected[key])
			cr_assert_fail("key %lu is wrong at step %lu", key, step);
		expected[key] = random >> 63 ? step : 0;
		if (expected[key])
			map_insert(&map, key << 32)->number = step;
		else
			map_remove(&map, key << 32);
	}
	map_free(&map);
}

Test(cursor, yields_zeros_after_an_overrun)
{
	struct cursor in = cursor_of("\1\0\0\0\2\0", 6);

	cr_assert_eq(cursor_u32(&in), 1);
	cr_assert_eq(cursor_u32(&in), 0);
	cr_assert_eq(cursor_u8(&in), 0);
	cr_assert(in.overrun);
}

Test(cursor, refuses_an_array_whose_size_overflows)
{
	struct cursor in = cursor_of("12345678", 8);

	cr_assert_null(cursor_array(&in, UINT64_C(1) << 61, 8));
}

Test(text, numbers_are_whole_and_in_range)
{
	uint64_t number;

	cr_assert(text_number(text_of("0xFf"), 0, &number) && number == 255);
	cr_assert(text_number(text_of("18446744073709551615"), 10, &number) && !~number);
	cr_assert_not(text_number(text_of("18446744073709551616"), 10, &number));
	cr_assert_not(text_number(text_of("12a"), 10, &number));
	cr_assert_not(text_number(text_of("0x"), 16, &number));
}

Test(buffer, printable_text_keeps_utf8_and_escapes_controls)
{
	AUTO_BUFFER struct buffer out = { 0 };

	buffer_add_printable(&out, text_of("a\033[2J\n\xc3\xa9\xc2\x9b\xff\xe2\x82"));
	cr_assert_str_eq(buffer_string(&out), "a\\x1b[2J\\x0a\xc3\xa9\\xc2\\x9b\\xff\\xe2\\x82");
}

Test(buffer, finds_a_byte_to_escape_at_any_place)
{
	for (size_t length = 1; length <= 20; length++) {
		for (size_t at = 0; at < length * 256; at++) {
			AUTO_BUFFER struct buffer out = { 0 };
			char text[] = "~ ~ ~ ~ ~ ~ ~ ~ ~ ~ ";
			unsigned byte = at % 256;

			text[at / 256] = (char)byte;
			buffer_add_printable(&out, (struct text){ text, length });
			if (out.length != length + (byte < ' ' || byte > '~' ? 3 : 0))
				cr_assert_fail("byte %#x at %zu of %zu", byte, at / 256, length);
		}
	}
}

Test(buffer, formats_numbers_as_printf_does)
{
	for (uint64_t step = 0, power = 1; step < 20000;
	     step++, power = step % 20 ? 10 * power : 1) {
		AUTO_BUFFER struct buffer ours = { 0 };
		AUTO_BUFFER struct buffer theirs = { 0 };
		uint64_t random = hash_pair(step, 2);
		uint64_t value = random % 3 ? hash_pair(step, 3) >> step % 64 : power - random % 2;
		int width = (int)((random >> 8) % 40);

		buffer_add_hex(&ours, value, (size_t)width, ' ');
		buffer_add_decimal(&ours, value, (size_t)width, '0');
		buffer_add_hex(&ours, value, (size_t)width, '0');
		buffer_add_decimal(&ours, value, (size_t)width, ' ');
		buffer_format(&theirs, "%2$*1$lx%2$0*1$lu%2$0*1$lx%2$*1$lu", width, value);
		if (!text_equal(buffer_text(&ours), buffer_text(&theirs)))
			cr_assert_fail("'%s' for '%s'", buffer_string(&ours),
				       buffer_string(&theirs));
	}
}

Test(radix, sorts_by_two_keys_and_keeps_the_order_of_equal_items)
{
	static const uint64_t masks[] = {
		0, 1, 0x7f00, UINT64_C(3) << 31, UINT64_C(0x81) << 56, UINT64_MAX
	};
	uint64_t keys[1000][2];

	for (size_t choice = 0; choice < COUNT_OF(masks) * COUNT_OF(masks); choice++) {
		struct radix radix = radix_of(COUNT_OF(keys));

		for (size_t i = 0; i < COUNT_OF(keys); i++) {
			keys[i][0] = hash_pair(i, choice) | ~masks[choice % COUNT_OF(masks)];
			keys[i][1] = hash_pair(choice, i) & masks[choice / COUNT_OF(masks)];
		}
		radix_sort(&radix, &keys[0][1], sizeof(keys[0]));
		radix_sort(&radix, &keys[0][0], sizeof(keys[0]));
		for (size_t i = 1; i < COUNT_OF(keys); i++) {
			uint32_t a = (uint32_t)radix.order[i - 1], b = (uint32_t)radix.order[i];

			if ((COMPARE(keys[a][0], keys[b][0])         ?:
				     COMPARE(keys[a][1], keys[b][1]) ?:
								       COMPARE(a, b)) >= 0)
				cr_assert_fail("choice %zu is out of order at %zu", choice, i);
		}
		free(radix.order);
	}
}

static uint64_t number_at(const void *numbers, size_t position)
{
	return ((const uint64_t *)numbers)[position];
}

Test(buckets, leads_to_the_last_item_by_an_address_and_never_out_of_the_array)
{
	uint64_t numbers[2 * BUCKET_INDEX_SMALLEST_ARRAY] = { 100 };

	for (uint64_t seed = 0; seed < 20; seed++) {
		bool is_sorted = seed % 4;

		for (size_t i = 1; i < COUNT_OF(numbers); i++)
			numbers[i] = is_sorted ? numbers[i - 1] + (hash_pair(i, seed) >>
								   (63 - i * seed % 23)) :
						 hash_pair(i, seed);
		struct bucket_index buckets =
			bucket_index_of(numbers, COUNT_OF(numbers), number_at);

		for (size_t i = 0, wanted; i < 2 * COUNT_OF(numbers); i++) {
			uint64_t address = numbers[i / 2] - 1 + i % 2;
			size_t count = COUNT_OF(numbers),
			       first = bucket_index_narrow(&buckets, address, &count);

			for (wanted = COUNT_OF(numbers) - 1; wanted && numbers[wanted] > address;)
				wanted--;
			if (!count || first + count > COUNT_OF(numbers) ||
			    (is_sorted && wanted - first >= count))
				cr_assert_fail("seed %lu misleads for %#lx", seed, address);
		}
		free(buckets.firsts);
	}
}

static void square(void *context, unsigned worker, void *job)
{
	uint64_t *number = job;

	((uint64_t *)context)[worker]++;
	*number *= *number;
}

Test(pool, returns_jobs_in_order)
{
	uint64_t numbers[1000], ran[4] = { 0 }, collected = 0;
	struct pool *pool = pool_new(COUNT_OF(ran), POOL_SPARE_EVEN, square, ran);

	for (uint64_t i = 0; i < COUNT_OF(numbers); i++) {
		numbers[i] = i;
		if (pool_is_full(pool))
			cr_assert_eq(pool_collect(pool, true), &numbers[collected++]);
		pool_submit(pool, &numbers[i]);
	}
	for (uint64_t *number; (number = pool_collect(pool, true)); collected++)
		cr_assert_eq(*number, collected * collected);
	cr_assert_eq(ran[0] + ran[1] + ran[2] + ran[3], COUNT_OF(numbers));
	pool_free(pool);
}

static void release_await(void *flag)
{
	while (!atomic_load((atomic_int *)flag))
		usleep(100);
	atomic_store((atomic_int *)flag, 2);
}

Test(pool, leaves_the_jobs_to_its_owner_while_the_helper_runs_an_async_job)
{
	uint64_t numbers[10] = { 0 }, ran[2] = { 0 };
	struct pool *pool = pool_new(COUNT_OF(ran), POOL_SPARE_EVEN, square, ran);
	atomic_int flag = 0;

	pool_send(pool, (struct async_job){ .run = release_await, .argument = &flag });
	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		pool_submit(pool, &numbers[i]);
	while (pool_collect(pool, true))
		continue;
	cr_assert_eq(ran[0], COUNT_OF(numbers));
	flag = 1;
	pool_free(pool);
	cr_assert_eq(flag, 2);
}

Test(pool, runs_an_async_job_at_once_without_helpers)
{
	struct pool *pool = pool_new(1, POOL_SPARE_EVEN, square, NULL);
	atomic_int flag = 1;

	pool_send(pool, (struct async_job){ .run = release_await, .argument = &flag });
	cr_assert_eq(flag, 2);
	pool_free(pool);
}
