#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <sys/utsname.h>

#include "binary/files/identify.h"
#include "binary/probe/name_filter.h"
#include "binary/running_kernel.h"
#include "capture/target/probes.h"
#include "cmd/commands.h"
#include "view/probe_listing.h"

/* The kernel allows 63 characters. The rest is for "__return" and a number. */
#define EVENT_NAME_LIMIT 50

struct settings {
	option_list additions, deletions, places; /* the last are those of --vars */
	const char *binary, *vmlinux, *module, *list, *lines, *filter, *source, *symfs;
	bool functions, with_globals, with_ranges, keeps_mangled, demangles_kernel, for_boot;
	unsigned target_pid;
	bool only_defines, is_dry_run, force, no_inlines, quiet, verbose;
	uint64_t limit;
} DESIGNATED;

static struct error *definition_parse(void *settings, const char *value)
{
	((struct settings *)settings)->only_defines = true;
	vector_push(&((struct settings *)settings)->additions, value);
	return NULL;
}

static struct error *filter_parse(void *settings, const char *value)
{
	((struct settings *)settings)->filter = value;
	return name_filter_check(value);
}

static struct error *functions_parse(void *settings, const char *value)
{
	((struct settings *)settings)->functions = true;
	return *value ? filter_parse(settings, value) : NULL;
}

static const struct option options[] = {
	{ 'a', "add", "PROBE",
	  "Add [[GROUP:]EVENT=]PLACE [ARGUMENT...]. A place is "
	  "FUNCTION[@FILE][:LINES|+BYTES|%return], FILE:LINE or %[PROVIDER:]MARKER.",
	  SETTING(additions) },
	{ 'x', "exec", "FILE", "Probe this program or library, and not the kernel.",
	  SETTING(binary) },
	{ 'k', "vmlinux", "FILE", "Take the kernel's lines and variables from here.",
	  SETTING(vmlinux) },
	{ 'm', "module", "NAME|FILE",
	  "Probe this kernel module. One that is not loaded needs its file.", SETTING(module) },
	{ 's', "source", "FOLDER", "With -L, seek the source here.", SETTING(source) },
	{ 0, "symfs", "FOLDER", "Seek binaries and debug files below this folder.",
	  SETTING(symfs) },
	{ 0, "target-ns", "PID", "Take the path of -x as this process sees it, as in a container.",
	  SETTING(target_pid) },
	{ 'd', "del", "[GROUP:]EVENT", "Remove the probes that match.", SETTING(deletions) },
	{ 'l', "list", "[GROUP:]EVENT", "List the probes.", SETTING(list), .implied = "*",
	  .takes_next_word = true },
	{ 'F', "funcs", "FILTER", "List the functions.", OPTION_PARSER(functions_parse),
	  .implied = "", .takes_next_word = true },
	{ 'L', "line", "RANGE",
	  "Show FUNCTION[@FILE] or FILE, with numbers on the lines that can be probed. Add "
	  ":FIRST, :FIRST-LAST or :FIRST+COUNT for a part.",
	  SETTING(lines) },
	{ 'V', "vars", "PLACE", "List the variables that a probe can fetch there.",
	  SETTING(places) },
	{ 0, "externs", NULL, "With -V, list global variables too.", SETTING(with_globals) },
	{ 0, "range", NULL, "With -V, list all in scope, and where each can be fetched.",
	  SETTING(with_ranges) },
	{ 0, "filter", "FILTER", "With -F or -V, list only these names, as in 'tcp_* & !*_v6'.",
	  OPTION_PARSER(filter_parse) },
	{ 0, "bootconfig", NULL, "With -D, print the kernel's boot configuration for the probe.",
	  SETTING(for_boot) },
	{ 0, "no-demangle", NULL, "Take and show a program's symbols as the linker has them.",
	  SETTING(keeps_mangled) },
	{ 0, "demangle-kernel", NULL, "Demangle the kernel's symbols.", SETTING(demangles_kernel) },
	{ 'D', "definition", "PROBE", "Only print what --add would tell the kernel.",
	  OPTION_PARSER(definition_parse) },
	{ 'n', "dry-run", NULL, "Change nothing.", SETTING(is_dry_run) },
	{ 'f', "force", NULL, "Number an event whose name is taken.", SETTING(force) },
	{ 0, "no-inlines", NULL, "Leave out the places where a function is inlined.",
	  SETTING(no_inlines) },
	{ 0, "max-probes", "N", "The most places for one probe (128).", SETTING(limit) },
	{ 'q', "quiet", NULL, "Print nothing but errors.", SETTING(quiet) },
	{ 'v', "verbose", NULL, "Show what the kernel is told.", SETTING(verbose) },
	{ 0 },
};

