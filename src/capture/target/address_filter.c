#include "capture/target/address_filter.h"

#include <errno.h>

#include "binary/module.h"

#define SYNTAX "write filter|start|stop|tracestop START [/ SIZE] [@FILE]"

/* A number, a symbol with perhaps "#N" or "#g" after it, or "*". */
struct bound {
	struct text word, choice;
};

struct extent {
	uint64_t start, size;
	bool is_number;
};

static void separators_skip(struct text *rest)
{
	*rest = text_after(*rest, strspn(rest->data, " \t\r\n,"));
}

/* The next word, which ends before any of `ends`. */
static struct text word_take(struct text *rest, const char *ends)
{
	separators_skip(rest);
	struct text word = { rest->data, strcspn(rest->data, ends) };

	*rest = text_after(*rest, word.length);
	return word;
}

static bool mark_take(struct text *rest, const char *mark)
{
	separators_skip(rest);
	bool found = text_starts(*rest, mark);

	*rest = text_after(*rest, found);
	return found;
}

static struct bound bound_take(struct text *rest)
{
	struct bound bound = { word_take(rest, " \t\r\n,/@#") };

	if (mark_take(rest, "#"))
		bound.choice = word_take(rest, " \t\r\n,/@");
	return bound;
}

static int start_compare(const void *a, const void *b)
{
	return COMPARE(load_u64(a), load_u64(b));
}

static struct error *bound_resolve(struct bound bound, struct module *module, struct extent *out)
{
	AUTO_VECTOR VECTOR(uint64_t) starts = { 0 };
	bool is_all = text_is(bound.word, "*");
	bool wants_global = text_has_word("0 g G", bound.choice);
	uint64_t nth = 1;

	*out = (struct extent){ .is_number = true };
	if (text_number(bound.word, 0, &out->start))
		return NULL;
	if (bound.choice.length && !wants_global && (!text_number(bound.choice, 10, &nth) || !nth))
		return error_new("'#%.*s' chooses no symbol; write #N or #g",
				 TEXT_ARGS(bound.choice));
	vector_each(candidate, &module_symbol_table(module)->candidates)
		if (candidate->rank < RANK_STUB &&
		    (is_all || text_is(bound.word, candidate->name)) &&
		    (!wants_global || candidate->rank == RANK_GLOBAL) &&
		    module_is_executable(module, candidate->start))
			vector_push(&starts, candidate->start);
	vector_sort(&starts, start_compare);
	size_t count = 0;

	vector_each(start, &starts)
		if (!count || starts.items[count - 1] != *start)
			starts.items[count++] = *start;
	if (nth > count)
		return error_new("%s has no function %.*s%s; %s", module->path,
				 TEXT_ARGS(bound.word), count ? " of that number" : "",
				 module_problem(module) ?: "give its name as nm shows it");
	if (count > 1 && !is_all && !bound.choice.length)
		return error_new("%s has %zu functions named %.*s; add #N for the Nth, or #g for "
				 "the global one",
				 module->path, count, TEXT_ARGS(bound.word));
	uint64_t last = starts.items[is_all ? count - 1 : nth - 1];
	const struct symbol *symbol = module_symbol(module, last);

	*out = (struct extent){ starts.items[nth - 1] };
	out->size = (symbol ? symbol->start + symbol->size : last) - out->start;
	return NULL;
}

static struct error *filter_resolve(struct text *rest, struct modules *modules, struct buffer *out)
{
	struct text action = word_take(rest, " \t\r\n,");
	struct bound first = bound_take(rest), last = { 0 };
	bool has_size = mark_take(rest, "/"), is_region = text_has_word("filter tracestop", action);
	struct extent start, end;
	AUTO_FREE char *path = NULL;

	if (has_size)
		last = bound_take(rest);
	if (!(is_region || text_has_word("start stop", action)) || !first.word.length ||
	    (has_size && !last.word.length))
		return error_new(SYNTAX);
	if (mark_take(rest, "@")) {
		AUTO_FREE char *given = text_copy(word_take(rest, " \t\r\n,"));

		/* The kernel takes the file's inode, but a recording's reader wants the path. */
		path = realpath(given, NULL);
		if (!path)
			return error_system(errno, "cannot find '%s'", given);
	}
	struct module *module =
		modules_get(modules, &(struct module_key){ path ? MODULE_FILE : MODULE_KERNEL,
							   text_of(path ?: "[kernel.kallsyms]") });

	TRY(bound_resolve(first, module, &start));
	if (has_size) {
		TRY(bound_resolve(last, module, &end));
		if (!end.is_number && end.start < start.start)
			return error_new("%.*s lies before %.*s; swap them", TEXT_ARGS(last.word),
					 TEXT_ARGS(first.word));
		start.size = end.is_number ? end.start : end.start + end.size - start.start;
	}
	if (is_region && !start.size)
		return error_new("%.*s needs a size, after '/'", TEXT_ARGS(action));
	/* To the kernel, a stop with a size is a tracestop. */
	buffer_format(out, "%s%.*s 0x%lx", out->length ? "," : "",
		      TEXT_ARGS(text_after(action, text_is(action, "tracestop") ? 5 : 0)),
		      start.start);
	if (is_region || has_size)
		buffer_format(out, "/0x%lx", start.size);
	buffer_format(out, "%s%s", path ? "@" : "", path ?: "");
	return NULL;
}

struct error *address_filters_resolve(const char *filters, int64_t limit, struct buffer *out)
{
	struct modules *modules =
		modules_new(&(struct module_options){ .lists_symbols = true, .live = true });
	struct text rest = text_of(filters);
	struct error *error = NULL;
	int64_t count = 0;

	do {
		error = ++count > limit ?
				error_new("this PMU has room for %ld address filters", limit) :
				filter_resolve(&rest, modules, out);
		separators_skip(&rest);
	} while (!error && rest.length);
	modules_free(modules);
	return error;
}
