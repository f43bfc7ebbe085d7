/* CPython, from 3.9 on: which version a binary is, and which of its functions are its own. */
#include "runtime/python/python_code.h"
#include "runtime/python/python_walk.h"

#define EVALUATOR "_PyEval_EvalFrameDefault"
/* From 3.13 on, _PyRuntime starts with this, its version, its threading and a table of offsets. */
#define COOKIE "xdebugpy"
#define FREE_THREADED_OFFSET 16
/* In a row: the offset is at this position of that table. */
#define TOLD 0x80000000

_Static_assert(sizeof(struct python_layout) <= sizeof(((struct heap_target *)0)->layout) &&
		       sizeof(struct python_cursor) <= sizeof(((struct heap_walk *)0)->state),
	       "a walk has room for them");

static const struct python_layout rows[] = {
#include "runtime/python/python_offsets.inc"
};

/* Before 3.11, only the functions that each version has added tell which it is. */
static unsigned minor_find(const struct image *image)
{
	struct text version = image_bytes_at(image, image_symbol_address(image, "Py_Version"));

	if (version.length >= sizeof(uint32_t))
		return load_u32(version.data) >> 16 & UINT8_MAX;
	return image_symbol_address(image, "Py_NewRef")     ? 10 :
	       image_symbol_address(image, "PyCMethod_New") ? 9 :
							      0;
}

static bool offset_take(uint32_t *field, struct text table)
{
	struct text entry = text_after(table, *field - TOLD);

	if (*field < TOLD)
		return true;
	if (entry.length < sizeof(uint64_t) || !text_starts(table, COOKIE))
		return false;
	*field = load_u32(entry.data);
	return true;
}

static struct error *python_inspect(const struct image *image, void *out)
{
	struct python_layout *layout = out;
	uint64_t runtime = image_symbol_address(image, "_PyRuntime");
	struct text table = image_bytes_at(image, runtime);
	unsigned minor = minor_find(image);
	bool is_free_threaded = text_starts(table, COOKIE) && table.length > FREE_THREADED_OFFSET &&
				table.data[FREE_THREADED_OFFSET];

	for (size_t i = 0; i < COUNT_OF(rows); i++)
		if (rows[i].minor == minor && rows[i].is_free_threaded == is_free_threaded)
			*layout = rows[i];
	if (!layout->minor) {
		AUTO_FREE char *version = minor ? string_format("3.%u", minor) : NULL;

		return error_new("it is CPython %s, and perch reads 3.%u to 3.%u",
				 version ?: "3.8 or older", rows[0].minor,
				 rows[COUNT_OF(rows) - 1].minor);
	}
	bool is_whole = runtime;

#define TAKE(name) is_whole &= offset_take(&layout->name, table);
	PYTHON_FIELDS(TAKE)
	layout->runtime = runtime;
	layout->is_stripped = !image->has_symbols;
	return is_whole ? NULL : error_new("this build of CPython 3.%u hides _PyRuntime", minor);
}

/* Such as python3.11 or libpython3.13t.so.1.0, but no extension, such as x.cpython-311.so. */
static bool module_is_python(const char *module)
{
	const char *word = strstr(module, "python");

	return word &&
	       (word == module || word[-1] == '-' || text_starts(text_of(module), "libpy")) &&
	       (!word[6] || (word[6] >= '2' && word[6] <= '3'));
}

static enum native_role python_role(const char *module, const char *symbol)
{
	struct text base = symbol_stem(symbol);

	if (text_is(base, EVALUATOR))
		return NATIVE_EVALUATOR;
	/* A program that embeds it may have any name. */
	if (!module_is_python(module))
		return name_starts_with_any(base, "_Py|PyEval_|PyObject_|PyRun_") ? NATIVE_OWN :
										    NATIVE_OTHER;
	if (text_has_word("collect collect_with_callback collect_generations gc_collect_main "
			  "gc_collect_with_callback gc_collect_generations gc_collect_region "
			  "gc_collect_internal _PyGC_Collect _PyGC_CollectNoFail",
			  base))
		return NATIVE_COLLECTOR;
	return text_has_word("_PyOptimizer_Optimize _PyJIT_Compile", base) ? NATIVE_COMPILER :
									     NATIVE_OWN;
}

const struct runtime_ops python_ops = {
	.kind = RUNTIME_PYTHON,
	.name = "CPython",
	.module = "[python]",
	.marker = EVALUATOR,
	.inspect = python_inspect,
	.own_size = sizeof(struct map),
	.clear = python_clear,
	.walk = python_step,
	.place = python_place,
	.role = python_role,
};