struct prober {
	const struct settings *settings;
	struct modules *modules;
	struct probe_target target;
	const char *root; /* of --target-ns, or NULL */
	struct probes probes;
	struct strings texts;
	VECTOR(struct probe_line) planned;
	struct buffer out;
};

static const char *string_keep(struct prober *prober, struct text text)
{
	return strings_intern(&prober->texts, text);
}

/* Takes what comes before the first of `stops`. "::" is part of a name, as is what \ escapes. */
static const char *part_take(struct prober *prober, const char **rest, const char *stops)
{
	AUTO_BUFFER struct buffer part = { 0 };

	for (; **rest; ++*rest) {
		if (!strncmp(*rest, "::", 2))
			buffer_add_char(&part, *(*rest)++);
		else if (**rest == '\\' && (*rest)[1])
			++*rest;
		else if (strchr(stops, **rest))
			break;
		buffer_add_char(&part, **rest);
	}
	return string_keep(prober, buffer_text(&part));
}

static struct error *place_parse(struct prober *prober, const char *rest,
				 struct probe_request *request)
{
	if (*rest == '%' || (!strncmp(rest, "sdt_", 4) && strchr(rest, ':'))) {
		rest += *rest == '%';
		request->marker = part_take(prober, &rest, ":");
		request->provider =
			*rest ? request->marker + (strncmp(request->marker, "sdt_", 4) ? 0 : 4) :
				NULL;
		request->marker = *rest ? rest + 1 : request->marker;
		return NULL;
	}
	const char *name = part_take(prober, &rest, "@:+%;");

	if (*rest == ':' && strchr(name, '.'))
		request->file = name;
	else
		request->function = name;
	if (*rest == '@') {
		rest++;
		request->file = part_take(prober, &rest, ":+%;");
	}
	if (*rest == ';')
		return error_new("lazy patterns are a feature of perf that perch does not have; "
				 "give a line");
	request->has_offset = *rest == '+';
	request->is_return = !strcmp(rest, "%return");
	if (*name && (!*rest || request->is_return ||
		      (*rest == ':' && text_number(text_of(rest + 1), 10, &request->line)) ||
		      (*rest == '+' && text_number(text_of(rest + 1), 0, &request->offset))))
		return NULL;
	return error_new("expected FUNCTION, FUNCTION%%return, FUNCTION+BYTES or FILE:LINE");
}

/* As the kernel wants it: letters, digits and underscores. */
static void identifier_add(struct buffer *out, struct text name)
{
	for (size_t i = 0; i < MIN_OF(name.length, EVENT_NAME_LIMIT); i++)
		buffer_add_char(out, isalnum((uint8_t)name.data[i]) ? name.data[i] : '_');
}

static struct text group_choose(struct prober *prober, const struct probe_site *site)
{
	AUTO_BUFFER struct buffer group = { 0 };

	buffer_add_string(&group, site->provider           ? "sdt_" :
				  prober->target.is_kernel ? "probe" :
							     "probe_");
	if (site->provider) {
		identifier_add(&group, text_of(site->provider));
	} else if (!prober->target.is_kernel) {
		const char *file = prober->target.module->name;

		identifier_add(&group, (struct text){ file, strcspn(file, ".-") });
	}
	return text_of(string_keep(prober, buffer_text(&group)));
}

static bool is_same_event(const struct probe_line *a, const struct probe_line *b)
{
	return text_equal(a->group, b->group) && text_equal(a->name, b->name);
}

static bool is_among(const struct probe_line *line, const struct probe_line *others, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (is_same_event(line, &others[i]))
			return true;
	return false;
}

/* The places of one request share an event, so that it counts them all. */
static struct error *line_name(struct prober *prober, struct probe_line *line, size_t earlier)
{
	struct text wanted = line->name;

