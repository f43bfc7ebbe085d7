#include "view/labels.h"

#include <math.h>

#include "binary/elf/demangle.h"
#include "binary/runtime/functions.h"
#include "format/branch.h"

/* Even, so it is no name's hash. */
#define SEVERAL_NAMES 2
/* Files that so many parts of their paths do not tell apart are shown whole. */
#define PATH_PART_LIMIT 8

/* The last `parts` parts of a path, or with 0 all of it. */
static const char *path_tail(const char *path, uint64_t parts)
{
	const char *at = path + strlen(path);

	while (at > path && (at[-1] != '/' || --parts))
		at--;
	return at;
}

const char *label_full_name(const struct label_style *style, const struct location *location,
			    struct buffer *scratch)
{
	const struct symbol *symbol = location->symbol;

	if (symbol && symbol->file) {
		const struct map_entry *entry = map_find(&style->overloads, (uintptr_t)symbol);

		if (!entry || !entry->number)
			return symbol->raw_name;
		buffer_format(scratch, "%s (%s)", symbol->raw_name,
			      path_tail(symbol->file, style->full_paths ? 0 : entry->number));
		return buffer_string(scratch);
	}
	if (location->symbol && map_find(&style->overloads, (uintptr_t)location->symbol) &&
	    demangle(location->symbol->raw_name, true, scratch))
		return buffer_string(scratch);
	return location_function(location);
}

const char *label_stack_name(const struct label_style *style, const struct location *location,
			     struct buffer *scratch)
{
	scratch->length = 0;
	const char *name = label_full_name(style, location, scratch);

	if (name || !location->module)
		return name ?: UNKNOWN_NAME;
	if (location->module->name[0] == '[')
		return location->module->name;
	buffer_format(scratch, "[%s]", location->module->name);
	return buffer_string(scratch);
}

static bool name_is_long(const struct label_style *style, const char *name)
{
	return name && style->name_width && strlen(name) > style->name_width;
}

static uint64_t name_hash(const char *name)
{
	return hash_bytes(name, strlen(name), 0) | 1;
}

static void name_add(const struct label_style *style, const char *name, struct buffer *out)
{
	AUTO_BUFFER struct buffer shorter = { 0 };

	if (name_is_long(style, name)) {
		demangle_shorten(text_of(name), style->name_width, &shorter);
		const struct map_entry *entry =
			map_find(&style->shortened, name_hash(buffer_string(&shorter)));

		if (entry && entry->number == SEVERAL_NAMES)
			buffer_format(&shorter, "#%06lx", name_hash(name) >> 40);
		name = buffer_string(&shorter);
	}
	buffer_add_printable(out, text_of(name));
}

static void shortened_note(struct label_style *style, const struct location *location)
{
	AUTO_BUFFER struct buffer full = { 0 };
	AUTO_BUFFER struct buffer shorter = { 0 };
	const char *name = label_full_name(style, location, &full);

	if (!name_is_long(style, name))
		return;
	demangle_shorten(text_of(name), style->name_width, &shorter);
	uint64_t hash = name_hash(name),
		 *known =
			 &map_insert(&style->shortened, name_hash(buffer_string(&shorter)))->number;

	*known = !*known || *known == hash ? hash : SEVERAL_NAMES;
}

static uint64_t *namesakes_of(struct map *counts, const struct symbol *symbol, uint64_t parts)
{
	const char *tail = parts ? path_tail(symbol->file, parts) : "";

	return &map_insert(counts,
			   hash_bytes(tail, strlen(tail), name_hash(symbol->raw_name) + parts))
			->number;
}

/* Gives each of a language's functions as many parts of its file's path as make its name unique. */
static void files_note(struct label_style *style, const struct locations *locations)
{
	CLEANUP(map_free) struct map symbols = locations_find_functions(locations);
	CLEANUP(map_free) struct map counts = { 0 };

	vector_each(entry, &symbols.entries)
		for (uint64_t parts = 0; parts <= PATH_PART_LIMIT; parts++)
			++*namesakes_of(&counts, entry->pointer, parts);
	vector_each(entry, &symbols.entries) {
		const struct symbol *symbol = entry->pointer;
		uint64_t parts = function_is_placeholder(symbol->raw_name);

		while (parts <= PATH_PART_LIMIT && *namesakes_of(&counts, symbol, parts) > 1)
			parts++;
		map_insert(&style->overloads, entry->key)->number =
			parts > PATH_PART_LIMIT ? UINT64_MAX : parts;
	}
}

