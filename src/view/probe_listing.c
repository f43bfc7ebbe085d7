#include "view/probe_listing.h"

#include "analysis/report/source_cache.h"
#include "binary/probe/name_filter.h"

/* How far past its last statement a function's closing brace is sought. */
#define BRACE_DISTANCE 20

/* Tabs stay. */
static void text_add(struct text text, struct buffer *out)
{
	for (const char *tab; (tab = memchr(text.data, '\t', text.length));) {
		buffer_add_printable(out, (struct text){ text.data, (size_t)(tab - text.data) });
		buffer_add_char(out, '\t');
		text = text_after(text, (size_t)(tab - text.data) + 1);
	}
	buffer_add_printable(out, text);
	buffer_add_char(out, '\n');
}

static struct text line_of(const struct source_text *source, uint64_t number)
{
	const uint32_t *end = &source->line_ends.items[number - 1];
	struct text line = text_after((struct text){ source->contents.data, *end },
				      number > 1 ? end[-1] + 1 : 0);

	line.length -= text_ends(line, "\r");
	return text_after(line, number == 1 && text_starts(line, "\xef\xbb\xbf") ? 3 : 0);
}

/* Under a prefix, it leaves out more and more folders of the path. */
static const struct source_text *source_find_text(struct source_cache *cache,
						  const struct probe_target *target,
						  const char *path, const char *prefix)
{
	struct rights rights = module_source_rights(target->module);
	const char *rest = path;

	for (unsigned strip = 0;; strip++) {
		const struct source_text *source =
			source_cache_get(cache, &rights, path, prefix, strip);

		if (!source->problem || !prefix || !*rest || !(rest = strchr(rest + 1, '/')))
			return source;
		source_cache_free(cache);
	}
}

static uint64_t function_end(const struct source_text *source, const struct probe_lines *lines)
{
	uint64_t limit = MIN_OF(lines->last + BRACE_DISTANCE, source->line_ends.count);

	for (uint64_t number = lines->last; number && number <= limit; number++) {
		struct text line = line_of(source, number);

		if (text_starts(line, "}") || (number == lines->first && text_ends(line, "}")))
			return number;
	}
	return lines->last;
}

struct error *probe_lines_format(const struct probe_target *target, const struct probe_lines *lines,
				 const struct line_range *range, struct buffer *out)
{
	CLEANUP(source_cache_free) struct source_cache cache = { 0 };
	const struct source_text *source =
		source_find_text(&cache, target, lines->path, range->prefix);
	uint64_t first = MAX_OF(lines->first + range->first, 1), last = lines->first + range->last;

	if (source->problem)
		return error_new("%s; name the folder of the source with -s", source->problem);
	if (range->last == UINT64_MAX)
		last = range->function ? MAX_OF(function_end(source, lines), first) : UINT64_MAX;
	if (first > source->line_ends.count)
		return error_new("%s has only %zu lines", source->path, source->line_ends.count);
	AUTO_FREE char *title =
		string_format("<%s%s%s:%lu>", range->function ?: "", range->function ? "@" : "",
			      source->path, range->first);

	text_add(text_of(title), out);
	for (uint64_t number = first; number <= MIN_OF(last, source->line_ends.count); number++) {
		if (map_find(&lines->numbers, number))
			buffer_format(out, "%7lu  ", number - lines->first);
		else
			buffer_fill(out, ' ', 9);
		text_add(line_of(source, number), out);
	}
	return NULL;
}

static int variable_compare(const void *left, const void *right)
{
	const struct probe_variable *a = left, *b = right;

	return strcmp(a->function, b->function)         ?:
		       COMPARE(a->offset, b->offset)    ?:
		       string_compare(a->type, b->type) ?:
							  string_compare(a->name, b->name);
}

void probe_variables_format(struct probe_target *target, const char *filter, bool with_ranges,
			    struct buffer *out)
{
	bool has_any = false;

	vector_sort(&target->variables, variable_compare);
	vector_each(each, &target->variables) {
		AUTO_BUFFER struct buffer line = { 0 };

		if (!each->name) {
			buffer_format(&line, "\t@<%s+%ld>", each->function, each->offset);
			has_any = false;
		} else if ((each->is_available || with_ranges) &&
			   name_filter_passes(filter, each->name)) {
			buffer_format(&line, "\t\t%s%s\t%s",
				      !with_ranges       ? "" :
				      each->is_available ? "[VAL]\t" :
							   "[INV]\t",
				      each->type, each->name);
			if (with_ranges && *each->ranges)
				buffer_format(&line, "\t@<%s+[%s]>", each->function, each->ranges);
			has_any = true;
		}
		if (line.length)
			text_add(buffer_text(&line), out);
		if (!has_any && (each == vector_last(&target->variables) || !each[1].name))
			buffer_add_string(out, "\t\t(No matched variables)\n");
	}
}
