/*
 * Writes a made-up recording of a chosen shape, for the benchmarks. It shares no code with perch.
 * Usage: generate OUTPUT BINARY [SETTING=NUMBER...]
 */
#include <err.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PERIOD 1000
#define HOST_INTERVAL 30000000 /* between a host's samples, so that 10,000 take five minutes */
#define ROUND_SAMPLES 16384
#define FIRST_PID 5000000 /* above any real one, so that no /tmp/perf-PID.map applies */
#define BINARY_START 0x400000
#define FUNCTIONS_START 0x401000
#define FUNCTION_SIZE 16
#define JIT_START UINT64_C(0x7f0000000000)
#define PAGE 4096
/* A stack is a leaf, a frame for each hexadecimal digit of its number, and frames common to all. */
#define DIGITS 6
#define COMMON_FRAMES 17
/* With branches, each function leads on to one of a few others, and takes one of a few times. */
#define BRANCH_LIMIT 32
#define SUCCESSORS 4
#define TIMINGS 8
#define RECORD_ATTR 64
#define RECORD_FINISHED_ROUND 68

#define PAIR(low, high) ((uint64_t)(low) | (uint64_t)(high) << 32)
#define HEADER(type, misc, size) PAIR(type, (uint64_t)(misc) | (uint64_t)(size) << 16)

struct generator {
	uint64_t samples, stacks, functions, processes, mappings, cpus, rounds, pipe, branches;
	uint64_t host; /* from 1: one of a fleet, which draws its stacks and periods by chance */
	const char *binary;
	FILE *out;
	struct stream {
		FILE *file;
		char *bytes;
		size_t size;
	} * streams;
	uint64_t time, cpu, pid, random, function;
};

static void put(FILE *file, const void *bytes, size_t size)
{
	if (size && fwrite(bytes, size, 1, file) != 1)
		err(1, "cannot write");
}

/* A record other than a sample: its fields, a string unless that is NULL, and the sample id. */
static void put_record(struct generator *state, uint32_t type, uint16_t misc,
		       const uint64_t *fields, size_t fields_size, const char *string)
{
	FILE *file = state->streams[state->cpu].file;
	size_t length = string ? strlen(string) : 0, padding = string ? 8 - length % 8 : 0;
	uint64_t id[] = { PAIR(state->pid, state->pid), ++state->time, state->cpu };
	uint64_t header = HEADER(type, misc, 8 + fields_size + length + padding + sizeof(id));

	put(file, &header, sizeof(header));
	put(file, fields, fields_size);
	put(file, string, length);
	put(file, (char[8]){ 0 }, padding);
	put(file, id, sizeof(id));
}

static void put_mapping(struct generator *state, uint64_t start, uint64_t size, const char *path)
{
	uint64_t fields[8] = { PAIR(state->pid, state->pid), start, size };

	fields[7] = PAIR(PROT_READ | PROT_EXEC, MAP_PRIVATE);
	put_record(state, PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER, fields, sizeof(fields), path);
}

static void put_task(struct generator *state, uint32_t type)
{
	uint64_t task = PAIR(state->pid, FIRST_PID), fields[] = { task, task, state->time + 1 };

	put_record(state, type, 0, fields, sizeof(fields), NULL);
}

static void put_exec(struct generator *state)
{
	uint64_t task = PAIR(state->pid, state->pid);

	put_record(state, PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, &task, 8, "generated");
	put_mapping(state, BINARY_START, PAGE + state->functions * FUNCTION_SIZE, state->binary);
}

/* The first process stays, and is the parent of the others, which run one after another. */
static void put_next_process(struct generator *state)
{
	if (state->pid != FIRST_PID)
		put_task(state, PERF_RECORD_EXIT);
	state->pid++;
	put_task(state, PERF_RECORD_FORK);
	put_exec(state);
}

/* Pages come in no order, and one in four is used again. */
static uint64_t put_jit_mapping(struct generator *state, uint64_t number)
{
	uint64_t page = (number % 4 == 3 ? number / 2 : number) * 2654435761U % (1U << 24);

	put_mapping(state, JIT_START + page * PAGE, PAGE, "//anon");
	return JIT_START + page * PAGE;
}

static uint64_t function_address(const struct generator *state, uint64_t number)
{
	return FUNCTIONS_START + number % state->functions * FUNCTION_SIZE + 2;
}

static uint64_t random_next(struct generator *state)
{
	return (state->random = state->random * 6364136223846793005U + 1) >> 40;
}

/* By Zipf's law: each doubling of the rank gets the same share. */
static uint64_t stack_draw(struct generator *state)
{
	uint64_t least = 1U << random_next(state) % (64 - __builtin_clzl(state->stacks));

	return (least - 1 + random_next(state) % least) % state->stacks;
}

static void put_sample(struct generator *state, uint64_t stack, uint64_t leaf)
{
	enum {
		FIXED = 9,
		CALLERS = DIGITS + COMMON_FRAMES
	};
	uint64_t words[FIXED + CALLERS] = {
		HEADER(PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, sizeof(words)),
		leaf,
		PAIR(state->pid, state->pid),
		state->time += state->host ? HOST_INTERVAL : PERIOD,
		state->cpu,
		state->host ? PERIOD + random_next(state) : PERIOD,
		2 + CALLERS,
		PERF_CONTEXT_USER,
		leaf,
	};

	for (size_t i = 0; i < CALLERS; i++, stack /= 16)
		words[FIXED + i] = function_address(state, 16 * i + stack % 16);
	put(state->streams[state->cpu].file, words, sizeof(words));
}

