/* Groups of tasks in which each sender writes small messages to every receiver. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "cmd/system/bench.h"

#define GROUP_SIZE 20 /* senders, and as many receivers */
#define GROUP_LIMIT 1000
#define MESSAGE_SIZE 100
#define STACK_SIZE (256 * KIB)

/* It is in shared memory. */
struct race {
	pthread_barrier_t line; /* passed twice: when all are ready, and to start */
	uint64_t loops;
};

struct runner {
	struct race *race;
	int (*channels)[2]; /* of its group: one for each receiver */
	int number; /* of a receiver, or -1 */
	pthread_t thread;
};

/* Each message is written whole, but a socket may hand over less than one. */
static bool messages_move(const struct runner *runner)
{
	char message[MESSAGE_SIZE] = { 0 };
	uint64_t count = runner->race->loops * GROUP_SIZE;

	for (uint64_t i = 0; i < count; i++) {
		for (ssize_t done = 0, size; done < MESSAGE_SIZE; done += size) {
			size_t left = (size_t)(MESSAGE_SIZE - done);

			size = runner->number < 0 ?
				       write(runner->channels[i % GROUP_SIZE][1], message, left) :
				       read(runner->channels[runner->number][0], message, left);
			if (size <= 0)
				return false;
		}
	}
	return true;
}

/* Returns NULL if all went well. */
static void *runner_run(void *opaque)
{
	struct runner *runner = opaque;

	pthread_barrier_wait(&runner->race->line);
	pthread_barrier_wait(&runner->race->line);
	return messages_move(runner) ? NULL : runner;
}

/* Returns 0, or an errno. */
static int runner_start(struct runner *runner, bool is_threaded)
{
	pid_t parent = getpid();
	pthread_attr_t small;

	if (is_threaded) {
		pthread_attr_init(&small);
		pthread_attr_setstacksize(&small, STACK_SIZE);
		int code = pthread_create(&runner->thread, &small, runner_run, runner);

		pthread_attr_destroy(&small);
		return code;
	}
	pid_t child = fork();

	if (child)
		return child < 0 ? errno : 0;
	/* After a failure, they would wait for each other for ever. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	_exit(getppid() != parent || runner_run(runner));
}

static void channels_close(int (*channels)[2])
{
	for (size_t i = 0; i < GROUP_SIZE; i++) {
		close(channels[i][0]);
		close(channels[i][1]);
	}
}

static struct error *group_start(const struct bench_settings *settings, struct race *race,
				 int (*channels)[2], struct runner *runners)
{
	int code = 0;

	for (size_t i = 0; i < GROUP_SIZE && !code; i++)
		if (settings->uses_pipes ? pipe(channels[i]) :
					   socketpair(AF_UNIX, SOCK_STREAM, 0, channels[i]))
			code = errno;
	for (int i = 0; i < 2 * GROUP_SIZE && !code; i++) {
		runners[i] = (struct runner){ race, channels, i < GROUP_SIZE ? i : -1 };
		code = runner_start(&runners[i], settings->is_threaded);
	}
	if (code)
		return error_advise(error_system(code, "cannot start a group"),
				    "ask for fewer with -g");
	if (!settings->is_threaded)
		channels_close(channels);
	return NULL;
}

static bool runner_wait(struct runner *runner, bool is_threaded)
{
	void *failure = NULL;
	int status = 0;

	/* Any child will do, and so the first to fail is seen. */
	if (is_threaded)
		return !pthread_join(runner->thread, &failure) && !failure;
	return wait(&status) > 0 && !status;
}

static struct error *messaging_run(void *opaque, struct invocation *invocation)
{
	const struct bench_settings *settings = opaque;
	uint64_t groups = settings->groups ?: 10, count = 2 * groups * GROUP_SIZE;
	const char *kind = settings->is_threaded ? "threads" : "processes";
	/* After a failure the tasks still use this, until they end with perch. */
	size_t size = sizeof(struct race) + count * (sizeof(struct runner) + sizeof(int));
	struct race *race =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t shared;

	(void)invocation;
	if (race == MAP_FAILED)
		return error_memory("%lu tasks", count);
	struct runner *runners = (struct runner *)(race + 1);
	int(*channels)[2] = (int(*)[2])(runners + count);

	race->loops = settings->loops ?: 100;
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&race->line, &shared, (unsigned)count + 1);
	signal(SIGCHLD, SIG_DFL);
	for (size_t i = 0; i < groups; i++)
		TRY(group_start(settings, race, channels + i * GROUP_SIZE,
				runners + 2 * i * GROUP_SIZE));
	pthread_barrier_wait(&race->line);
	uint64_t start = clock_now(CLOCK_MONOTONIC);

	pthread_barrier_wait(&race->line);
	for (size_t i = 0; i < count; i++)
		if (!runner_wait(&runners[i], settings->is_threaded))
			return error_new("one of the %s ended early; run again", kind);
	uint64_t ns = clock_now(CLOCK_MONOTONIC) - start;
	AUTO_FREE char *heading =
		string_format("# %d sender and receiver %s per group\n# %lu groups == %lu %s run\n",
			      GROUP_SIZE, kind, groups, count, kind);

	for (size_t i = 0; settings->is_threaded && i < groups; i++)
		channels_close(channels + i * GROUP_SIZE);
	munmap(race, size);
	return bench_time_print(settings, heading, ns, 0);
}

const struct command messaging_command = {
	.syntax = { .command = "bench sched messaging",
		    .groups =
			    BENCH_OPTIONS({ 'g', "group", "N",
					    "The groups, each of 20 senders and 20 receivers (10).",
					    BENCH_NUMBER(groups, GROUP_LIMIT) },
					  { 'l', "nr_loops", "N",
					    "The messages from each sender to each receiver (100).",
					    BENCH_NUMBER(loops, UINT32_MAX) },
					  { 'p', "pipe", NULL, "Use pipes, not sockets.",
					    BENCH_FIELD(uses_pipes) },
					  { 't', "thread", NULL, "Use threads, not processes.",
					    BENCH_FIELD(is_threaded) }) },
	.summary = "Time many tasks that send each other messages.",
	.examples = "perch bench sched messaging -g 4 -l 1000",
	.settings_size = sizeof(struct bench_settings),
	.run = messaging_run,
};