	for (unsigned number = 1;
	     is_among(line, prober->probes.lines.items, prober->probes.lines.count) ||
	     is_among(line, prober->planned.items, earlier);
	     number++) {
		AUTO_FREE char *numbered = string_format("%.*s_%u", TEXT_ARGS(wanted), number);

		if (!prober->settings->force)
			return error_new("the event %.*s:%.*s exists; remove it with -d, name "
					 "another with NAME=, or use -f",
					 TEXT_ARGS(line->group), TEXT_ARGS(line->name));
		line->name = text_of(string_keep(prober, text_of(numbered)));
	}
	return NULL;
}

static struct error *addition_plan(struct prober *prober, const char *text)
{
	struct probe_request request = { .arguments = text_of(text),
					 .no_inlines = prober->settings->no_inlines };
	struct text first = { 0 }, group = { 0 }, name = { 0 };
	size_t earlier = prober->planned.count;

	text_word(&request.arguments, &first);
	const char *place = string_keep(prober, first), *rest = place;
	const char *label = part_take(prober, &rest, "=;");

	if (*rest == '=') {
		place = rest + 1;
		name = text_of(label);
		if (strchr(label, ':'))
			text_split(&name, ':', &group);
	}
	TRY(place_parse(prober, place, &request));
	TRY(probe_sites_find(&prober->target, &request, prober->settings->limit));
	vector_each(site, &prober->target.sites) {
		AUTO_BUFFER struct buffer own = { 0 };

		identifier_add(&own, text_of(site->name));
		if (request.line && request.function)
			buffer_format(&own, "_L%lu", request.line);
		buffer_add_string(&own, request.is_return ? "__return" : "");
		struct probe_line line = {
			group.length ? group : group_choose(prober, site),
			name.length ? name : text_of(string_keep(prober, buffer_text(&own))),
			text_of(site->place),
			text_of(site->arguments),
			prober->target.is_kernel,
			request.is_return,
		};

		TRY(line_name(prober, &line, earlier));
		vector_push(&prober->planned, line);
	}
	return NULL;
}

/* NULL for a path in another mount namespace, unless that is the target's. */
static struct module *module_at(struct prober *prober, struct text path)
{
	if (text_starts(path, "/proc/"))
		return prober->root ? prober->target.module : NULL;
	return modules_get(prober->modules, &(struct module_key){ MODULE_FILE, path });
}

/* "  GROUP:EVENT  (on FUNCTION+OFFSET in FILE with ARGUMENT...)" */
static void line_describe(struct prober *prober, const struct probe_line *line)
{
	AUTO_BUFFER struct buffer text = { 0 };
	struct text path = line->place, number = line->place, word, name;
	const char *colon = line->is_kernel ? NULL : memrchr(path.data, ':', path.length);
	const struct symbol *symbol = NULL;
	struct module *module = NULL;
	uint64_t offset = 0;

	buffer_format(&text, "  %.*s:%.*s", TEXT_ARGS(line->group), TEXT_ARGS(line->name));
	buffer_pad(&text, 0, -22);
	buffer_add_string(&text, " (on ");
	if (colon) {
		path.length = (size_t)(colon - path.data);
		word = text_after(line->place, path.length + 1);
		text_split(&word, '(', &number);
		module = module_at(prober, path);
		symbol = module && text_number(number, 16, &offset) ?
				 module_symbol(module, offset) :
				 NULL;
	}
	number.length -= text_ends(number, "+0") ? 2 : 0;
	buffer_add_text(&text, symbol ? text_of(module_symbol_name(module, symbol)) : number);
	if (symbol && offset > symbol->start)
		buffer_format(&text, "+%lu", offset - symbol->start);
	buffer_add_string(&text, line->is_return ? "%return" : "");
	if (colon)
		buffer_format(&text, " in %.*s", TEXT_ARGS(path));
	buffer_add_string(&text, text_trim(line->arguments).length ? " with" : "");
	for (struct text rest = line->arguments; text_word(&rest, &word);)
		if (text_split(&word, '=', &name))
			buffer_format(&text, " %.*s", TEXT_ARGS(name));
	buffer_format_printable(&prober->out, "%s)\n", buffer_string(&text));
}

