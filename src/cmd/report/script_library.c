#include "cmd/report/script_library.h"

#include <errno.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/os/folder.h"

#define SHELL_SCRIPT_LIMIT MIB

struct stand_in {
	const char *name, *description;
	const char *record, *report; /* perch's words, before the user's */
};

static const struct stand_in stand_ins[] = {
	{ "flamegraph", "draw a flame graph in flamegraph.html", "record -g",
	  "flame -o flamegraph.html" },
	{ "gecko", "write gecko_profile.json, for the Firefox Profiler", "record -F 99 -g",
	  "export --format firefox -o gecko_profile.json" },
	{ "stackcollapse", "print each stack on a line, with its count of samples", "record",
	  "export --format folded --count" },
};

const char *exec_path_find(void)
{
	AUTO_FREE char *own = string_format("%s/libexec/perf-core", getenv("HOME") ?: "");
	const char *const folders[] = { own, "/usr/local/libexec/perf-core", "/usr/lib/perf-core",
					"/usr/libexec/perf-core" };
	const char *given = getenv("PERF_EXEC_PATH");
	size_t i = 0;

	if (given && *given)
		return given;
	while (i + 1 < COUNT_OF(folders) && access(folders[i], X_OK))
		i++;
	setenv("PERF_EXEC_PATH", folders[i], true);
	return getenv("PERF_EXEC_PATH");
}

struct error *perl_refuse(const char *name)
{
	return error_new("%s: Perl scripts are a part of perf that perch does not have; "
			 "write the script in Python",
			 name);
}

/* The path of one half of a script, which the caller frees, or NULL if it is not installed. */
static char *half_find(const char *language, const char *name, const char *half)
{
	char *path =
		string_format("%s/scripts/%s/bin/%s-%s", exec_path_find(), language, name, half);

	if (!strchr(name, '/') && !access(path, R_OK))
		return path;
	free(path);
	return NULL;
}

/* What a comment such as "# args: [comm]" says in a script's report half. The caller frees it. */
static char *comment_read(const char *name, const char *key)
{
	AUTO_FREE char *path = half_find("python", name, "report");
	AUTO_BUFFER struct buffer contents = { 0 };
	struct text line;

	if (path)
		error_free(file_read(path, SHELL_SCRIPT_LIMIT, &contents));
	for (struct text rest = buffer_text(&contents); text_line(&rest, &line);) {
		struct text comment = text_trim(text_after(line, 1));

		if (text_starts(line, "#") && text_starts(comment, key))
			return text_copy(text_trim(text_after(comment, strlen(key))));
	}
	return string_copy("");
}

void script_library_list(struct buffer *out)
{
	struct names names = { 0 };
	struct arena arena = { 0 };

	buffer_add_string(out, "List of available trace scripts:\n");
	folder_list(&names, &arena, "%s/scripts/python/bin", exec_path_find());
	vector_each(file, &names.all) {
		if (!text_ends(text_of(*file), "-report"))
			continue;
		AUTO_FREE char *name =
			text_copy((struct text){ *file, strlen(*file) - strlen("-report") });
		AUTO_FREE char *arguments = comment_read(name, "args:");
		AUTO_FREE char *description = comment_read(name, "description:");
		AUTO_FREE char *usage = string_format("%s %s", name, arguments);

		buffer_format(out, "  %-36s %s\n", usage, description);
	}
	for (const struct stand_in *each = stand_ins; each < stand_ins + COUNT_OF(stand_ins);
	     each++) {
		AUTO_FREE char *installed = half_find("python", each->name, "report");

		if (!installed)
			buffer_format(out, "  %-36s %s\n", each->name, each->description);
	}
	vector_free(&names.all);
	arena_free(&arena);
}

static void word_quote(const char *word, struct buffer *out)
{
	buffer_add_string(out, " '");
	for (; *word; word++)
		if (*word == '\'')
			buffer_add_string(out, "'\\''");
		else
			buffer_add_char(out, *word);
	buffer_add_char(out, '\'');
}

/* A run of words of the command line. */
struct words_range {
	char *const *first, *const *end;
};

typedef VECTOR(char *) word_list;

static struct words_range words_range_of(const word_list *words)
{
	return (struct words_range){ words->items,
				     words->count ? words->items + words->count : words->items };
}

static void words_quote(struct words_range words, struct buffer *out)
{
	for (char *const *word = words.first; word < words.end; word++)
		word_quote(*word, out);
}

static struct error *stand_in_add(const char *name, const char *half, struct words_range arguments,
				  struct buffer *out)
{
	AUTO_FREE char *perl = half_find("perl", name, half);
	bool records = !strcmp(half, "record");

