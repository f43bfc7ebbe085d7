#include <dwarf.h>
#include <fnmatch.h>

#include "binary/disasm/instruction.h"
#include "binary/dwarf/source_file.h"
#include "binary/elf/demangle.h"
#include "binary/probe/probe_private.h"

/* The kernel moves at each boot, and takes a function's name only if no other has it. */
static struct error *kernel_place_add(const struct probe_target *target, uint64_t address,
				      struct buffer *out)
{
	const struct probe_function *function = probe_function_at(target, address);

	vector_each(other, &target->functions)
		if (function && other != function && other->name == function->name)
			function = NULL;
	if (!function && target->kernel_module)
		return error_new("the place is in no function whose name the module has only once");
	buffer_format(out, "%s+%lu", function ? function->name : "_text",
		      address - (function ? function->address : target->text_start));
	return NULL;
}

struct error *probe_site_add(struct probe_target *target, struct probe_site site, uint64_t address,
			     uint64_t semaphore)
{
	AUTO_BUFFER struct buffer place = { 0 };
	uint64_t offset;

	if (target->kernel_module)
		buffer_format(&place, "%s:", target->kernel_module);
	if (!target->binary)
		buffer_format(&place, "%s+%lu", site.name, address);
	else if (target->is_kernel)
		TRY(kernel_place_add(target, address, &place));
	else if (segments_offset(&target->binary->segments, address, &offset))
		buffer_format(&place, "%s%s:0x%lx", target->root ?: "", target->module->path,
			      offset);
	else
		return error_new("%s is not in the code of %s", site.name, target->binary->path);
	if (semaphore && segments_offset(&target->binary->segments, semaphore, &offset))
		buffer_format(&place, "(0x%lx)", offset);
	site.place = strings_intern(&target->texts, buffer_text(&place));
	site.arguments = strings_intern(&target->texts, text_of(site.arguments));
	vector_each(other, &target->sites)
		if (other->place == site.place)
			return NULL;
	vector_push(&target->sites, site);
	return NULL;
}

/* A probe inside an instruction would corrupt it. */
static struct error *code_check(const struct search *search, const char *name, uint64_t address)
{
	const struct probe_target *target = search->target;
	const struct probe_request *request = search->request;
	const struct probe_function *function = probe_function_at(target, address);
	struct instruction instruction;

	if (!function || !request->offset)
		return NULL;
	for (uint64_t at = function->address;
	     at < address && instruction_decode(probe_code_at(target, at), at, &instruction);
	     at += instruction.length)
		if (address < at + instruction.length)
			return error_new(
				"%s+%lu is inside an instruction; the next one is at %s+%lu", name,
				request->offset, name,
				request->offset + at + instruction.length - address);
	return NULL;
}

static struct error *site_add(struct search *search, const char *name, struct scopes *scopes)
{
	AUTO_BUFFER struct buffer arguments = { 0 };
	AUTO_VECTOR probe_addresses addresses = { 0 };
	const struct probe_request *request = search->request;
	struct probe_target *target = search->target;

	TRY(code_check(search, name, scopes->address));
	if (request->lists_variables) {
		probe_variables_list(target, request, scopes);
		return NULL;
	}
	TRY(error_prefix(probe_values_format(target, request, scopes, &arguments), "in %s", name));
	vector_push(&addresses, scopes->address);
	bool is_at_call = target->binary && !request->line && !request->has_offset;

	if (is_at_call && !scopes->is_entry && scopes->count)
		probe_inlined_loop_avoid(target, name, &scopes->dies[scopes->count - 1],
					 buffer_string(&arguments), &addresses);
	else if (is_at_call && !target->is_kernel) /* The kernel's start with a hook for ftrace. */
		TRY(probe_loop_avoid(target, name, request->is_return, buffer_string(&arguments),
				     &addresses));
	vector_each(address, &addresses)
		TRY(probe_site_add(
			target, (struct probe_site){ name, .arguments = buffer_string(&arguments) },
			*address, 0));
	if (search->target->sites.count > search->limit)
		return error_new("that is more than %zu places; raise --max-probes", search->limit);
	return NULL;
}