/* All of them, or none. */
static struct error *additions_make(struct prober *prober)
{
	const struct settings *settings = prober->settings;

	vector_each(line, &prober->planned) {
		AUTO_BUFFER struct buffer command = { 0 };

		if (settings->for_boot)
			probe_line_format_for_boot(line,
						   is_among(line, prober->planned.items,
							    (size_t)(line - prober->planned.items)),
						   &command);
		else
			probe_line_format(line, &command);
		if (settings->only_defines) {
			buffer_format_printable(&prober->out, "%s\n", buffer_string(&command));
			continue;
		}
		if (settings->verbose)
			command_say("writing %s", buffer_string(&command));
		struct error *error =
			settings->is_dry_run ? NULL : probes_add(&prober->probes, line);

		for (struct probe_line *added = prober->planned.items; error && added < line;
		     added++)
			error_free(probes_remove(&prober->probes, added));
		TRY(error);
	}
	if (settings->only_defines || settings->quiet)
		return NULL;
	vector_each(line, &prober->planned)
		line_describe(prober, line);
	command_say("%s:\n%sUse it as an event: perch record -e %.*s:%.*s -- COMMAND",
		    settings->is_dry_run ? "would add" : "added", buffer_string(&prober->out),
		    TEXT_ARGS(prober->planned.items->group),
		    TEXT_ARGS(prober->planned.items->name));
	prober->out.length = 0;
	return NULL;
}

static bool line_matches(const struct probe_line *line, const char *patterns)
{
	AUTO_FREE char *name =
		string_format("%.*s:%.*s", TEXT_ARGS(line->group), TEXT_ARGS(line->name));

	for (struct text rest = text_of(patterns), each; text_split(&rest, ',', &each);) {
		AUTO_FREE char *pattern = text_copy(each);

		if (!fnmatch(pattern, name + (strchr(pattern, ':') ? 0 : line->group.length + 1),
			     0))
			return true;
	}
	return false;
}

static struct error *deletion_make(struct prober *prober, const char *pattern)
{
	struct probes *probes = &prober->probes;
	size_t count = probes->lines.count;
	struct error *error = NULL;

	for (size_t i = 0; i < count; i++) {
		const struct probe_line *line = &probes->lines.items[i];

		if (!line_matches(line, pattern) || is_among(line, probes->lines.items, i))
			continue;
		struct error *failure =
			prober->settings->is_dry_run ? NULL : probes_remove(probes, line);

		if (!failure && !prober->settings->quiet)
			command_say("%s %.*s:%.*s",
				    prober->settings->is_dry_run ? "would remove" : "removed",
				    TEXT_ARGS(line->group), TEXT_ARGS(line->name));
		error = error_first(error, failure);
	}
	vector_keep(line, &probes->lines, !line_matches(line, pattern));
	if (probes->lines.count == count)
		return error_new("no probe matches '%s'; --list shows them", pattern);
	return error;
}

static void functions_list(struct prober *prober)
{
	const char *previous = NULL;

	vector_sort_by(&prober->target.functions, shown_name);
	vector_each(function, &prober->target.functions) {
		if (function->shown_name == previous ||
		    !name_filter_passes(prober->settings->filter ?: "!_*", function->shown_name))
			continue;
		buffer_format_printable(&prober->out, "%s\n", previous = function->shown_name);
	}
}

/* FUNCTION[@FILE] or FILE, and then [:FIRST[+COUNT|-LAST]] */
static struct error *lines_list(struct prober *prober, const char *rest)
{
	const char *name = part_take(prober, &rest, "@:");
	struct probe_request request = { .function = name };
	struct line_range range = { .last = UINT64_MAX, .prefix = prober->settings->source };
	struct probe_lines lines = { 0 };

