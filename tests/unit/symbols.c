#include <criterion/criterion.h>

#include "base/containers/hash.h"
#include "binary/elf/symbols.h"
#include "binary/files/identify.h"

static const char *name_at(const struct symbols *symbols, uint64_t offset)
{
	const struct symbol *symbol = symbols_find(symbols, offset);

	return symbol ? symbol_name(symbol) : "";
}

/* Clusters of overlapping symbols, some with starts that differ only in their upper halves. */
static void check_random_overlaps(bool later_wins, uint64_t seed)
{
	static const char names[300] = { 0 };
	struct symbols symbols = { .later_wins = later_wins };
	uint64_t starts[COUNT_OF(names)], sizes[COUNT_OF(names)];

	for (uint64_t i = 0; i < COUNT_OF(names); i++) {
		uint64_t random = hash_pair(i, seed);

		starts[i] =
			(random % 3 << 50) + (later_wins ? (random >> 8) % 3001 : i * 997 % 3001);
		sizes[i] = 1 + (random >> 32) % 90;
		symbols_add(&symbols, starts[i], sizes[i], &names[i], RANK_GLOBAL);
	}
	symbols_finish(&symbols);
	for (uint64_t step = 0; step < UINT64_C(3) * 3100; step++) {
		uint64_t offset = (step % 3 << 50) + step / 3;
		const struct symbol *found = symbols_find(&symbols, offset);
		const char *expected = NULL;

		for (size_t i = 0; i < COUNT_OF(names); i++)
			if (offset - starts[i] < sizes[i] &&
			    (later_wins || !expected || starts[i] > starts[expected - names]))
				expected = &names[i];
		if ((found ? found->raw_name : NULL) != expected)
			cr_assert_fail("seed %lu, offset %#lx", seed, offset);
	}
	symbols_free(&symbols);
}

Test(symbols, overlaps_agree_with_a_linear_search)
{
	for (uint64_t seed = 0; seed < 10; seed++)
		check_random_overlaps(seed % 2, seed);
}

Test(symbols, only_a_symbol_without_a_size_reaches_to_the_next)
{
	struct symbols symbols = { 0 };

	symbols_add(&symbols, 300, 20, "last", RANK_UNSIZED);
	symbols_add(&symbols, 100, 1000, "entry", RANK_UNSIZED);
	symbols_add(&symbols, 200, 50, "function", RANK_LOCAL);
	symbols_add(&symbols, 200, 1000, "alias", RANK_UNSIZED);
	symbols_add(&symbols, 210, 1000, "loop", RANK_UNSIZED);
	symbols_finish(&symbols);
	cr_expect_str_eq(name_at(&symbols, 99), "");
	cr_expect_str_eq(name_at(&symbols, 199), "entry");
	cr_expect_str_eq(name_at(&symbols, 249), "function");
	cr_expect_str_eq(name_at(&symbols, 250), "");
	cr_expect_str_eq(name_at(&symbols, 319), "last");
	cr_expect_str_eq(name_at(&symbols, 320), "");
	cr_expect_eq(symbols_find(&symbols, 200), symbols_find(&symbols, 249));
	symbols_free(&symbols);
}

Test(symbols, a_stub_has_its_callees_demangled_name)
{
	struct symbols symbols = { 0 };

	symbols_add(&symbols, 16, 16, "_ZN5space4callEi", RANK_STUB);
	symbols_finish(&symbols);
	cr_expect_str_eq(name_at(&symbols, 31), "space::call@plt");
	symbols_free(&symbols);
}

Test(symbols, a_kernel_module_ends_where_the_next_starts)
{
	AUTO_VECTOR loaded_modules modules = { 0 };

	loaded_modules_parse(text_of("xfs 8192 1 - Live 0xffffffffc0003000 (E)\n"
				     "hidden 4096 0 - Live 0x0000000000000000\n"
				     "fuse 65536 2 a,b, Live 0xffffffffc0001000\n"),
			     &modules);
	cr_assert_eq(modules.count, 2);
	cr_assert(text_is(modules.items[0].name, "fuse"));
	cr_assert_eq(modules.items[0].start, 0xffffffffc0001000);
	cr_assert_eq(modules.items[0].size, 0x2000);
	cr_assert_eq(modules.items[1].size, 8192);
}
