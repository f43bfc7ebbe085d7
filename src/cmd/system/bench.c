#include "cmd/system/bench.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/os/file.h"
#include "capture/target/proc.h"
#include "cli/usage.h"
#include "cmd/commands.h"

struct error *bench_time_print(const struct bench_settings *settings, const char *heading,
			       uint64_t ns, uint64_t operations)
{
	AUTO_BUFFER struct buffer out = { 0 };
	uint64_t seconds = ns / NS_PER_SECOND, ms = ns % NS_PER_SECOND / NS_PER_MS;

	if (settings->is_simple)
		buffer_format(&out, "%lu.%03lu\n", seconds, ms);
	else
		buffer_format(&out, "%s\n     Total time: %lu.%03lu [sec]\n", heading, seconds, ms);
	if (!settings->is_simple && operations)
		buffer_format(&out, "\n %14f usecs/op\n %14.0f ops/sec\n",
			      (double)ns / 1e3 / (double)operations,
			      (double)operations * 1e9 / (double)MAX_OF(ns, 1));
	return command_print(&out);
}

static struct error *operations_print(const struct bench_settings *settings, uint64_t count,
				      const char *what, uint64_t ns)
{
	AUTO_FREE char *heading = string_format("# Executed %lu %s", count, what);

	return bench_time_print(settings, heading, ns, count);
}

static struct error *syscall_run(void *opaque, struct invocation *invocation)
{
	const struct bench_settings *settings = opaque;
	uint64_t count = settings->loops ?: 10000000, start = clock_now(CLOCK_MONOTONIC);

	(void)invocation;
	for (uint64_t i = 0; i < count; i++)
		getppid();
	return operations_print(settings, count, "getppid() calls",
				clock_now(CLOCK_MONOTONIC) - start);
}

/* Sends back what comes from the first descriptor to the second, until the end. */
static void *echo_run(void *opaque)
{
	const int *ends = opaque;
	int ball;

	while (read(ends[0], &ball, sizeof(ball)) > 0 && write(ends[1], &ball, sizeof(ball)) > 0)
		continue;
	return NULL;
}

/* Moves the calling thread, or its whole process, into the first or the second cgroup of -G. */
static struct error *cgroup_enter(const struct bench_settings *settings, bool is_second)
{
	if (!settings->cgroups)
		return NULL;
	struct text second = text_of(settings->cgroups), first = second;
	AUTO_FREE char *root = proc_cgroup_root();

	text_split(&second, ',', &first);
	if (!first.length || !second.length || memchr(second.data, ',', second.length))
		return error_new("-G needs two cgroups, with a comma between");
	if (!root)
		return error_new("cannot use -G: no cgroup file system is mounted; mount cgroup2");
	AUTO_FREE char *old = string_format("%s/tasks", root);
	AUTO_FREE char *path =
		string_format("%s/%.*s/%s", root, TEXT_ARGS(is_second ? second : first),
			      !settings->is_threaded ? "cgroup.procs" :
			      access(old, F_OK)      ? "cgroup.threads" :
						       "tasks");
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	/* 0 stands for the writer. */
	return error_advise(fd < 0 ? error_system(errno, "cannot open %s", path) :
				     file_write(fd, path, "0", 1),
			    "-G needs cgroups that you may enter, and with -T threaded ones");
}

static struct error *pipe_run(void *opaque, struct invocation *invocation)
{
	const struct bench_settings *settings = opaque;
	uint64_t count = settings->loops ?: 1000000, done = 0;
	int there[2], back[2], code = 0, ball = 0;
	pthread_t thread = 0;
	pid_t child = 0;

	(void)invocation;
	/* The second task inherits its cgroup. */
	TRY(cgroup_enter(settings, true));
	if (pipe(there) || pipe(back))
		return error_system(errno, "cannot make a pipe");
	int ends[] = { there[0], back[1] };

	if (settings->is_threaded) {
		code = pthread_create(&thread, NULL, echo_run, ends);
	} else if (!(child = fork())) {
		close(there[1]);
		echo_run(ends);
		_exit(0);
	} else {
		code = child < 0 ? errno : 0;
		file_close(&back[1]); /* or the child's death would go unnoticed */
	}
	if (code)
		return error_system(code, "cannot start a second task");
	struct error *error = cgroup_enter(settings, false);
	uint64_t start = clock_now(CLOCK_MONOTONIC);

	while (!error && done < count && write(there[1], &ball, sizeof(ball)) > 0 &&
	       read(back[0], &ball, sizeof(ball)) > 0)
		done++;
	uint64_t ns = clock_now(CLOCK_MONOTONIC) - start;

	close(there[1]);
	if (child)
		waitpid(child, NULL, 0);
	else
		pthread_join(thread, NULL);
	TRY(error);
	if (done < count)
		return error_new("the second task ended after %lu operations; run again", done);
	return operations_print(settings, count,
				child ? "pipe operations between two processes\n" :
					"pipe operations between two threads\n",
				ns);
}

