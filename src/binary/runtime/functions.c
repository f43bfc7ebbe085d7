#include "binary/runtime/functions.h"

#include "binary/module_private.h"

const struct symbol *module_function(struct module *module, const struct source_position *position)
{
	struct module_state *state = state_of(module);
	const char *name = position->function ?: "", *file = position->file ?: "";
	uint64_t hash = hash_bytes(name, strlen(name), hash_bytes(file, strlen(file), 0));

	AUTO_LOCK(&state->lock);
	struct map_entry *entry = map_insert(&state->functions, hash);

	if (!entry->pointer) {
		struct symbol *symbol = entry->pointer =
			ARENA_NEW(&state->kept_names, struct symbol);

		symbol->raw_name = name;
		symbol->file = *file ? file : NULL;
		symbol->binding = STB_GLOBAL;
	}
	return entry->pointer;
}

bool function_is_called(const char *name, const char *file, struct text wanted)
{
	if (!text_starts(wanted, name))
		return false;
	struct text rest = text_after(wanted, strlen(name)), path = text_of(file ?: "");

	if (!text_starts(rest, " (") || !text_ends(rest, ")"))
		return !rest.length;
	rest = (struct text){ rest.data + 2, rest.length - 3 };
	size_t start = path.length - MIN_OF(rest.length, path.length);

	return file && text_equal(text_after(path, start), rest) &&
	       (!start || file[start - 1] == '/');
}

bool function_is_among(const char *name, const char *file, const struct strings *wanted)
{
	vector_each(text, &wanted->texts)
		if (function_is_called(name, file, *text))
			return true;
	return false;
}
