#include "cmd/system/bench.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <math.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/os/file.h"
#include "cli/usage.h"
#include "cmd/commands.h"

#define THREAD_LIMIT 32768

static struct error *operations_print(const struct bench_settings *settings, uint64_t count,
				      const char *what, uint64_t ns)
{
	AUTO_BUFFER struct buffer out = { 0 };
	uint64_t seconds = ns / NS_PER_SECOND, ms = ns % NS_PER_SECOND / NS_PER_MS;

	if (settings->is_simple)
		buffer_format(&out, "%lu.%03lu\n", seconds, ms);
	else
		buffer_format(&out,
			      "# Executed %lu %s\n     Total time: %lu.%03lu [sec]\n\n"
			      " %14f usecs/op\n %14.0f ops/sec\n",
			      count, what, seconds, ms, (double)ns / 1e3 / (double)count,
			      (double)count * 1e9 / (double)MAX_OF(ns, 1));
	return command_print(&out);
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

static struct error *pipe_run(void *opaque, struct invocation *invocation)
{
	const struct bench_settings *settings = opaque;
	uint64_t count = settings->loops ?: 1000000, done = 0;
	int there[2], back[2], code = 0, ball = 0;
	pthread_t thread = 0;
	pid_t child = 0;

	(void)invocation;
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
	uint64_t start = clock_now(CLOCK_MONOTONIC);

	while (done < count && write(there[1], &ball, sizeof(ball)) > 0 &&
	       read(back[0], &ball, sizeof(ball)) > 0)
		done++;
	uint64_t ns = clock_now(CLOCK_MONOTONIC) - start;

	close(there[1]);
	if (child)
		waitpid(child, NULL, 0);
	else
		pthread_join(thread, NULL);
	if (done < count)
		return error_new("the second task ended after %lu operations; run again", done);
	return operations_print(settings, count,
				child ? "pipe operations between two processes\n" :
					"pipe operations between two threads\n",
				ns);
}

struct sleepers {
	uint32_t word; /* they sleep only while it is 0 */
	int flags;
};

static long futex_call(struct sleepers *sleepers, int operation, uint64_t value, long other)
{
	return syscall(SYS_futex, &sleepers->word, operation | sleepers->flags, value, other,
		       &sleepers->word, 0);
}

static void *sleeper_run(void *sleepers)
{
	TEMP_FAILURE_RETRY(futex_call(sleepers, FUTEX_WAIT, 0, 0));
	return NULL;
}

static struct error *wake_time(struct sleepers *sleepers, uint64_t count, uint64_t each, double *ms)
{
	AUTO_FREE pthread_t *threads = memory_new(count, sizeof(*threads));
	uint64_t started = 0, woken = 0;
	long found = 0;
	int code = 0;

	sleepers->word = 0;
	while (started < count &&
	       !(code = pthread_create(&threads[started], NULL, sleeper_run, sleepers)))
		started++;
	/* Moving the sleepers to where they are tells how many there are. */
	while (!code && (found = futex_call(sleepers, FUTEX_CMP_REQUEUE, 0, INT_MAX)) >= 0 &&
	       (uint64_t)found < count)
		usleep(1000);
	uint64_t start = clock_now(CLOCK_MONOTONIC);

	while (!code && found >= 0 && woken < count)
		woken += (uint64_t)(found = futex_call(sleepers, FUTEX_WAKE, each, 0));
	code = found < 0 ? errno : code;
	*ms = (double)(clock_now(CLOCK_MONOTONIC) - start) / NS_PER_MS;
	__atomic_store_n(&sleepers->word, 1, __ATOMIC_SEQ_CST);
	futex_call(sleepers, FUTEX_WAKE, INT_MAX, 0);
	while (started)
		pthread_join(threads[--started], NULL);
	return code ? error_advise(error_system(code, "cannot put %lu threads to sleep", count),
				   "ask for fewer with -t") :
		      NULL;
}

static struct error *wake_run(void *opaque, struct invocation *invocation)
{
	const struct bench_settings *settings = opaque;
	AUTO_BUFFER struct buffer out = { 0 };
	struct sleepers sleepers = { .flags = settings->is_shared ? 0 : FUTEX_PRIVATE_FLAG };
	uint64_t count = settings->threads ?: (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
	uint64_t runs = settings->repeats ?: 10, each = settings->wakes ?: 1;
	double mean = 0, squares = 0, ms;

	(void)invocation;
	buffer_format(&out,
		      "Run summary [PID %d]: blocking on %lu threads (at [%s] futex %p), waking up "
		      "%lu at a time.\n\n",
		      getpid(), count, settings->is_shared ? "shared" : "private",
		      (void *)&sleepers.word, each);
	for (uint64_t run = 1; run <= runs; run++) {
		TRY(command_print(&out));
		TRY(wake_time(&sleepers, count, each, &ms));
		squares += (ms - mean) * (ms - mean) * (double)(run - 1) / (double)run;
		mean += (ms - mean) / (double)run;
		if (!settings->is_silent)
			buffer_format(&out, "[Run %lu]: Wokeup %lu of %lu threads in %.4f ms\n",
				      run, count, count, ms);
	}
	double error = runs > 1 ? sqrt(squares / (double)(runs - 1) / (double)runs) : 0;

	buffer_format(&out, "Wokeup %lu of %lu threads in %.4f ms (+-%.2f%%)\n", count, count, mean,
		      mean ? 100 * error / mean : 0);
	return command_print(&out);
}

#define OPTIONS(...)                                                                               \
	(const struct option_group[])                                                              \
	{                                                                                          \
		{ "Options", (const struct option[]){ __VA_ARGS__, { 0 } } },                      \
		{                                                                                  \
			0                                                                          \
		}                                                                                  \
	}

static const struct command pipe_command = {
	.syntax = { .command = "bench sched pipe",
		    .groups =
			    OPTIONS({ 'l', "loop", "N", "The round trips (1,000,000).",
				      BENCH_NUMBER(loops, INT64_MAX) },
				    { 'T', "threaded", NULL, "Use two threads, not two processes.",
				      OPTION_FIELD(struct bench_settings, is_threaded) }),
		    .lacking = "-G --cgroups" },
	.summary = "Time round trips between two tasks, through pipes.",
	.examples = "perch bench sched pipe -l 100000",
	.settings_size = sizeof(struct bench_settings),
	.run = pipe_run,
};

static const struct command syscall_command = {
	.syntax = { .command = "bench syscall basic",
		    .groups = OPTIONS({ 'l', "loop", "N", "The calls (10,000,000).",
					BENCH_NUMBER(loops, INT64_MAX) }) },
	.summary = "Time the system call getppid().",
	.examples = "perch bench syscall basic -l 1000000",
	.settings_size = sizeof(struct bench_settings),
	.run = syscall_run,
};

static const struct command wake_command = {
	.syntax = { .command = "bench futex wake",
		    .groups = OPTIONS(
			    { 't', "threads", "N", "The threads. The default is one for each CPU.",
			      BENCH_NUMBER(threads, THREAD_LIMIT) },
			    { 'w', "nwakes", "N", "How many each call wakes (1).",
			      BENCH_NUMBER(wakes, THREAD_LIMIT) },
			    { 'S', "shared", NULL, "Use a shared futex, not a private one.",
			      OPTION_FIELD(struct bench_settings, is_shared) },
			    { 's', "silent", NULL, "Show only the mean of the runs.",
			      OPTION_FIELD(struct bench_settings, is_silent) }),
		    .lacking = "-m --mlockall" },
	.summary = "Time the waking of threads that sleep on a futex.",
	.examples = "perch bench -r 20 futex wake -t 64 -w 8",
	.settings_size = sizeof(struct bench_settings),
	.run = wake_run,
};

static const struct command *const benchmarks[] = { &memcpy_command, &memset_command,
						    &pipe_command,   &syscall_command,
						    &wake_command,   NULL };

static const char lacking_benchmarks[] =
	"all numa epoll internals breakpoint uprobe mem/all mem/find_bit sched/all sched/messaging "
	"sched/seccomp-notify syscall/all syscall/getpgid syscall/fork syscall/execve futex/all "
	"futex/hash futex/wake-parallel futex/requeue futex/lock-pi";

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
	out.length = 0;
	AUTO_FREE char *name =
		string_format("bench %s%s%s", words[0], words[1] ? " " : "", words[1] ?: "");
	AUTO_FREE char *path = string_format("%s/%s", words[0], words[1] ?: "");

	for (const struct command *const *each = benchmarks; *each; each++) {
		struct command chosen = **each;

		if (strcmp(name, chosen.syntax.command))
			continue;
		if (!settings->is_simple && !text_has_word("-h --help", text_of(words[2] ?: "")))
			buffer_format(&out, "# Running '%s' benchmark:\n", path);
		TRY(command_print(&out));
		chosen.defaults = settings;
		return command_run(&chosen, words + 2, invocation);
	}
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
		    .groups = OPTIONS({ 'f', "format", "STYLE", "default, or simple for scripts.",
					OPTION_PARSER(format_parse) },
				      { 'r', "repeat", "N", "The runs of futex wake (10).",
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