	if (*rest == '@') {
		rest++;
		request.file = part_take(prober, &rest, ":");
	} else if (strpbrk(name, "./")) {
		request = (struct probe_request){ .file = name };
	}
	if (*rest++) {
		size_t length = strcspn(rest, "+-");
		bool is_good =
			text_number((struct text){ rest, length }, 10, &range.first) &&
			(!rest[length] || text_number(text_of(rest + length + 1), 10, &range.last));

		if (!is_good || range.first > INT32_MAX ||
		    (rest[length] && (range.last > INT32_MAX ||
				      range.last < (rest[length] == '+' ? 1 : range.first))))
			return error_new("expected :FIRST, :FIRST-LAST or :FIRST+COUNT after %s",
					 name);
		range.last += rest[length] == '+' ? range.first - 1 : 0;
	}
	range.function = request.function;
	struct error *error =
		probe_lines_find(&prober->target, &request, &lines) ?:
			probe_lines_format(&prober->target, &lines, &range, &prober->out);

	map_free(&lines.numbers);
	return error;
}

static struct error *variables_list(struct prober *prober, const char *place)
{
	const struct settings *settings = prober->settings;
	struct probe_request request = { .no_inlines = settings->no_inlines,
					 .lists_variables = true,
					 .lists_globals = settings->with_globals };

	TRY(place_parse(prober, place, &request));
	if (request.marker)
		return error_new("a marker has arguments of its own, which -D shows");
	TRY(probe_sites_find(&prober->target, &request, settings->limit));
	buffer_format_printable(&prober->out, "Available variables at %s\n", place);
	probe_variables_format(&prober->target, settings->filter ?: "!__k???tab_* & !__crc_*",
			       settings->with_ranges, &prober->out);
	return NULL;
}

static bool changes_kernel(const struct settings *settings)
{
	return settings->additions.count && !settings->only_defines;
}

static struct error *kernel_module_choose(struct prober *prober)
{
	struct probe_target *target = &prober->target;
	const char *given = prober->settings->module;
	bool is_file = strchr(given, '/') || strstr(given, ".ko");
	AUTO_FREE char *path = is_file ? realpath(given, NULL) : NULL;
	AUTO_FREE char *name = kernel_module_name(given);

	if (is_file && !path)
		return error_system(errno, "cannot probe %s", given);
	target->kernel_module = string_keep(prober, text_of(name));
	target->module = running_module_get(prober->modules, name, path);
	struct build_id loaded = identify_kernel_module(name);

	if (changes_kernel(prober->settings) && loaded.size &&
	    !build_id_equal(&loaded, &target->module->build_id))
		return error_new("%s is not the loaded module, whose build-id differs", given);
	return NULL;
}

static struct error *file_choose(struct prober *prober, const char *given)
{
	AUTO_FREE char *path = NULL;

	if (prober->root)
		TRY(path_resolve_in(prober->root, given, &path));
	else if (!(path = realpath(given, NULL)))
		return error_system(errno, "cannot probe %s", given);
	if (!prober->target.is_kernel && strpbrk(path, " \t\n"))
		return error_new("the kernel cannot probe %s, whose path has white space; probe a "
				 "hard link to it",
				 path);
	AUTO_FREE char *whole = string_format("%s%s", prober->root ?: "", path);
	struct module_key key = { MODULE_FILE, text_of(path), identify_file(whole) };

	/* A probe at the offset of another build would corrupt the code. */
	if (prober->settings->symfs && !key.build_id.size)
		return error_new("%s has no build-id by which to check its copy in --symfs", path);
	if (prober->target.is_kernel && changes_kernel(prober->settings)) {
		struct build_id running = identify_kernel();

		if (!build_id_equal(&running, &key.build_id))
			return error_new("%s is not the running kernel, whose build-id differs",
					 path);
	}
	prober->target.module = modules_get(prober->modules, &key);
	prober->target.root = prober->root;
	return NULL;
}

static struct error *target_open(struct prober *prober)
{
	const struct settings *settings = prober->settings;

	prober->target.is_kernel = !settings->binary;
	prober->target.keeps_mangled =
		settings->binary ? settings->keeps_mangled : !settings->demangles_kernel;
	if (settings->module)
		TRY(kernel_module_choose(prober));
	else if (settings->binary || settings->vmlinux)
		TRY(file_choose(prober, settings->binary ?: settings->vmlinux));
	return probe_target_open(&prober->target);
}

static struct error *prober_run(struct prober *prober)
{
	const struct settings *settings = prober->settings;
	bool only_reads = settings->functions || settings->lines || settings->places.count;

