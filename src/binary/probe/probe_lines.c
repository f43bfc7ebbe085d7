/* Finds the lines of a function or a file at which a probe can go. */
#include <dwarf.h>

#include "binary/dwarf/source_file.h"
#include "binary/probe/probe_private.h"

/* Whether a path of the unit is the file that is listed. The first that is offered becomes that. */
static bool path_offer(struct search *search, const char *path)
{
	const char *folder = die_string(&search->unit, DW_AT_comp_dir);
	AUTO_FREE char *whole =
		*path == '/' || !folder ? string_copy(path) : string_format("%s/%s", folder, path);
	const char *kept = strings_intern(&search->target->texts, text_of(whole));

	search->lines->path = search->lines->path ?: kept;
	if (search->lines->path != kept)
		warnings_add(search->target->warnings, "%s matches too; give more of its path%s",
			     kept, search->request->function ? ", after @" : "");
	return search->lines->path == kept;
}

/* Whether a statement is of a function that is defined later in the file, and is inlined here. */
static bool is_callees(const struct search *search, Dwarf_Die *parent, uint64_t address,
		       uint64_t number, unsigned depth)
{
	Dwarf_Die die;

	for (bool more = depth < SCOPE_DEPTH_LIMIT && !dwarf_child(parent, &die); more;
	     more = !dwarf_siblingof(&die, &die)) {
		if (dwarf_haspc(&die, address) <= 0)
			continue;
		uint64_t first = die_number(&die, DW_AT_decl_line);

		if ((first > search->lines->first && first <= number &&
		     source_path_matches(search->file, die_file(&die))) ||
		    is_callees(search, &die, address, number, depth + 1))
			return true;
	}
	return false;
}

/* The table is sorted by address. */
static size_t row_seek(Dwarf_Lines *rows, size_t count, uint64_t wanted)
{
	size_t low = 0;

	while (low < count) {
		size_t middle = low + (count - low) / 2;
		uint64_t address = 0;

		dwarf_lineaddr(dwarf_onesrcline(rows, middle), &address);
		*(address < wanted ? &low : &count) = middle + (address < wanted);
	}
	return low;
}

static struct error *copy_visit(struct search *search, Dwarf_Die *die)
{
	struct probe_lines *lines = search->lines;
	uint64_t base, start, end, address, number;
	Dwarf_Lines *rows;
	size_t count;

	if (!die_match(search, die) || dwarf_ranges(die, 0, &base, &start, &end) <= 0 ||
	    !(search->file = die_file(die)) || !path_offer(search, search->file) ||
	    dwarf_getsrclines(&search->unit, &rows, &count))
		return NULL;
	lines->first = lines->first ?: die_number(die, DW_AT_decl_line);
	if (lines->first != die_number(die, DW_AT_decl_line)) {
		warnings_add(search->target->warnings, "another function matches at %s:%lu",
			     lines->path, die_number(die, DW_AT_decl_line));
		return NULL;
	}
	/* The function itself can always be probed. */
	map_insert(&lines->numbers, lines->first);
	lines->last = MAX_OF(lines->last, lines->first);
	for (ptrdiff_t next = 0; (next = dwarf_ranges(die, next, &base, &start, &end)) > 0;) {
		for (size_t i = row_seek(rows, count, start), stop = row_seek(rows, count, end);
		     i < stop; i++) {
			Dwarf_Line *row = dwarf_onesrcline(rows, i);

			if (statement_read(row, &address, &number) && number >= lines->first &&
			    source_path_matches(search->file, dwarf_linesrc(row, NULL, NULL)) &&
			    !is_callees(search, die, address, number, 0)) {
				map_insert(&lines->numbers, number);
				lines->last = MAX_OF(lines->last, number);
			}
		}
	}
	return NULL;
}

static struct error *file_search(struct search *search)
{
	const char *previous = NULL;
	bool is_listed = false;
	uint64_t address, number;
	Dwarf_Lines *rows;
	size_t count = 0;

	dwarf_getsrclines(&search->unit, &rows, &count);
	for (size_t i = 0; i < count; i++) {
		Dwarf_Line *row = dwarf_onesrcline(rows, i);
		const char *path = dwarf_linesrc(row, NULL, NULL);

		if (path != previous)
			is_listed = path && source_path_matches(search->request->file, path) &&
				    path_offer(search, path);
		previous = path;
		if (is_listed && statement_read(row, &address, &number) &&
		    address >= search->target->source->code_start)
			map_insert(&search->lines->numbers, number);
	}
	return NULL;
}

struct error *probe_lines_find(struct probe_target *target, const struct probe_request *request,
			       struct probe_lines *lines)
{
	struct search search = {
		.target = target, .request = request, .visit = copy_visit, .lines = lines
	};

	TRY(probe_need_debug(target, "files and lines"));
	TRY(search_units(&search, request->function ? scopes_walk : file_search));
	if (lines->path)
		return NULL;
	return error_new("%s has no code of %s; %s", target->binary->path,
			 request->function ?: request->file,
			 request->function ? "-F lists its functions" : "check the file's name");
}
