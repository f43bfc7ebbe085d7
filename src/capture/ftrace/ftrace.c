#include "capture/ftrace/ftrace.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cursor.h"
#include "base/os/file.h"

#define FILE_LIMIT (64 * MIB)
#define READ_SIZE (256 * KIB)
/* A killed perch may still have trace_pipe open when the keeper starts its work. */
#define BUSY_ATTEMPTS 500
#define BUSY_PAUSE 10000 /* microseconds */

/* Where a setting's file is, and whom it affects. */
enum scope {
	SCOPE_INSTANCE,
	SCOPE_TRACER, /* it is in the instance, but in Linux 6.12 all share its value */
	SCOPE_MACHINE,
};

static const struct usual_switch {
	const char *name;
	bool is_on;
	const char *tracer; /* whose own it is, or NULL */
} usual_switches[] = {
	{ "context-info", true },
	{ "irq-info", false },
	{ "latency-format", false },
	{ "func_stack_trace", false, "function" },
	{ "funcgraph-abstime", false, "function_graph" },
	{ "funcgraph-args", false, "function_graph" },
	{ "funcgraph-cpu", true, "function_graph" },
	{ "funcgraph-duration", true, "function_graph" },
	{ "funcgraph-irqs", true, "function_graph" },
	{ "funcgraph-proc", false, "function_graph" },
	{ "funcgraph-retaddr", false, "function_graph" },
	{ "funcgraph-retval", false, "function_graph" },
	{ "funcgraph-retval-hex", false, "function_graph" },
	{ "funcgraph-tail", false, "function_graph" },
	{ "sleep-time", true, "function_graph" },
};

/* Gives 0, or an errno value. The kernel takes a list one word at a time. */
static int value_write(const char *path, const char *value)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
	/* Without the new line, the last word would wait for close(), which cannot refuse it. */
	AUTO_FREE char *words = string_format("%s%s", value, *value ? "\n" : "");

	for (const char *rest = words; fd >= 0 && *rest;) {
		ssize_t count = write(fd, rest, strlen(rest));

		if (count <= 0)
			return count ? errno : EIO;
		rest += count;
	}
	return fd < 0 ? errno : 0;
}

/* Reads a setting in the form in which it can be written. */
static struct error *value_read(const char *path, struct buffer *out)
{
	AUTO_BUFFER struct buffer contents = { 0 };
	const char *const expanded = "(expanded: ";

	TRY(file_read(path, FILE_LIMIT, &contents));
	const char *size = strstr(buffer_string(&contents), expanded);

	/* The buffer is tiny until it is first used, and then gets this size. */
	if (size) {
		buffer_format(out, "%llu", strtoull(size + strlen(expanded), NULL, 10));
		return NULL;
	}
	/* A list may be a remark that it is empty, and its functions may have their modules. */
	for (struct text rest = buffer_text(&contents), line, word; text_line(&rest, &line);)
		if (*line.data != '#' && !text_is(line, "no pid") && text_word(&line, &word))
			buffer_format(out, "%s%.*s", out->length ? " " : "", TEXT_ARGS(word));
	return NULL;
}

/* Without a value, it removes the folder. */
static bool change_undo(const char *path, const char *value)
{
	int code = EBUSY;

	for (int attempt = 0; code == EBUSY && attempt < BUSY_ATTEMPTS; attempt++) {
		usleep(attempt ? BUSY_PAUSE : 0);
		code = value ? value_write(path, value) : rmdir(path) ? errno : 0;
	}
	return !code || (!value && (code == ENOENT || code == EROFS));
}

/* Takes pairs of a path and a value until the lifeline ends, and writes them back, last first. */
static bool keeper_run(int lifeline, const char *instance)
{
	AUTO_BUFFER struct buffer log = { 0 };
	AUTO_VECTOR VECTOR(const char *) texts = { 0 };

	for (ssize_t count; (count = read(lifeline, buffer_room(&log, KIB), KIB)) > 0;)
		log.length += (size_t)count;
	for (struct cursor in = cursor_of(log.data, log.length); in.left;) {
		const char *text = cursor_text(&in).data;

		if (!in.overrun)
			vector_push(&texts, text);
	}
	AUTO_FREE char *tracer = string_format("%s/current_tracer", instance);
	bool is_undone = true;

	/* The instance, if there is one, goes last: some shared settings are reached through it. */
	change_undo(tracer, "nop");
	for (size_t i = texts.count / 2; i--;)
		is_undone &= change_undo(texts.items[2 * i], texts.items[2 * i + 1]);
	return change_undo(instance, NULL) && is_undone;
}