bool die_is_function(Dwarf_Die *die)
{
	return dwarf_tag(die) == DW_TAG_subprogram || dwarf_tag(die) == DW_TAG_inlined_subroutine;
}

uint64_t die_number(Dwarf_Die *die, unsigned attribute)
{
	Dwarf_Attribute found;
	Dwarf_Word number;

	return dwarf_formudata(dwarf_attr_integrate(die, attribute, &found), &number) ? 0 : number;
}

struct error *scopes_walk(struct search *search)
{
	struct scopes *path = &search->path;
	Dwarf_Die *die = &path->dies[path->count];

	if (path->count == SCOPE_DEPTH_LIMIT || dwarf_child(die - 1, die))
		return NULL;
	path->count++;
	do {
		int tag = dwarf_tag(die);

		if (die_is_function(die) || tag == DW_TAG_lexical_block)
			TRY(search->visit(search, die));
		else if (tag != DW_TAG_namespace && tag != DW_TAG_structure_type &&
			 tag != DW_TAG_class_type)
			continue;
		TRY(scopes_walk(search));
	} while (!dwarf_siblingof(die, die));
	path->count--;
	return NULL;
}

const char *die_file(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	Dwarf_Files *files;
	Dwarf_Die unit;

	if (!dwarf_attr_integrate(die, DW_AT_decl_file, &attribute) ||
	    !dwarf_cu_die(attribute.cu, &unit, NULL, NULL, NULL, NULL, NULL, NULL) ||
	    dwarf_getsrcfiles(&unit, &files, NULL))
		return NULL;
	return dwarf_filesrc(files, die_number(die, DW_AT_decl_file), NULL, NULL);
}

bool source_path_matches(const char *wanted, const char *path)
{
	struct text text = text_of(path ?: "");
	size_t length = strlen(wanted);

	return text_ends(text, wanted) &&
	       (text.length == length || text.data[text.length - length - 1] == '/');
}

const char *die_match(const struct search *search, Dwarf_Die *die)
{
	const struct probe_request *request = search->request;
	const char *name = die_is_function(die) ? dwarf_diename(die) : NULL;
	AUTO_BUFFER struct buffer whole = { 0 };
	Dwarf_Attribute attribute;

	if (!name)
		return NULL;
	if (fnmatch(request->function, name, 0)) {
		name = dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute));
		if (name && strchr(request->function, ':') && demangle(name, false, &whole))
			name = buffer_string(&whole);
		if (!name || fnmatch(request->function, name, 0))
			return NULL;
	}
	if (request->file && !source_path_matches(request->file, die_file(die)))
		return NULL;
	return strings_intern(&search->target->texts, text_of(name));
}

/* gcc splits the tail off a function as NAME.part.N. Every call has passed the head by then. */
static bool is_tail(const struct search *search, Dwarf_Die *die, uint64_t address)
{
	if (dwarf_tag(die) == DW_TAG_inlined_subroutine)
		return dwarf_hasattr(die, DW_AT_call_column) &&
		       die_number(die, DW_AT_call_line) == die_number(die, DW_AT_decl_line) &&
		       die_number(die, DW_AT_call_column) == die_number(die, DW_AT_decl_column);
	vector_each(function, &search->target->functions)
		if (function->address == address && strstr(function->name, ".part."))
			return true;
	return false;
}

/* The first of several ranges need not be the lowest: cold parts go before all functions. */
static bool die_entry(Dwarf_Die *die, uint64_t *address)
{
	Dwarf_Addr base, end;

	return (!dwarf_entrypc(die, address) || dwarf_ranges(die, 0, &base, address, &end) > 0) &&
	       *address;
}

static struct error *function_visit(struct search *search, Dwarf_Die *die)
{
	const struct probe_request *request = search->request;
	struct scopes *path = &search->path;
	bool is_inlined = dwarf_tag(die) == DW_TAG_inlined_subroutine;

	if (!die_is_function(die) || !die_entry(die, &path->address))
		return NULL;
	const char *name = die_match(search, die) ?:
				   is_inlined     ? NULL :
						    map_get(&search->starts, path->address);

