#include "analysis/diff/moves.h"

#include "binary/runtime/functions.h"

const char *moves_undo(const struct moves *moves, const char *file, struct buffer *scratch)
{
	vector_each(move, &moves->all) {
		if (!file || !text_starts(text_of(file), move->new))
			continue;
		scratch->length = 0;
		buffer_format(scratch, "%s%s", move->old, file + strlen(move->new));
		return buffer_string(scratch);
	}
	return file;
}

static void folders_note(struct map *folders, const char *file)
{
	for (size_t i = 0; file[i]; i++)
		if (!i || file[i - 1] == '/')
			map_insert(folders, hash_bytes(file, i, 0));
	map_insert(folders, hash_bytes(file, strlen(file), 0));
}

static bool folders_hold(const struct map *folders, const char *folder)
{
	return map_find(folders, hash_bytes(folder, strlen(folder), 0));
}

static uint64_t home_hash(const struct symbol *symbol)
{
	struct text base = text_basename(text_of(symbol->file));

	return hash_bytes(base.data, base.length,
			  hash_bytes(symbol->raw_name, strlen(symbol->raw_name), 0));
}

/* What is left of two paths without the parts that they end in. */
static struct move move_between(struct moves *moves, const char *new, const char *old)
{
	struct text a = text_of(new), b = text_of(old);

	for (size_t i = a.length, j = b.length; i && j && new[i - 1] == old[j - 1];) {
		i--, j--;
		if ((!i || new[i - 1] == '/') && (!j || old[j - 1] == '/'))
			a.length = i, b.length = j;
	}
	return (struct move){ strings_intern(&moves->texts, a), strings_intern(&moves->texts, b) };
}

/* A folder comes before those in it. */
static int move_compare(const void *first, const void *second)
{
	const struct move *a = first, *b = second;

	return strcmp(a->new, b->new) ?: strcmp(a->old, b->old);
}

static void moves_find(struct moves *moves, const struct map *symbols)
{
	CLEANUP(map_free) struct map present = { 0 };
	AUTO_VECTOR VECTOR(struct move) found = { 0 };
	AUTO_BUFFER struct buffer scratch = { 0 };
	const char *last = NULL;

	vector_each(entry, &symbols->entries) {
		const struct symbol *symbol = entry->pointer;
		const char *file = moves_undo(moves, symbol->file, &scratch);
		const char *home = map_get(&moves->homes, home_hash(symbol));

		folders_note(&present, file);
		if (home && file == symbol->file && strcmp(home, file) != 0)
			vector_push(&found, move_between(moves, file, home));
	}
	vector_sort(&found, move_compare);
	vector_each(move, &found) {
		if ((last && text_starts(text_of(move->new), last)) ||
		    folders_hold(&present, move->old) || folders_hold(&moves->folders, move->new))
			continue;
		vector_push(&moves->all, *move);
		folders_note(&present, move->old);
		last = move->new;
	}
}

void moves_learn(struct moves *moves, const struct locations *locations)
{
	CLEANUP(map_free) struct map symbols = locations_find_functions(locations);
	AUTO_BUFFER struct buffer scratch = { 0 };

	moves_find(moves, &symbols);
	vector_each(entry, &symbols.entries) {
		const struct symbol *symbol = entry->pointer;
		const char *file = moves_undo(moves, symbol->file, &scratch);

		folders_note(&moves->folders, file);
		/* Every package has a "<module>" in an __init__.py. */
		if (function_is_placeholder(symbol->raw_name))
			continue;
		struct map_entry *home = map_insert(&moves->homes, home_hash(symbol));

		if (!home->pointer || strcmp(file, home->pointer) < 0)
			home->pointer = (void *)strings_intern(&moves->texts, text_of(file));
	}
}

void moves_free(struct moves *moves)
{
	strings_free(&moves->texts);
	map_free(&moves->folders);
	map_free(&moves->homes);
	vector_free(&moves->all);
}