static void files_close_but(int first, int second, int third)
{
	int highest = MAX_OF(first, second);

	highest = MAX_OF(highest, third);
	for (int fd = 0; fd < highest; fd++)
		if (fd != first && fd != second && fd != third)
			close(fd);
	closefrom(highest + 1);
}

/* The keeper holds a lock until it is done, since two runs would each save the other's values. */
static struct error *keeper_start(struct ftrace *ftrace)
{
	AUTO_CLOSE int lock = open(ftrace->tracefs.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	sigset_t all, before;
	int ends[2];

	if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
		return error_new("another perch ftrace is running; wait until it has ended");
	if (lock < 0 || pipe2(ends, O_CLOEXEC))
		return error_system(errno, "cannot prepare to trace");
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	pid_t pid = fork();
	int code = errno;

	if (!pid) {
		files_close_but(ends[0], lock, ftrace->tracefs.mount ?: lock);
		_exit(!keeper_run(ends[0], ftrace->instance));
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
	close(ends[0]);
	if (pid < 0) {
		close(ends[1]);
		return error_system(code, "cannot start a process");
	}
	/* So a SIGKILL for perch's whole group spares it. */
	setpgid(pid, pid);
	ftrace->keeper = pid;
	ftrace->lifeline = ends[1];
	return NULL;
}

static char *path_of(const struct ftrace *ftrace, enum scope scope, const char *name)
{
	return string_format("%s/%s",
			     ftrace->instance && scope != SCOPE_MACHINE ? ftrace->instance :
									  ftrace->tracefs.path,
			     name);
}

static bool setting_exists(const struct ftrace *ftrace, const char *name)
{
	AUTO_FREE char *path = path_of(ftrace, SCOPE_INSTANCE, name);

	return !access(path, F_OK);
}

PRINTF(4)
static struct error *setting_change(struct ftrace *ftrace, enum scope scope, const char *name,
				    const char *format, ...)
{
	AUTO_FREE char *path = path_of(ftrace, scope, name);
	AUTO_BUFFER struct buffer value = { 0 };
	AUTO_BUFFER struct buffer old = { 0 };

	BUFFER_ADD_ARGUMENTS(&value, format);
	TRY(value_read(path, &old));
	if (text_equal(buffer_text(&old), buffer_text(&value)))
		return NULL;
	if (scope != SCOPE_INSTANCE && ftrace->is_tracer_in_use)
		return error_new(
			"something else runs the %s tracer, and perch would have to change "
			"its %s; stop that first",
			ftrace->tracer, name);
	if (scope != SCOPE_INSTANCE || !ftrace->instance) {
		TRY(file_write(ftrace->lifeline, "the keeper", path, strlen(path) + 1));
		TRY(file_write(ftrace->lifeline, "the keeper", buffer_string(&old),
			       old.length + 1));
	}
	int code = value_write(path, buffer_string(&value));

	if (code == EINVAL && (strstr(name, "set_graph_") || strstr(name, "ftrace_filter") ||
			       !strcmp(name, "set_ftrace_notrace")))
		return error_new("no function that can be traced matches '%s'%s; 'perch ftrace -F' "
				 "lists them",
				 buffer_string(&value),
				 strchr(value.data, ' ') ? ", or a part of that" : "");
	return code ? error_system(code, "cannot set ftrace's %s to '%s'", name,
				   buffer_string(&value)) :
		      NULL;
}

static bool folder_offers(const char *folder, const char *tracer)
{
	AUTO_FREE char *tracers = file_read_value("%s/available_tracers", folder);

	return tracers && text_has_word(tracers, text_of(tracer));
}

/* Whether a file that matches the pattern has `wanted` among its words, or else lacks it. */
static bool some_file_has(const struct ftrace *ftrace, const char *pattern, const char *wanted,
			  bool has)
{
	AUTO_FREE char *paths = path_of(ftrace, SCOPE_MACHINE, pattern);
	CLEANUP(globfree) glob_t found = { 0 };

	glob(paths, GLOB_BRACE, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		AUTO_FREE char *value = file_read_value("%s", found.gl_pathv[i]);

		if (value && (strstr(value, wanted) != NULL) == has)
			return true;
	}
	return false;
}

/* Instances have had function_graph only since Linux 6.10. */
static struct error *place_choose(struct ftrace *ftrace)
{
	if (!folder_offers(ftrace->tracefs.path, ftrace->tracer))
		return error_new("this kernel has no %s tracer; it needs CONFIG_FUNCTION%s_TRACER",
				 ftrace->tracer, strchr(ftrace->tracer, '_') ? "_GRAPH" : "");
	ftrace->instance = string_format("%s/instances/perch-%d", ftrace->tracefs.path, getpid());
	TRY(keeper_start(ftrace));
	ftrace->is_tracer_in_use =
		some_file_has(ftrace, "{.,instances/*}/current_tracer", ftrace->tracer, true);
	if (!mkdir(ftrace->instance, 0750) && folder_offers(ftrace->instance, ftrace->tracer))
		return NULL;
	free(ftrace->instance);
	ftrace->instance = NULL;
	if (some_file_has(ftrace, "current_tracer", "nop", false) ||
	    some_file_has(ftrace, "events/enable", "0", false))
		return error_new("this kernel has only one buffer for the %s tracer, and something "
				 "else is tracing into it; stop that first",
				 ftrace->tracer);
	if (some_file_has(ftrace, "per_cpu/*/stats", "entries: 0\n", false))
		return error_new(
			"this kernel has only one buffer for the %s tracer, and it holds an "
			"earlier trace; save that, and empty it with 'echo > "
			"/sys/kernel/tracing/trace'",
			ftrace->tracer);
	return NULL;
}

static struct error *switches_set(struct ftrace *ftrace, const struct ftrace_options *options)
{
	for (size_t i = 0; i < COUNT_OF(usual_switches); i++) {
		const struct usual_switch *usual = &usual_switches[i];
		AUTO_FREE char *name = string_format("options/%s", usual->name);
		bool is_on = usual->is_on;

		if (usual->tracer && strcmp(usual->tracer, ftrace->tracer) != 0)
			continue;
		vector_each(given, &options->switches)
			is_on = strcmp(given->name, usual->name) ? is_on : given->is_on;
		if (setting_exists(ftrace, name))
			TRY(setting_change(ftrace, usual->tracer ? SCOPE_TRACER : SCOPE_INSTANCE,
					   name, "%d", is_on));
		else if (is_on != usual->is_on)
			return error_new("this kernel's tracer has no option %s", usual->name);
	}
	return setting_change(ftrace, SCOPE_INSTANCE, "options/function-fork", "%d",
			      options->inherits);
}

static struct error *target_set(struct ftrace *ftrace, const struct target *target)
{
	AUTO_BUFFER struct buffer tids = { 0 };
	AUTO_BUFFER struct buffer mask = { 0 };
	const char *const unwanted = "set_ftrace_notrace_pid";

	vector_each(thread, &target->threads.entries)
		buffer_format(&tids, "%s%lu", tids.length ? " " : "", thread->key);
	if (!target->is_system_wide && !tids.length)
		return error_new("all that was to be traced has ended");
	if (tids.length && !tracefs_knows_own_pids())
		return error_new("ftrace does not know the process ids of a container; run perch "
				 "outside it, or give -a");
	TRY(setting_change(ftrace, SCOPE_INSTANCE, "set_ftrace_pid", "%s", buffer_string(&tids)));
	/* Reading the trace would otherwise add to it without end. */
	if (setting_exists(ftrace, unwanted) && tracefs_knows_own_pids())
		TRY(setting_change(ftrace, SCOPE_INSTANCE, unwanted, "%d", getpid()));
	for (size_t i = CPU_LIMIT / 32; i--;) {
		uint32_t word = (uint32_t)(target->cpus.words[i / 2] >> i % 2 * 32);

		if (word || mask.length)
			buffer_format(&mask, mask.length ? ",%08x" : "%x", word);
	}
	return setting_change(ftrace, SCOPE_INSTANCE, "tracing_cpumask", "%s",
			      buffer_string(&mask));
}

static struct error *list_set(struct ftrace *ftrace, enum scope scope, const char *name,
			      const struct buffer *patterns)
{
	return setting_change(ftrace, scope, name, "%.*s", TEXT_ARGS(buffer_text(patterns)));
}

struct error *ftrace_open(struct ftrace *ftrace, const struct ftrace_options *options,
			  const struct target *target)
{
	ftrace->tracer = options->is_graph ? "function_graph" : "function";
	TRY(tracefs_find(&ftrace->tracefs));
	AUTO_FREE char *control = path_of(ftrace, SCOPE_MACHINE, "tracing_on");

	if (faccessat(AT_FDCWD, control, W_OK, AT_EACCESS))
		return error_advise(error_system(errno, "cannot control ftrace"), "run as root");
	TRY(place_choose(ftrace));
	TRY(ftrace_enable(ftrace, false));
	TRY(target_set(ftrace, target));
	TRY(list_set(ftrace, SCOPE_INSTANCE, "set_ftrace_filter", &options->traced));
	TRY(list_set(ftrace, SCOPE_INSTANCE, "set_ftrace_notrace", &options->untraced));
	if (options->is_graph) {
		TRY(list_set(ftrace, SCOPE_MACHINE, "set_graph_function", &options->graphed));
		TRY(list_set(ftrace, SCOPE_MACHINE, "set_graph_notrace", &options->ungraphed));
		TRY(setting_change(ftrace, SCOPE_MACHINE, "max_graph_depth", "%lu",
				   options->depth));
		TRY(setting_change(ftrace, SCOPE_MACHINE, "tracing_thresh", "%lu",
				   options->threshold));
	}
	if (options->buffer_size)
		TRY(setting_change(ftrace, SCOPE_INSTANCE, "buffer_size_kb", "%lu",
				   (options->buffer_size - 1) / KIB + 1));
	TRY(switches_set(ftrace, options));
	TRY(setting_change(ftrace, SCOPE_INSTANCE, "current_tracer", "%s", ftrace->tracer));
	AUTO_FREE char *path = path_of(ftrace, SCOPE_INSTANCE, "trace_pipe");
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0)
		return error_system(errno, "cannot open ftrace's trace_pipe");
	ftrace->pipe = fd;
	return NULL;
}

struct error *ftrace_heading(const struct ftrace *ftrace, struct buffer *out)
{
	AUTO_FREE char *path = path_of(ftrace, SCOPE_INSTANCE, "trace");

