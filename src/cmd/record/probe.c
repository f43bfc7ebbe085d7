#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>

#include "binary/files/identify.h"
#include "binary/probe/probe_sites.h"
#include "capture/target/probes.h"
#include "cmd/commands.h"

/* The kernel allows 63 characters. The rest is for "__return" and a number. */
#define EVENT_NAME_LIMIT 50

struct settings {
	option_list additions, deletions;
	const char *binary, *vmlinux, *list, *functions;
	bool only_defines, is_dry_run, force, no_inlines, quiet, verbose;
	uint64_t limit;
} DESIGNATED;

static struct error *definition_parse(void *settings, const char *value)
{
	((struct settings *)settings)->only_defines = true;
	vector_push(&((struct settings *)settings)->additions, value);
	return NULL;
}

#define FIELD_OF(field) OPTION_FIELD(struct settings, field)

static const struct option options[] = {
	{ 'a', "add", "PROBE",
	  "Add [[GROUP:]EVENT=]PLACE [ARGUMENT...]. A place is "
	  "FUNCTION[@FILE][:LINES|+BYTES|%return], FILE:LINE or %[PROVIDER:]MARKER.",
	  FIELD_OF(additions) },
	{ 'x', "exec", "FILE", "Probe this program or library, and not the kernel.",
	  FIELD_OF(binary) },
	{ 'k', "vmlinux", "FILE", "Take the kernel's lines and variables from here.",
	  FIELD_OF(vmlinux) },
	{ 'd', "del", "[GROUP:]EVENT", "Remove the probes that match.", FIELD_OF(deletions) },
	{ 'l', "list", "[GROUP:]EVENT", "List the probes.", FIELD_OF(list), .implied = "*",
	  .takes_next_word = true },
	{ 'F', "funcs", "PATTERN", "List the functions.", FIELD_OF(functions), .implied = "[!_]*",
	  .takes_next_word = true },
	{ 'D', "definition", "PROBE", "Only print what --add would tell the kernel.",
	  OPTION_PARSER(definition_parse) },
	{ 'n', "dry-run", NULL, "Change nothing.", FIELD_OF(is_dry_run) },
	{ 'f', "force", NULL, "Number an event whose name is taken.", FIELD_OF(force) },
	{ 0, "no-inlines", NULL, "Leave out the places where a function is inlined.",
	  FIELD_OF(no_inlines) },
	{ 0, "max-probes", "N", "The most places for one probe (128).", FIELD_OF(limit) },
	{ 'q', "quiet", NULL, "Print nothing but errors.", FIELD_OF(quiet) },
	{ 'v', "verbose", NULL, "Show what the kernel is told.", FIELD_OF(verbose) },
	{ 0 },
};

struct prober {
	const struct settings *settings;
	struct modules *modules;
	struct probe_target target;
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

static struct module *module_at(struct prober *prober, struct text path)
{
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
		symbol = text_number(number, 16, &offset) ? module_symbol(module, offset) : NULL;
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
	buffer_add_printable(&prober->out, buffer_text(&text));
	buffer_add_string(&prober->out, ")\n");
}

/* All of them, or none. */
static struct error *additions_make(struct prober *prober)
{
	const struct settings *settings = prober->settings;