	if (!settings->only_defines && !only_reads)
		TRY(probes_open(&prober->probes));
	vector_each(line, &prober->probes.lines)
		if (settings->list && line_matches(line, settings->list))
			line_describe(prober, line);
	vector_each(pattern, &settings->deletions)
		TRY(deletion_make(prober, *pattern));
	if (settings->additions.count || only_reads)
		TRY(target_open(prober));
	if (settings->functions)
		functions_list(prober);
	if (settings->lines)
		TRY(lines_list(prober, settings->lines));
	vector_each(place, &settings->places)
		TRY(error_prefix(variables_list(prober, *place), "%s", *place));
	vector_each(text, &settings->additions)
		TRY(error_prefix(addition_plan(prober, *text), "%s", *text));
	if (prober->planned.count)
		TRY(additions_make(prober));
	return command_print(&prober->out);
}

static struct error *settings_check(const struct settings *settings)
{
	if ((settings->additions.count || settings->deletions.count) + !!settings->list +
		    settings->functions + !!settings->lines + !!settings->places.count !=
	    1)
		return error_new("give probes to add or remove, or else one of --list, --funcs, "
				 "--line and --vars; see 'perch probe --help'");
	if (settings->binary && settings->module)
		return error_new("-x and -m each choose what is probed; use one of them");
	if (settings->for_boot && (settings->binary || !settings->only_defines))
		return error_new("--bootconfig prints probes of the kernel; give -D, and no -x");
	if (settings->target_pid && (!settings->binary || settings->symfs))
		return error_new(
			"--target-ns tells where the file of -x is; give -x, and no --symfs");
	if ((settings->with_globals || settings->with_ranges) && !settings->places.count)
		return error_new("--externs and --range go with -V; give that too");
	if (settings->filter && !settings->functions && !settings->places.count)
		return error_new("--filter goes with -F or -V; give one of them");
	return NULL;
}

static struct error *probe_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	AUTO_BUFFER struct buffer joined = { 0 };
	char **operand = invocation->operands;

	if (*operand && **operand == '/' && operand[1] && !settings->binary && !settings->module) {
		*(text_ends(text_of(*operand), ".ko") ? &settings->module : &settings->binary) =
			*operand;
		operand++;
	}
	for (; *operand; operand++)
		buffer_format(&joined, "%s%s", joined.length ? " " : "", *operand);
	if (joined.length)
		vector_push(&settings->additions, buffer_string(&joined));
	TRY(settings_check(settings));
	AUTO_FREE char *root =
		settings->target_pid ? string_format("/proc/%u/root", settings->target_pid) : NULL;
	struct utsname system = { 0 };

	uname(&system);
	struct prober prober = {
		settings,
		modules_new(&(struct module_options){ .symfs = settings->symfs,
						      .os_release = system.release,
						      .keep_mangled = settings->keeps_mangled }),
		.root = root, .target.warnings = settings->quiet ? NULL : invocation->warnings
	};
	struct error *error = prober_run(&prober);

	probe_target_close(&prober.target);
	modules_free(prober.modules);
	probes_close(&prober.probes);
	strings_free(&prober.texts);
	vector_free(&prober.planned);
	buffer_free(&prober.out);
	return error;
}

static void probe_release(void *context)
{
	vector_free(&((struct settings *)context)->additions);
	vector_free(&((struct settings *)context)->deletions);
	vector_free(&((struct settings *)context)->places);
}

const struct command probe_command = {
	.syntax = {
		.command = "probe",
		.groups = (const struct option_group[]){ { "Options", options }, { 0 } },
		.lacking = "--cache",
	},
	.summary = "Turn a function, a line or a marker into an event.",
	.operands = "[PLACE [ARGUMENT...]]",
	.examples = "perch probe -x ./server handle 'request->path:string' size\n"
		    "perch probe -x ./server 'handle%return $retval'\n"
		    "perch probe -x ./server -L handle\n"
		    "perch probe -x ./server -V handle:3\n"
		    "perch probe -x ./server server.c:120\n"
		    "perch probe --del 'probe_server:*'",
	.settings_size = sizeof(struct settings),
	.defaults = &(const struct settings){ .limit = 128 },
	.run = probe_run,
	.release = probe_release,
};