	return file_read(path, FILE_LIMIT, out);
}

struct error *ftrace_enable(struct ftrace *ftrace, bool is_on)
{
	return setting_change(ftrace, SCOPE_INSTANCE, "tracing_on", "%d", is_on);
}

struct error *ftrace_read(struct ftrace *ftrace, struct buffer *out, bool *has_more)
{
	size_t goal = out->length + READ_SIZE;
	ssize_t count;

	while ((count = read(ftrace->pipe, buffer_room(out, READ_SIZE), READ_SIZE)) > 0 &&
	       (out->length += (size_t)count) < goal)
		;
	*has_more = count > 0;
	return count < 0 && errno != EAGAIN ? error_system(errno, "cannot read the trace") : NULL;
}

struct error *ftrace_close(struct ftrace *ftrace)
{
	int status = 0;

	if (ftrace->pipe)
		close(ftrace->pipe);
	if (ftrace->keeper) {
		close(ftrace->lifeline);
		TEMP_FAILURE_RETRY(waitpid(ftrace->keeper, &status, 0));
	}
	tracefs_close(&ftrace->tracefs);
	free(ftrace->instance);
	*ftrace = (struct ftrace){ 0 };
	return status ?
		       error_new("cannot undo all changes to ftrace; look at the instances and the "
				 "current_tracer in /sys/kernel/tracing") :
		       NULL;
}

struct error *ftrace_functions(const char *pattern, struct buffer *out)
{
	CLEANUP(tracefs_close) struct tracefs tracefs = { 0 };
	AUTO_BUFFER struct buffer all = { 0 };

	TRY(tracefs_find(&tracefs));
	AUTO_FREE char *path = string_format("%s/available_filter_functions", tracefs.path);

	TRY(file_read(path, FILE_LIMIT, &all));
	for (struct text rest = buffer_text(&all), line; text_line(&rest, &line);) {
		size_t start = out->length;
		struct text words = line, name;

		text_word(&words, &name);
		buffer_add_text(out, name);
		bool matches = !fnmatch(pattern, buffer_string(out) + start, 0);

		out->length = start;
		if (matches)
			buffer_format(out, "%.*s\n", TEXT_ARGS(line));
	}
	return NULL;
}

void ftrace_options_free(struct ftrace_options *options)
{
	buffer_free(&options->traced);
	buffer_free(&options->untraced);
	buffer_free(&options->graphed);
	buffer_free(&options->ungraphed);
	vector_free(&options->switches);
}