	vector_each(line, &prober->planned) {
		AUTO_BUFFER struct buffer command = { 0 };

		probe_line_format(line, &command);
		if (settings->only_defines) {
			buffer_add_printable(&prober->out, buffer_text(&command));
			buffer_add_char(&prober->out, '\n');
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
	size_t count = probes->lines.count, kept = 0;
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
	vector_each(line, &probes->lines)
		if (!line_matches(line, pattern))
			probes->lines.items[kept++] = *line;
	probes->lines.count = kept;
	return kept == count ? error_new("no probe matches '%s'; --list shows them", pattern) :
			       error;
}

static int name_compare(const void *a, const void *b)
{
	return strcmp(((const struct probe_function *)a)->shown_name,
		      ((const struct probe_function *)b)->shown_name);
}

static void functions_list(struct prober *prober)
{
	const char *previous = NULL;

	vector_sort(&prober->target.functions, name_compare);
	vector_each(function, &prober->target.functions) {
		if (function->shown_name == previous ||
		    fnmatch(prober->settings->functions, function->shown_name, 0))
			continue;
		buffer_add_printable(&prober->out, text_of(previous = function->shown_name));
		buffer_add_char(&prober->out, '\n');
	}
}

static struct error *target_open(struct prober *prober)
{
	const struct settings *settings = prober->settings;
	const char *given = settings->binary ?: settings->vmlinux;
	AUTO_FREE char *path = given ? realpath(given, NULL) : NULL;

	if (given && !path)
		return error_system(errno, "cannot probe %s", given);
	if (settings->binary && strpbrk(path, " \t\n"))
		return error_new("the kernel cannot probe %s, whose path has white space; probe a "
				 "hard link to it",
				 path);
	prober->target.is_kernel = !settings->binary;
	prober->target.module = path ? module_at(prober, text_of(path)) : NULL;
	if (prober->target.is_kernel && path && !settings->only_defines && !settings->functions) {
		struct build_id running = identify_kernel(), own = identify_file(path);

		if (!build_id_equal(&running, &own))
			return error_new("%s is not the running kernel, whose build-id differs",
					 path);
	}
	return probe_target_open(&prober->target);
}

static struct error *prober_run(struct prober *prober)
{
	const struct settings *settings = prober->settings;

	if (!settings->only_defines && !settings->functions)
		TRY(probes_open(&prober->probes));
	vector_each(line, &prober->probes.lines)
		if (settings->list && line_matches(line, settings->list))
			line_describe(prober, line);
	vector_each(pattern, &settings->deletions)
		TRY(deletion_make(prober, *pattern));
	if (settings->additions.count || settings->functions)
		TRY(target_open(prober));
	if (settings->functions)
		functions_list(prober);
	vector_each(text, &settings->additions)
		TRY(error_prefix(addition_plan(prober, *text), "%s", *text));
	if (prober->planned.count)
		TRY(additions_make(prober));
	return command_print(&prober->out);
}

static struct error *probe_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	AUTO_BUFFER struct buffer joined = { 0 };
	char **operand = invocation->operands;

	if (*operand && **operand == '/' && operand[1] && !settings->binary)
		settings->binary = *operand++;
	for (; *operand; operand++)
		buffer_format(&joined, "%s%s", joined.length ? " " : "", *operand);
	if (joined.length)
		vector_push(&settings->additions, buffer_string(&joined));
	if ((settings->additions.count || settings->deletions.count) + !!settings->list +
		    !!settings->functions !=
	    1)
		return error_new("give probes to add or remove, or else one of --list and --funcs; "
				 "see 'perch probe --help'");
	struct prober prober = { settings, modules_new(&(struct module_options){}),
				 .target.warnings = settings->quiet ? NULL : invocation->warnings };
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
}

const struct command probe_command = {
	.syntax = {
		.command = "probe",
		.groups = (const struct option_group[]){ { "Options", options }, { 0 } },
		.lacking = "-L --line -m --module -s --source -V --vars --bootconfig --cache --demangle "
			   "--demangle-kernel --externs --filter --range --symfs --target-ns",
	},
	.summary = "Turn a function, a line or a marker into an event.",
	.operands = "[PLACE [ARGUMENT...]]",
	.examples = "perch probe -x ./server handle 'request->path:string' size\n"
		    "perch probe -x ./server 'handle%return $retval'\n"
		    "perch probe -x ./server server.c:120\n"
		    "perch probe --del 'probe_server:*'",
	.settings_size = sizeof(struct settings),
	.defaults = &(const struct settings){ .limit = 128 },
	.run = probe_run,
	.release = probe_release,
};
