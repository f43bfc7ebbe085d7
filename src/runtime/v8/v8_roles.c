/* Which native functions are V8's own. Node.js, libuv, OpenSSL and zlib share its binary. */
#include "runtime/v8/v8_private.h"

/* Classes and namespaces in v8::internal. */
#define COLLECTORS                                                                                 \
	"Scavenger ScavengerCollector MarkCompactCollector MinorMarkCompactCollector "             \
	"MinorMarkSweepCollector IncrementalMarking IncrementalMarkingJob ConcurrentMarking "      \
	"Sweeper ArrayBufferSweeper Evacuator PageEvacuationJob PointersUpdatingJob "              \
	"ParallelClearingJob YoungGenerationMarkingJob MinorGCJob ScavengeJob"
#define COMPILERS                                                                                  \
	"Compiler compiler maglev baseline OptimizingCompileDispatcher "                           \
	"OptimizingCompileTaskExecutor OptimizedCompilationJob BackgroundCompileTask "             \
	"RegExpCompiler"
/* The same for single functions, after the name of their class. */
#define HEAP_COLLECTORS "CollectGarbage PerformGarbageCollection"
#define WASM_COMPILERS "WasmCompilationUnit ExecuteLiftoffCompilation"

/* Takes one part of a mangled name, which is its length and then its letters. */
static struct text part_take(struct text *rest)
{
	size_t length = 0;

	while (rest->length && *rest->data >= '0' && *rest->data <= '9' && length < rest->length)
		length = 10 * length + (size_t)(*text_take(rest, 1).data - '0');
	return text_take(rest, MIN_OF(length, rest->length));
}

static enum native_role internal_role(struct text rest)
{
	struct text outer = part_take(&rest), inner = part_take(&rest);

	if (text_has_word(COLLECTORS, outer) ||
	    (text_is(outer, "Heap") && text_has_word(HEAP_COLLECTORS, inner)))
		return NATIVE_COLLECTOR;
	if (text_has_word(COMPILERS, outer) ||
	    (text_is(outer, "wasm") && text_has_word(WASM_COMPILERS, inner)))
		return NATIVE_COMPILER;
	return NATIVE_OWN;
}

/* Such as node, nodejs or libnode.so.108, but no addon, such as x.node. */
static bool module_is_node(struct text module)
{
	return text_starts(module, "libnode.") || text_is(module, "node") ||
	       text_is(module, "nodejs");
}

enum native_role v8_role(const char *module, const char *symbol)
{
	struct text rest = text_of(symbol ?: "");

	if (!symbol)
		return module_is_node(text_of(module)) ? NATIVE_OWN : NATIVE_OTHER;
	if (text_starts(rest, "Builtins_") || text_is(rest, "PushAllRegistersAndIterateStack"))
		return NATIVE_OWN;
	if (!text_starts(rest, "_Z"))
		return NATIVE_OTHER;
	/* These mark a nested name, a constant method, a lambda and a thunk. */
	rest = text_after(rest, 2);
	if (text_starts(rest, "Thn"))
		rest = text_after(rest, strcspn(rest.data, "_") + 1);
	rest = text_after(rest, strspn(rest.data, "NKZ"));
	/* The standard library's templates belong to what they hold. */
	if (text_starts(rest, "S"))
		return strstr(symbol, "N2v88internal") ? NATIVE_OWN : NATIVE_OTHER;
	struct text outer = part_take(&rest);

	if (text_is(outer, "v8"))
		return text_is(part_take(&rest), "internal") ? internal_role(rest) : NATIVE_OWN;
	return text_is(outer, "cppgc") || text_is(outer, "unibrow") ||
			       (text_is(outer, "heap") && text_is(part_take(&rest), "base")) ?
		       NATIVE_OWN :
		       NATIVE_OTHER;
}