static const struct command pipe_command = {
	.syntax = { .command = "bench sched pipe",
		    .groups = BENCH_OPTIONS(
			    { 'l', "loop", "N", "The round trips (1,000,000).",
			      BENCH_NUMBER(loops, INT64_MAX) },
			    { 'T', "threaded", NULL, "Use two threads, not two processes.",
			      OPTION_FIELD(struct bench_settings, is_threaded) },
			    { 'G', "cgroups", "FIRST,SECOND",
			      "Put the two tasks in these cgroups, which must exist.",
			      BENCH_FIELD(cgroups) }) },
	.summary = "Time round trips between two tasks, through pipes.",
	.examples = "perch bench sched pipe -l 100000",
	.settings_size = sizeof(struct bench_settings),
	.run = pipe_run,
};

static const struct command syscall_command = {
	.syntax = { .command = "bench syscall basic",
		    .groups = BENCH_OPTIONS({ 'l', "loop", "N", "The calls (10,000,000).",
					      BENCH_NUMBER(loops, INT64_MAX) }) },
	.summary = "Time the system call getppid().",
	.examples = "perch bench syscall basic -l 1000000",
	.settings_size = sizeof(struct bench_settings),
	.run = syscall_run,
};

static const struct command *const benchmarks[] = { &memcpy_command,
						    &memset_command,
						    &messaging_command,
						    &pipe_command,
						    &syscall_command,
						    &futex_hash_command,
						    &futex_wake_command,
						    &futex_parallel_command,
						    &futex_requeue_command,
						    &futex_lock_command,
						    NULL };

static const char lacking_benchmarks[] =
	"all numa epoll internals breakpoint uprobe mem/find_bit mem/mmap sched/seccomp-notify "
	"syscall/getpgid syscall/fork syscall/execve";

static struct error *benchmark_run(const struct bench_settings *settings,
				   const struct command *benchmark, char **words,
				   bool is_one_of_all, struct invocation *invocation)
{
	AUTO_BUFFER struct buffer out = { 0 };
	AUTO_FREE char *path = string_copy(benchmark->syntax.command + strlen("bench "));
	struct command chosen = *benchmark;

	*strchr(path, ' ') = '/';
	if (is_one_of_all)
		buffer_format(&out, "# Running %s benchmark...\n", path);
	else if (!settings->is_simple && !text_has_word("-h --help", text_of(*words ?: "")))
		buffer_format(&out, "# Running '%s' benchmark:\n", path);
	TRY(command_print(&out));
	chosen.defaults = settings;
	TRY(command_run(&chosen, words, invocation));
	buffer_fill(&out, '\n', is_one_of_all);
	return command_print(&out);
}

static struct error *bench_run(void *opaque, struct invocation *invocation)
{
	const struct bench_settings *settings = opaque;
	char **words = invocation->operands;
	AUTO_BUFFER struct buffer out = { 0 };

	commands_list(benchmarks, text_of("bench"), &out);
	/* As in perf, without the name of a benchmark it lists them. */
	if (!words[0] || (text_has_word(buffer_string(&out), text_of(words[0])) &&
			  (!words[1] || !strcmp(words[1], "--help"))))
		return command_run(&bench_command, (char *[]){ "--help", NULL }, invocation);
	AUTO_FREE char *name =
		string_format("bench %s%s%s", words[0], words[1] ? " " : "", words[1] ?: "");
	AUTO_FREE char *path = string_format("%s/%s", words[0], words[1] ?: "");
	AUTO_FREE char *collection = string_format("bench %s ", words[0]);
	bool wants_all = !string_compare(words[1], "all") && !words[2], has_run = false;

	for (const struct command *const *each = benchmarks; *each; each++) {
		if (wants_all ? !text_starts(text_of((*each)->syntax.command), collection) :
				strcmp(name, (*each)->syntax.command) != 0)
			continue;
		TRY(benchmark_run(settings, *each, words + 2, wants_all, invocation));
		has_run = true;
	}
	if (has_run)
		return NULL;
	if (text_has_word(lacking_benchmarks, text_of(words[0])) ||
	    text_has_word(lacking_benchmarks, text_of(path)))
		return error_new("%s is a benchmark of perf that perch does not have; see 'perch "
				 "bench --help' for those that it has",
				 name);
	return error_new("there is no command '%s'; see 'perch bench --help'", name);
}

static struct error *format_parse(void *opaque, const char *value)
{
	struct bench_settings *settings = opaque;

	settings->is_simple = !strcmp(value, "simple");
	if (!settings->is_simple && strcmp(value, "default"))
		return error_new("there is no format '%s'; use default or simple", value);
	return NULL;
}

const struct command bench_command = {
	.syntax = { .command = "bench",
		    .groups = BENCH_OPTIONS(
			    { 'f', "format", "STYLE", "default, or simple for scripts.",
			      OPTION_PARSER(format_parse) },
			    { 'r', "repeat", "N",
			      "The runs of futex wake, wake-parallel and requeue (10).",
			      BENCH_NUMBER(repeats, UINT32_MAX) }),
		    .runs_command = true },
	.summary = "Measure memory, switches, system calls and futexes.",
	.operands = "COLLECTION BENCHMARK [OPTIONS]",
	.examples = "perch bench mem memcpy\n"
		    "perch bench --format=simple sched pipe -l 100000",
	.settings_size = sizeof(struct bench_settings),
	.run = bench_run,
	.subcommands = benchmarks,
};