void label_style_find_overloads(struct label_style *style, const struct locations *locations)
{
	CLEANUP(index_free) struct index index = { 0 };

	files_note(style, locations);
	for (size_t i = 0; i < locations->all.count; i++) {
		const struct location *location = &locations->all.items[i];

		if (!location->symbol || location_function(location) == location->symbol->raw_name)
			continue;
		const char *name = location_function(location);
		struct hash_cursor cursor =
			hash_cursor_of(hash_bytes(name, strlen(name), location->module->id));
		bool is_known = false;

		for (uint32_t entry; !is_known && index_next(&index, &cursor, &entry);) {
			const struct location *other = &locations->all.items[entry];

			is_known = other->module == location->module &&
				   !strcmp(location_function(other), name);
			if (is_known && other->symbol != location->symbol) {
				map_insert(&style->overloads, (uintptr_t)location->symbol);
				map_insert(&style->overloads, (uintptr_t)other->symbol);
			}
		}
		if (!is_known)
			index_add(&index, &cursor, i);
	}
	for (size_t i = 0; style->name_width && i < locations->all.count; i++)
		shortened_note(style, &locations->all.items[i]);
}

void label_style_free(struct label_style *style)
{
	map_free(&style->overloads);
	map_free(&style->shortened);
}

void label_unmarked_function(const struct label_style *style, const struct location *location,
			     size_t digits, struct buffer *out)
{
	AUTO_BUFFER struct buffer full = { 0 };
	const char *name = label_full_name(style, location, &full);

	if (!name) {
		buffer_add_string(out, "0x");
		buffer_add_hex(out, location_address(location), digits, '0');
		return;
	}
	name_add(style, name, out);
}

void label_inlined_mark(const struct location *location, struct buffer *out)
{
	buffer_add_string(out, location->inlined ? " (inlined)" : "");
}

void label_function(const struct label_style *style, const struct location *location, size_t digits,
		    struct buffer *out)
{
	label_unmarked_function(style, location, digits, out);
	label_inlined_mark(location, out);
}

void label_file(const struct label_style *style, const struct location *location,
		struct buffer *out)
{
	struct text file = text_of(location->file ?: "??");

	buffer_add_printable(out, style->full_paths ? file : text_basename(file));
}

void label_line(const struct label_style *style, const struct location *location,
		struct buffer *out)
{
	if (location->symbol && !location->file) {
		label_function(style, location, 0, out);
		if (!module_is(location->module, TRAIT_RUNTIME))
			buffer_format(out, "+%lu", location->offset - location->symbol->start);
	} else if (location->module && !location->file) {
		buffer_add_printable(out, text_of(location->module->name));
		buffer_format(out, "[%lx]", location_address(location));
	} else if (location->file) {
		label_file(style, location, out);
		buffer_format(out, ":%u", location->line);
	} else {
		label_function(style, location, 0, out);
	}
}

void label_branch_note(const struct branch_note *note, struct buffer *out)
{
	const char *type = branch_type_name((struct branch){ .flags = note->flags });
	size_t start = out->length;

	if (*type)
		buffer_format(out, " %s", type);
	if (!strcmp(type, "COND"))
		buffer_add_string(out, note->flags & HISTORY_BACKWARD ? "_BWD" : "_FWD");
	if (note->mispredicted)
		buffer_format(out, " predicted:%.1f%%",
			      100 - 100 * (double)note->mispredicted / (double)note->targets);
	if (note->aborted)
		buffer_format(out, " abort:%.1f%%",
			      100 * (double)note->aborted / (double)note->targets);
	if (note->cycles)
		buffer_format(out, " cycles:%lu", note->cycles / note->sources);
	if (note->rounds > note->sources)
		buffer_format(out, " iter:%lu", (note->rounds + note->sources / 2) / note->sources);
	if (out->length == start)
		return;
	buffer_add_char(out, ')');
	out->data[start] = '(';
	buffer_pad(out, start, (int)(out->length - start) + 1);
}

void label_colour(const struct label_style *style, uint64_t part, uint64_t whole, size_t start,
		  struct buffer *out)
{
	const char *colour = style->is_coloured && whole ?
				     colour_of_percent(100.0 * (double)part / (double)whole) :
				     NULL;

	if (!colour)
		return;
	AUTO_FREE char *text = text_copy(text_after(buffer_text(out), start));

	out->length = start;
	buffer_format(out, "%s%s" COLOUR_END, colour, text);
}

void label_percent(uint64_t part, uint64_t whole, struct buffer *out)
{
	double percent = whole ? 100.0 * (double)part / (double)whole : 0;
	double hundredths = percent * 100, rounded = floor(hundredths + 0.5);

	/* Only printf knows on which side of a half the exact value lies. */
	if (fabs(hundredths - rounded) > 0.499999 || percent > 1e6) {
		buffer_format(out, "%.2f%%", percent);
		return;
	}
	buffer_add_decimal(out, (uint64_t)rounded / 100, 0, 0);
	buffer_add_char(out, '.');
	buffer_add_decimal(out, (uint64_t)rounded % 100, 2, '0');
	buffer_add_char(out, '%');
}