	if (!name)
		return NULL;
	if (!is_inlined)
		map_remove(&search->starts, path->address);
	if (is_tail(search, die, path->address) || (is_inlined && request->no_inlines))
		return NULL;
	if (is_inlined && (request->is_return || request->offset)) {
		warnings_add(search->target->warnings,
			     "%s is inlined in places, and this probe cannot see those calls",
			     name);
		return NULL;
	}
	if (is_inlined && dwarf_hasattr(die, DW_AT_ranges) && !dwarf_hasattr(die, DW_AT_entry_pc))
		warnings_add(search->target->warnings,
			     "the compiler does not say where some inlined copies of %s begin, so "
			     "their count may be wrong; --no-inlines leaves them out",
			     name);
	path->is_entry = !is_inlined && !request->offset;
	path->address += request->offset;
	if (request->offset && dwarf_haspc(die, path->address) <= 0)
		return error_new("%s is shorter than %lu bytes", name, request->offset);
	return site_add(search, name, path);
}

static struct error *declaration_visit(struct search *search, Dwarf_Die *die)
{
	if (!search->file && !dwarf_hasattr(die, DW_AT_declaration) && die_match(search, die)) {
		search->file = die_file(die);
		search->line = die_number(die, DW_AT_decl_line) + search->request->line;
	}
	return NULL;
}

/* The innermost function, or else the unit. */
static Dwarf_Die *scopes_function(struct scopes *scopes)
{
	Dwarf_Die *die = scopes->dies + scopes->count;

	while (die > scopes->dies && !die_is_function(--die))
		continue;
	return die;
}

/* Of the functions around a statement, its own is the last that starts before it in its file. */
static struct error *statement_visit(struct search *search, Dwarf_Die *die)
{
	Dwarf_Die *function = scopes_function(&search->path);
	uint64_t first_line = die_number(function, DW_AT_decl_line);

	if (first_line > search->line || !source_path_matches(search->file, die_file(function)))
		return NULL;
	vector_each(statement, &search->statements) {
		Dwarf_Die *best = scopes_function(statement);

		if (dwarf_haspc(die, statement->address) <= 0 ||
		    (statement->count && die_number(best, DW_AT_decl_line) > first_line))
			continue;
		statement->count = search->path.count;
		memcpy(statement->dies, search->path.dies, sizeof(statement->dies));
	}
	return NULL;
}

bool statement_read(Dwarf_Line *line, uint64_t *address, uint64_t *number)
{
	bool is_statement, is_end;
	int own = 0;

	if (dwarf_lineno(line, &own) || dwarf_linebeginstatement(line, &is_statement) ||
	    dwarf_lineendsequence(line, &is_end) || dwarf_lineaddr(line, address))
		return false;
	*number = (uint64_t)own;
	return is_statement && !is_end && own > 0;
}

/* Each copy of the function gets one probe, at the line's first statement. */
static struct error *line_find(struct search *search, Dwarf_Die *unit)
{
	CLEANUP(map_free) struct map copies = { 0 };
	Dwarf_Lines *lines;
	size_t count = 0;

	search->statements.count = 0;
	dwarf_getsrclines(unit, &lines, &count);
	for (size_t i = 0; i < count; i++) {
		Dwarf_Line *line = dwarf_onesrcline(lines, i);
		uint64_t address, number;

		if (statement_read(line, &address, &number) && number == search->line &&
		    source_path_matches(search->file, dwarf_linesrc(line, NULL, NULL)))
			vector_push(&search->statements, (struct scopes){ address });
	}
	search->visit = statement_visit;
	if (search->statements.count)
		TRY(scopes_walk(search));
	vector_each(statement, &search->statements) {
		Dwarf_Die *function = scopes_function(statement);
		uint64_t entry;

		if (!statement->count || map_insert(&copies, (uintptr_t)function->addr)->number++ ||
		    (search->request->function && !die_match(search, function)))
			continue;
		statement->is_entry = dwarf_tag(function) == DW_TAG_subprogram &&
				      die_entry(function, &entry) && entry == statement->address;
		TRY(site_add(search, dwarf_diename(function) ?: "line", statement));
	}
	return NULL;
}

