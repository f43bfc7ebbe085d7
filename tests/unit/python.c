#include <criterion/criterion.h>

#include "runtime/python/python_scopes.h"

static const char source[] = "\xef\xbb\xbf"
			     "class Outer(Base):\r\n"
			     "    '''It's a text:\n"
			     "def decoy():\n"
			     "    '''\n"
			     "# def comment(): (\n"
			     "    @decorate(1,\n"
			     "2)\n"
			     "    async def method(self, a='#', b=\"\\\"(\"):\n"
			     "\n"
			     "        x = 1 + \\\n"
			     "2\n"
			     "        def inner(): pass\n"
			     "        return [y for y in x]\n"
			     "    class Inner:\n"
			     "        def other(self, key=lambda: 0): pass\n"
			     "def free(): pass";

/* The names are those that CPython 3.11 gives. */
Test(python, qualifies_a_name_by_its_source)
{
	static const struct {
		const char *name;
		uint32_t line;
		const char *scopes;
	} cases[] = {
		{ "Outer", 1, "" },
		{ "method", 6, "Outer." },
		{ "inner", 12, "Outer.method.<locals>." },
		{ "<listcomp>", 13, "Outer.method.<locals>." },
		{ "other", 15, "Outer.Inner." },
		{ "free", 16, "" },
		/* The source has changed since it was compiled. */
		{ "method", 12, "" },
		{ "inner", 99, "" },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		AUTO_BUFFER struct buffer out = { 0 };

		python_scopes_add(text_of(source), text_of(cases[i].name), cases[i].line, &out);
		cr_expect_str_eq(buffer_string(&out), cases[i].scopes, "%s", cases[i].name);
	}
}
