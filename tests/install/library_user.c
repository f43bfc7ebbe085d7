/*
 * Uses libperch as tests/install/test_library.py asks. It prints nothing unless a check fails, so
 * any other output is the library's. Results go to the file "result".
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <inttypes.h>
#include <perch.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition)

static FILE *result;

static void check(int holds, const char *text)
{
	if (holds)
		return;
	fprintf(stderr, "not so: %s (%s)\n", text, perch_last_error());
	_exit(1);
}

struct reading {
	const char *path;
	const char *shrinks; /* a file to cut after the first sample, or NULL */
	uint64_t flags, samples, named, inlined, lines;
	int code;
};

static void *recording_read(void *argument)
{
	struct reading *reading = argument;
	struct perch_recording_options options = { sizeof(options), reading->flags };
	struct perch_recording *recording;
	const struct perch_sample *sample;

	if ((reading->code = perch_recording_open(reading->path, &options, &recording))) {
		CHECK(!recording);
		return NULL;
	}
	while ((reading->code = perch_recording_next(recording, &sample)) > 0) {
		if (!reading->samples++ && reading->shrinks)
			CHECK(!truncate(reading->shrinks, 0));
		for (size_t i = 0; i < sample->frame_count; i++) {
			reading->named += sample->frames[i]->function != NULL;
			reading->inlined += !!(sample->frames[i]->flags & PERCH_FRAME_INLINED);
			reading->lines += sample->frames[i]->line != 0;
		}
	}
	CHECK(perch_recording_next(recording, &sample) == reading->code && !sample);
	perch_recording_close(recording);
	return NULL;
}

/* getrusage() would count the parent's too. */
static long peak_kilobytes(void)
{
	char status[4096] = { 0 };
	FILE *file = fopen("/proc/self/status", "r");

	CHECK(file && fread(status, 1, sizeof(status) - 1, file) && !fclose(file));
	return strtol(strstr(status, "VmHWM:") + strlen("VmHWM:"), NULL, 10);
}

/* FLAGS PATH [SHRINKS] */
static void read_run(char **words)
{
	struct reading reading = { words[1], words[2], strtoull(words[0], NULL, 0) };

	recording_read(&reading);
	fprintf(result, "%d %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %ld %s", -reading.code,
		reading.samples, reading.named, reading.inlined, reading.lines, peak_kilobytes(),
		perch_last_error());
}

/* EVENTS */
static void open_run(char **words)
{
	struct perch_counters *set;
	int code = perch_counters_open(words[0], NULL, &set);

	CHECK(!code == !!set);
	fprintf(result, "%d %s", -code, perch_last_error());
	perch_counters_close(set);
}

static volatile long watched;

static void *watched_write(void *times)
{
	for (uintptr_t i = 0; i < (uintptr_t)times; i++)
		watched = 1;
	return NULL;
}

/* A breakpoint counts exactly, whatever else the threads do. */
static void regions_run(uint64_t flags, uint64_t of_thread)
{
	struct perch_counters_options options = { sizeof(options), flags };
	struct perch_counters *set;
	pthread_t thread;
	char events[64];

	snprintf(events, sizeof(events), "mem:%p:w:u,duration_time", (void *)&watched);
	CHECK(!perch_counters_open(events, &options, &set));
	const struct perch_count *count = perch_counters_get(set, 0);

	CHECK(count->state == PERCH_NOT_COUNTED && !perch_counters_get(set, 2));
	CHECK(perch_counters_stop(set) == -EINVAL);
	for (uintptr_t times = 0; times < 300; times += 100) {
		watched_write((void *)5);
		CHECK(!perch_counters_start(set) && perch_counters_start(set) == -EINVAL);
		watched_write((void *)times);
		CHECK(!pthread_create(&thread, NULL, watched_write, (void *)7));
		pthread_join(thread, NULL);
		CHECK(!perch_counters_stop(set));
		CHECK(count->state == PERCH_EXACT && count->value == times + of_thread);
		CHECK(perch_counters_get(set, 1)->value > 0);
	}
	perch_counters_close(set);
}