/* Takes a random walk from function to function. The newest branch comes first. */
static void put_branch_sample(struct generator *state)
{
	uint64_t words[7 + 3 * BRANCH_LIMIT], size = 8 * (7 + 3 * state->branches);

	for (uint64_t *branch = words + size / 8 - 3; branch > words + 6; branch -= 3) {
		uint64_t choice = random_next(state);

		branch[0] = function_address(state, state->function) + 1;
		state->function =
			(state->function * 31 + choice % SUCCESSORS * 257) % state->functions;
		branch[1] = function_address(state, state->function);
		branch[2] = (1 + choice / SUCCESSORS % TIMINGS) << 4 | (choice % 29 ? 2 : 1);
	}
	uint64_t fixed[] = { HEADER(PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, size),
			     words[8],
			     PAIR(state->pid, state->pid),
			     state->time += PERIOD,
			     state->cpu,
			     PERIOD,
			     state->branches };

	memcpy(words, fixed, sizeof(fixed));
	put(state->streams[state->cpu].file, words, size);
}

/* Empties each CPU's buffer in turn, as a recorder does. */
static void put_round(struct generator *state)
{
	for (struct stream *at = state->streams; at < state->streams + state->cpus; at++) {
		fflush(at->file);
		put(state->out, at->bytes, at->size);
		rewind(at->file);
	}
	if (state->rounds)
		put(state->out, &(uint64_t){ HEADER(RECORD_FINISHED_ROUND, 0, 8) }, 8);
}

static void put_records(struct generator *state)
{
	uint64_t mappings = 0, jit_code = 0;

	put_exec(state);
	for (uint64_t i = 0; i < state->samples; i++) {
		uint64_t stack = state->host ? stack_draw(state) : i % state->stacks;

		state->cpu = i % state->cpus;
		while ((state->pid - FIRST_PID) * state->samples < (i + 1) * state->processes)
			put_next_process(state);
		while (mappings * state->samples < (i + 1) * state->mappings)
			jit_code = put_jit_mapping(state, mappings++);
		if (state->branches)
			put_branch_sample(state);
		else
			put_sample(state, stack, jit_code ?: function_address(state, stack * 7919));
		/* Without rounds, each stream comes whole, as from perf record --threads. */
		if (state->rounds && (i + 1) % ROUND_SAMPLES == 0)
			put_round(state);
	}
	put_round(state);
}

static void put_header(const struct generator *state, uint64_t file_size)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = PERF_ATTR_SIZE_VER5,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = PERIOD,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
			       PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD |
			       (state->branches ? PERF_SAMPLE_BRANCH_STACK : PERF_SAMPLE_CALLCHAIN),
		.branch_sample_type = state->branches ? PERF_SAMPLE_BRANCH_ANY : 0,
		.exclude_kernel = 1,
		.sample_id_all = 1,
	};
	uint64_t entry = attr.size + 16, start = 104 + entry;
	uint64_t file[12] = { 104, entry, 104, entry, start, file_size - start };
	uint64_t pipe[2] = { 16, HEADER(RECORD_ATTR, 0, attr.size + 16) }, ids[2] = { 0 };

	put(state->out, "PERFILE2", 8);
	put(state->out, state->pipe ? pipe : file, state->pipe ? sizeof(pipe) : sizeof(file));
	put(state->out, &attr, attr.size);
	put(state->out, ids, state->pipe ? 8 : 16);
}

static uint64_t setting(char **words, const char *name, uint64_t usual)
{
	size_t length = strlen(name);

	for (; *words; words++)
		if (!strncmp(*words, name, length) && (*words)[length] == '=')
			return strtoull(*words + length + 1, NULL, 10);
	return usual;
}

int main(int count, char **words)
{
	if (count < 3)
		errx(2, "usage: generate OUTPUT BINARY [SETTING=NUMBER...]");
	struct generator state = {
		.samples = setting(words, "samples", 1000),
		.stacks = setting(words, "stacks", 1000),
		.functions = setting(words, "functions", 1000),
		.processes = setting(words, "processes", 0),
		.mappings = setting(words, "mappings", 0),
		.cpus = setting(words, "cpus", 2),
		.rounds = setting(words, "rounds", 1),
		.pipe = setting(words, "pipe", 0),
		.branches = setting(words, "branches", 0),
		.host = setting(words, "host", 0),
		.random = setting(words, "host", 0),
		.binary = words[2],
		.out = fopen(words[1], "w"),
		.time = 1000000000,
		.pid = FIRST_PID,
	};

	if (state.branches > BRANCH_LIMIT)
		errx(2, "at most %d branches", BRANCH_LIMIT);
	state.streams = calloc(state.cpus, sizeof(*state.streams));
	if (!state.out || !state.streams)
		err(1, "%s", words[1]);
	for (struct stream *at = state.streams; at < state.streams + state.cpus; at++)
		at->file = open_memstream(&at->bytes, &at->size);
	put_header(&state, 0);
	put_records(&state);

	uint64_t size = (uint64_t)ftell(state.out);

	rewind(state.out);
	put_header(&state, size);
	if (fclose(state.out))
		err(1, "%s", words[1]);
	return 0;
}