	for (const struct stand_in *each = stand_ins; each < stand_ins + COUNT_OF(stand_ins);
	     each++) {
		if (strcmp(each->name, name) != 0)
			continue;
		buffer_format(out, "perf %s", records ? each->record : each->report);
		/* perf's scripts take their own flags after "--", and gecko's name for -o is this.
		 */
		for (char *const *word = arguments.first; word < arguments.end; word++)
			if (records || strcmp(*word, "--") != 0)
				word_quote(records || strcmp(*word, "--save-only") ? *word : "-o",
					   out);
		return NULL;
	}
	return perl ? perl_refuse(name) :
		      error_new("there is no script '%s' to %s with; 'perch script -l' lists them",
				name, half);
}

/*
 * Adds the shell's commands for one half. There, `perf` is a function that runs this program, with
 * `flags` after the command's name. The shell outlasts Ctrl-C, as a recorder does.
 */
static struct error *half_add(const char *name, const char *half, const char *presets,
			      struct words_range flags, struct words_range arguments,
			      struct buffer *out)
{
	AUTO_FREE char *path = half_find("python", name, half);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel passes it. */
	const char *self = (const char *)getauxval(AT_EXECFN);

	buffer_add_string(out, "{ perf() { trap : INT; perch_command=$1; shift;");
	buffer_add_string(out, strchr(self, '/') ? " command" : " PATH=. command");
	word_quote(self, out);
	buffer_format(out, " \"$perch_command\" %s", presets);
	words_quote(flags, out);
	buffer_add_string(out, " \"$@\"; }; ");
	if (path) {
		buffer_add_string(out, "set --");
		words_quote(arguments, out);
		buffer_add_string(out, "; .");
		word_quote(path, out);
	} else {
		TRY(stand_in_add(name, half, arguments, out));
	}
	buffer_add_string(out, "; }");
	return NULL;
}

static struct error *recorder_add(const char *name, bool all_cpus, const char *presets,
				  struct words_range arguments, struct buffer *out)
{
	AUTO_VECTOR word_list words = { 0 };

	if (all_cpus)
		vector_push(&words, (char *)"-a");
	for (char *const *word = arguments.first; word < arguments.end; word++)
		vector_push(&words, *word);
	return half_add(name, "record", presets, (struct words_range){ 0 }, words_range_of(&words),
			out);
}

/* Records into a pipe, from which it reports. The report's own arguments come first. */
static struct error *live_add(const char *name, bool all_cpus, struct words_range flags,
			      struct words_range rest, struct buffer *out)
{
	AUTO_FREE char *usage = comment_read(name, "args:");
	struct words_range own = { rest.first,
				   text_ends(text_of(name), "top") ? rest.end : rest.first };

	for (const char *at = usage; (at = strchr(at, '<')) && own.end < rest.end; at++)
		own.end++;
	rest.first = own.end;
	TRY(recorder_add(name, all_cpus, "-q -o -", rest, out));
	buffer_add_string(out, " | ");
	return half_add(name, "report", "-i -", flags, own, out);
}

struct error *script_library_run(struct invocation *invocation, bool all_cpus)
{
	char *const *operands = invocation->operands;
	char *const *word = invocation->command_line + 1;
	struct words_range rest = { operands, operands };
	AUTO_VECTOR word_list kept = { 0 };
	AUTO_BUFFER struct buffer commands = { 0 };
	struct text first = text_of(operands[0]);
	const char *half = first.length < 3                           ? NULL :
			   text_starts(text_of("record"), first.data) ? "record" :
			   text_starts(text_of("report"), first.data) ? "report" :
									NULL;

	/* The flags between "script" and the operands go to the report, except for -a. */
	while (*word && strcmp(*word++, "script") != 0)
		continue;
	for (; *word && *word != operands[0]; word++)
		if (!all_cpus || !text_has_word("-a --all-cpus", text_of(*word)))
			vector_push(&kept, *word);
	struct words_range flags = words_range_of(&kept);
	bool records = half && !strcmp(half, "record");

	while (*rest.end)
		rest.end++;
	if (half && !operands[1])
		return error_new(
			"script %s needs the name of a script; 'perch script -l' lists them", half);
	if (records && kept.count)
		return error_new("put the flags of 'script record' after the name of the script");
	rest.first += half ? 2 : 1;
	buffer_add_string(&commands, "trap : INT; ");
	TRY(records ? recorder_add(operands[1], all_cpus, "", rest, &commands) :
	    half    ? half_add(operands[1], half, "", flags, rest, &commands) :
		      live_add(operands[0], all_cpus, flags, rest, &commands));
	execl("/bin/sh", "sh", "-c", buffer_string(&commands), NULL);
	return error_system(errno, "cannot run /bin/sh");
}