/* PATH */
static void options_run(char **words)
{
	struct {
		struct perch_recording_options known;
		uint64_t later;
	} options = { { sizeof(options) } };
	struct perch_recording *recording;

	CHECK(!perch_recording_open(words[0], &options.known, &recording));
	perch_recording_close(recording);
	options.later = 1;
	CHECK(perch_recording_open(words[0], &options.known, &recording) == -EOPNOTSUPP);
	/* An earlier release's ends before this field. */
	options.known.symfs = "/nowhere";
	options.known.size = offsetof(struct perch_recording_options, symfs);
	CHECK(!perch_recording_open(words[0], &options.known, &recording));
	perch_recording_close(recording);
	options.known.flags = UINT64_C(1) << 63;
	CHECK(perch_recording_open(words[0], &options.known, &recording) == -EOPNOTSUPP);
	options.known.size = 0;
	CHECK(perch_recording_open(words[0], &options.known, &recording) == -EINVAL);
}

static void *both_use(void *reading)
{
	struct perch_counters *set;

	CHECK(perch_counters_open("no-such-event", NULL, &set) == -EINVAL);
	CHECK(!perch_counters_open("page-faults:u", NULL, &set) && !perch_counters_start(set));
	recording_read(reading);
	CHECK(!perch_counters_stop(set));
	perch_counters_close(set);
	return NULL;
}

/* PATH */
static void threads_run(char **words)
{
	struct reading readings[4];
	pthread_t threads[4];

	for (int i = 0; i < 4; i++) {
		readings[i] = (struct reading){ words[0], NULL, PERCH_READ_LINES };
		CHECK(!pthread_create(&threads[i], NULL, both_use, &readings[i]));
	}
	for (int i = 0; i < 4; i++) {
		pthread_join(threads[i], NULL);
		CHECK(!readings[i].code && readings[i].lines == readings[0].lines);
	}
	CHECK(readings[0].lines && !*perch_last_error());
}

static int lowest_free_descriptor(void)
{
	int fd = dup(0);

	close(fd);
	return fd;
}

/* PATH. A handle that is closed early gives back its files, and the process is as it was. */
static void process_run(char **words)
{
	struct rlimit limit;
	struct sigaction action;
	struct perch_recording *recording;
	const struct perch_sample *sample;
	int fd = lowest_free_descriptor();

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = 100;
	CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
	signal(SIGBUS, SIG_DFL);
	CHECK(!perch_recording_open(words[0], NULL, &recording));
	CHECK(perch_recording_next(recording, &sample) == 1);
	CHECK(!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur == 100);
	CHECK(!sigaction(SIGBUS, NULL, &action) && action.sa_handler == SIG_DFL);
	perch_recording_close(recording);
	CHECK(fd == lowest_free_descriptor());
}

/* PATH. With ever more address space, until it is enough. */
static void memory_run(char **words)
{
	struct rlimit limit = { 0, RLIM_INFINITY };
	unsigned refusals = 0;

	for (int status = ENOMEM << 8; status; refusals++) {
		limit.rlim_cur += 256 << 10;
		if (!fork()) {
			struct reading reading = { words[0], NULL, PERCH_READ_NO_INLINES };

			setrlimit(RLIMIT_AS, &limit);
			recording_read(&reading);
			CHECK(!reading.code || strstr(perch_last_error(), "memory"));
			_exit(-reading.code);
		}
		wait(&status);
		CHECK(!status || (WIFEXITED(status) && WEXITSTATUS(status) == ENOMEM));
	}
	fprintf(result, "%u", refusals - 1);
}

/* FLAGS PATH: the function, file and line of each sample's first frame. */
static void leaves_run(char **words)
{
	struct perch_recording_options options = { .size = sizeof(options),
						   .flags = strtoull(words[0], NULL, 0) };
	struct perch_recording *recording;
	const struct perch_sample *sample;

	CHECK(!perch_recording_open(words[1], &options, &recording));
	while (perch_recording_next(recording, &sample) > 0)
		if (sample->frames[0]->function && sample->frames[0]->file)
			fprintf(result, "%s %s:%u\n", sample->frames[0]->function,
				sample->frames[0]->file, (unsigned)sample->frames[0]->line);
	perch_recording_close(recording);
}

static void counting_run(char **words)
{
	(void)words;
	regions_run(0, 0);
	regions_run(PERCH_COUNT_ALL_THREADS, 7);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(char **words);
	} modes[] = { { "read", read_run },        { "open", open_run },
		      { "regions", counting_run }, { "options", options_run },
		      { "threads", threads_run },  { "process", process_run },
		      { "memory", memory_run },    { "leaves", leaves_run } };

	CHECK(argc > 1 && (result = fopen("result", "w")));
	for (size_t i = 0; i < sizeof(modes) / sizeof(*modes); i++)
		if (!strcmp(argv[1], modes[i].name))
			modes[i].run(argv + 2);
	return fclose(result);
}
