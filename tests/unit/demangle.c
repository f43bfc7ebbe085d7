#include <criterion/criterion.h>

#include "binary/elf/demangle.h"

static void expect_name(const char *mangled, bool with_parameters, const char *expected)
{
	AUTO_BUFFER struct buffer out = { 0 };

	buffer_add_char(&out, '>');
	cr_expect_eq(demangle(mangled, with_parameters, &out), !!expected, "%.80s", mangled);
	cr_expect_str_eq(buffer_string(&out) + 1, expected ? expected : "");
}

Test(demangle, reads_cplusplus_and_both_forms_of_rust)
{
	static const char *const cases[][2] = {
		{ "_ZNSt6vectorIiSaIiEE9push_backERKi",
		  "std::vector<int, std::allocator<int> >::push_back" },
		{ "_Znwm@plt", "operator new@plt" },
		{ "_ZdlPv@@GLIBCXX_3.4", "operator delete@@GLIBCXX_3.4" },
		{ "_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write" },
		{ "_ZN4core3fmt5write17h0123456789abcdefE.llvm.42", "core::fmt::write" },
		{ "_ZN3foo28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE", "foo::{{closure}}" },
		{ "_RNvMNtCs1234_4core3fmtNtB2_9Formatter3pad", "<core::fmt::Formatter>::pad" },
		{ "_RNvCsDG1234_3foo9CFG12_new", "foo::CFG12_new" },
		{ "main", NULL },
		{ "", NULL },
		{ "_", NULL },
		{ "_start", NULL },
		{ "_ZN3foo", NULL },
		{ "_RNvC3foo", NULL },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++)
		expect_name(cases[i][0], false, cases[i][1]);
	expect_name("_ZNK1a1bEPKc", true, "a::b(char const*) const");
}

Test(demangle, reads_ocaml_and_d)
{
	static const char *const cases[][2] = {
		{ "camlStdlib__List__map_233", "Stdlib.List.map_233" },
		{ "camlStdlib__List.map_233", "Stdlib.List.map_233" },
		{ "camlStdlib__$2b$2b_2205", "Stdlib.++_2205" },
		{ "camlA__b$00$zz$4", "A.b$00$zz$4" },
		{ "caml_alloc", NULL },
		{ "caml", NULL },
		{ "_D4core6memory2GC6mallocFNaNbmkxC8TypeInfoZPv", "core.memory.GC.malloc" },
		{ "_D3app1S3getMxFZi.part.0", "app.S.get" },
		{ "_D3app__T5twiceTiZQjFiZi@plt", "app.twice!(int).twice@plt" },
		{ "_Dmain", "D main" },
		{ "_DYNAMIC", NULL },
		{ "_D3app", NULL },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++)
		expect_name(cases[i][0], false, cases[i][1]);
	expect_name("_D3app1S3getMxFiZi", true, "app.S.get(int) const");
}

Test(demangle, gives_up_on_a_d_name_that_doubles_at_each_level)
{
	AUTO_BUFFER struct buffer name = { 0 };

	/* Each parameter is a map from the one before it to the same. */
	buffer_add_string(&name, "_D1a1fFAAAAiHQgQi");
	buffer_add_string(&name, "Zv");
	expect_name(buffer_string(&name), false, "a.f");
	name.length -= strlen("Zv");
	for (int i = 0; i < 60; i++)
		buffer_add_string(&name, "HQgQi");
	buffer_add_string(&name, "Zv");
	expect_name(buffer_string(&name), false, NULL);
}

Test(demangle, reads_names_longer_than_libiberty_allows_by_default)
{
	AUTO_BUFFER struct buffer mangled = { 0 }, plain = { 0 };

	buffer_fill(&plain, 'x', 3000);
	buffer_format(&mangled, "_Z3000%sv", buffer_string(&plain));
	expect_name(buffer_string(&mangled), false, buffer_string(&plain));
}

/* A type that doubles at each of 34 levels. The template "a" is the back-reference S0_. */
static void expect_bomb_refused(const char *before, const char *after)
{
	AUTO_BUFFER struct buffer name = { 0 };

	buffer_format(&name, "%s1aI", before);
	for (size_t i = 0; i < 34; i++)
		buffer_add_string(&name, "S0_I");
	buffer_add_string(&name, "iE");
	for (size_t i = 1; i <= 34; i++)
		buffer_format(&name, "S%c_E", "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[i]);
	buffer_add_string(&name, after);
	expect_name(buffer_string(&name), false, NULL);
}

Test(demangle, refuses_names_that_would_never_end)
{
	AUTO_BUFFER struct buffer deep = { 0 };

	expect_bomb_refused("_Z1fI", "Evv");
	expect_bomb_refused("_Z1fIDp", "Evv");
	expect_name("_RNvMINtC1a1bFGzzzzzzzzzz_EuEu1c", false, NULL);
	buffer_add_string(&deep, "_Z1fI");
	buffer_fill(&deep, 'P', 8000);
	buffer_add_string(&deep, "iEvv");
	expect_name(buffer_string(&deep), false, NULL);
}

Test(demangle, shortens_from_the_innermost_arguments_on)
{
	static const struct {
		const char *name;
		size_t width;
		const char *expected;
	} cases[] = {
		{ "map<string<char>, vector<long> >::at", 36,
		  "map<string<char>, vector<long> >::at" },
		{ "map<string<char>, vector<long> >::at", 35,
		  "map<string<...>, vector<...> >::at" },
		{ "map<string<char>, vector<long> >::at", 20, "map<...>::at" },
		{ "map<string<char>, vector<long> >::at", 0, "map<...>::at" },
		{ "box<thing>::operator<< <thing>", 1, "box<...>::operator<< <...>" },
		{ "box<thing>::operator->", 1, "box<...>::operator->" },
		{ "<Vec<Thing> as Drop>::drop::<fn() -> u8>", 1,
		  "<Vec<...> as Drop>::drop::<...>" },
		{ "a_long_plain_name", 4, "a_long_plain_name" },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		AUTO_BUFFER struct buffer out = { 0 };

		demangle_shorten(text_of(cases[i].name), cases[i].width, &out);
		cr_expect_str_eq(buffer_string(&out), cases[i].expected);
	}
}

Test(demangle, knows_a_function_again_in_another_build)
{
	static const char *const cases[][2] = {
		{ "parse.isra.0", "parse" },
		{ "parse.constprop.0.cold", "parse" },
		{ "_Z5parsei.part.3", "parse(int)" },
		{ "_Z5parsel", "parse(long)" },
		{ "_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write" },
		{ "_ZN4core3fmt5write17hfedcba9876543210E.llvm.42", "core::fmt::write" },
		{ "_RNvMNtCs1234_4core3fmtNtB2_9Formatter3pad", "<core::fmt::Formatter>::pad" },
		{ "_RNvMNtCs98765_4core3fmtNtB2_9Formatter3pad", "<core::fmt::Formatter>::pad" },
		{ "mime.part.Read", "mime.part.Read" },
		{ "JS:*draw app.js:3:9", "JS:*draw app.js:3:9" },
		{ ".cold", ".cold" },
		{ "", "" },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		AUTO_BUFFER struct buffer out = { 0 };

		demangle_identity(cases[i][0], &out);
		cr_expect_str_eq(buffer_string(&out), cases[i][1]);
	}
}