struct error *search_units(struct search *search, struct error *(*step)(struct search *))
{
	struct source_file *source = search->target->source;
	Dwarf_Die unit, split;
	uint8_t type;

	for (Dwarf_CU *next = NULL;
	     source && !dwarf_get_units(source->dwarf, next, &next, NULL, &type, &unit, NULL);) {
		bool is_split =
			type == DW_UT_skeleton && source_file_split_unit(source, &unit, &split);

		search->path.dies[0] = is_split ? split : unit;
		search->path.count = 1;
		search->unit = unit;
		TRY(step(search));
	}
	return NULL;
}

static struct error *unit_search(struct search *search)
{
	const struct probe_request *request = search->request;

	search->file = request->function ? NULL : request->file;
	search->line = request->line;
	search->visit = request->line ? declaration_visit : function_visit;
	if (request->function)
		TRY(scopes_walk(search));
	return request->line && search->file ? line_find(search, &search->unit) : NULL;
}

struct error *probe_need_debug(const struct probe_target *target, const char *what)
{
	if (target->source)
		return NULL;
	return error_new("%s need debug information; %s", what,
			 target->binary        ? "build with -g, or install the debug package" :
			 target->kernel_module ? "name a file of the module that has it with -m" :
						 "name a vmlinux that has it with -k");
}

static struct error *symbols_match(struct search *search, struct suggestion *suggestion)
{
	const char *pattern = search->request->function;

	vector_each(function, &search->target->functions) {
		if (fnmatch(pattern, function->name, 0) &&
		    fnmatch(pattern, function->shown_name, 0))
			suggestion_offer(suggestion, function->shown_name);
		else if (function->is_indirect && !strcmp(pattern, function->name))
			return error_new("%s only chooses among several implementations; probe "
					 "those, which -F '*%s*' lists",
					 pattern, pattern);
		else if (!function->is_indirect && !strstr(function->name, ".part.") &&
			 !strstr(function->name, ".cold"))
			map_insert(&search->starts, function->address)->pointer =
				(void *)function->shown_name;
	}
	return NULL;
}

static struct error *search_run(struct search *search)
{
	const struct probe_request *request = search->request;
	const struct probe_target *target = search->target;

	if (request->file && !request->function && !request->line)
		return error_new("a file needs a line, as in %s:12", request->file);
	if (request->file || request->line || request->lists_variables)
		TRY(probe_need_debug(target,
				     request->lists_variables ? "variables" : "files and lines"));
	bool is_by_name = !request->file && !request->line;
	struct suggestion suggestion = { .word = text_of(request->function ?: "") };

	if (is_by_name)
		TRY(symbols_match(search, &suggestion));
	TRY(search_units(search, unit_search));
	vector_each(start, &search->starts.entries) {
		search->path =
			(struct scopes){ (target->binary ? start->key : 0) + request->offset };
		TRY(site_add(search,
			     target->binary ? start->pointer :
					      target->functions.items[start->key].name,
			     &search->path));
	}
	if (target->sites.count || target->variables.count)
		return NULL;
	const char *path = target->binary        ? target->binary->path :
			   target->kernel_module ?:
						   "the kernel";

	if (!is_by_name)
		return error_new(
			"no code of %s starts there; check the names, or try a line nearby", path);
	struct error *error = error_new("%s has no function %s to probe", path, request->function);

	return suggestion.best ? error_advise(error, "did you mean %s?", suggestion.best) :
				 error_advise(error, "-F lists its functions");
}

struct error *probe_sites_find(struct probe_target *target, const struct probe_request *request,
			       size_t limit)
{
	struct search search = { .target = target, .request = request, .limit = limit };

	target->sites.count = target->variables.count = 0;
	struct error *error =
		request->marker ? probe_markers_find(target, request) : search_run(&search);

	map_free(&search.starts);
	vector_free(&search.statements);
	return error;
}
