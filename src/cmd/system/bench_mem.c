#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/os/file.h"
#include "capture/dummy.h"
#include "capture/target/proc.h"
#include "cmd/system/bench.h"

/* Without -l, a measurement moves about this much. */
#define USUAL_TOTAL (256 * MIB)
/* Bytes after the destination, which must stay as they are. */
#define GUARD 256
/* No source byte has the highest bit. */
#define UNTOUCHED 0xff

enum operation {
	COPY,
	SET /* to the first byte of the source */
};

typedef void mover(uint8_t *to, const uint8_t *from, size_t size);

static void libc_copy(uint8_t *to, const uint8_t *from, size_t size)
{
	memcpy(to, from, size);
}

static void libc_set(uint8_t *to, const uint8_t *from, size_t size)
{
	memset(to, *from, size);
}

/*
 * NAME_copy() and NAME_set(), for aligned buffers. `stores` writes the vectors %2 and %3 to %0 and
 * %1, and `fence` makes them visible. The compiler can turn neither into a call of libc.
 */
#define VECTOR_MOVER(function, width, isa, stores, fence, load, byte)                              \
	TARGET(isa) static void function(uint8_t *to, const uint8_t *from, size_t size)            \
	{                                                                                          \
		typedef uint8_t vector __attribute__((vector_size(width), may_alias));             \
		const vector *in = (const vector *)from, same = (vector){ 0 } + *from;             \
		vector *out = (vector *)to;                                                        \
		size_t count = size / (2 * sizeof(vector)) * 2;                                    \
                                                                                                   \
		_Pragma("GCC unroll 2") for (size_t i = 0; i < count; i += 2) __asm__ volatile(    \
			stores : MEMORY(out[i]),                                                   \
			MEMORY(out[i + 1]) : REGISTER(load ? in[i] : same),                        \
			REGISTER(load ? in[i + 1] : same));                                        \
		for (size_t i = count * sizeof(vector); i < size; i++)                             \
			((volatile uint8_t *)to)[i] = from[byte];                                  \
		__asm__ volatile(fence ::: "memory");                                              \
	}
#define VECTOR_MOVERS(name, ...)                                                                   \
	VECTOR_MOVER(name##_copy, __VA_ARGS__, true, i)                                            \
	VECTOR_MOVER(name##_set, __VA_ARGS__, false, 0)

#if defined(__x86_64__)
#define TARGET(isa) __attribute__((target(isa)))
#define MEMORY "=m"
#define REGISTER "x"
#define TWICE(instruction) instruction " %2, %0; " instruction " %3, %1"
VECTOR_MOVERS(sse2, 16, "sse2", TWICE("movdqa"), "")
VECTOR_MOVERS(sse2_nt, 16, "sse2", TWICE("movntdq"), "sfence")
VECTOR_MOVERS(avx2, 32, "avx2", TWICE("vmovdqa"), "")
VECTOR_MOVERS(avx2_nt, 32, "avx2", TWICE("vmovntdq"), "sfence")
VECTOR_MOVERS(avx512, 64, "avx512bw", TWICE("vmovdqa64"), "")
VECTOR_MOVERS(avx512_nt, 64, "avx512bw", TWICE("vmovntdq"), "sfence")

/* With `words`, the count is of 8 bytes, and the rest is in rdx. */
#define STRING_MOVER(function, instruction, words)                                                 \
	static void function(uint8_t *to, const uint8_t *from, size_t size)                        \
	{                                                                                          \
		size_t count = words ? size / 8 : size;                                            \
                                                                                                   \
		__asm__ volatile(instruction                                                       \
				 : "+D"(to), "+S"(from), "+&c"(count)                              \
				 : "a"(*from * UINT64_C(0x0101010101010101)), "d"(size % 8)        \
				 : "memory");                                                      \
	}
STRING_MOVER(bytes_copy, "rep movsb", false)
STRING_MOVER(bytes_set, "rep stosb", false)
STRING_MOVER(words_copy, "rep movsq; mov %%edx, %%ecx; rep movsb", true)
STRING_MOVER(words_set, "rep stosq; mov %%edx, %%ecx; rep stosb", true)
#elif defined(__aarch64__)
#define TARGET(isa)
#define MEMORY "=Q"
#define REGISTER "w"
VECTOR_MOVERS(neon, 16, "neon", "stp %q2, %q3, %0", "")
VECTOR_MOVERS(neon_nt, 16, "neon", "stnp %q2, %q3, %0", "dmb ishst")
#endif

#define FORM(name, movers, ...)                                                                    \
	{                                                                                          \
		{ name, name }, { movers##_copy, movers##_set }, __VA_ARGS__                       \
	}

static const struct form {
	const char *names[2]; /* by enum operation */
	mover *movers[2];
	const char *description;
	const char *flag; /* what the CPU must have, or NULL */
} forms[] = {
	FORM("default", libc, "the C library's"),
#if defined(__x86_64__)
	{ { "x86-64-movsb", "x86-64-stosb" }, { bytes_copy, bytes_set }, "rep, by bytes" },
	{ { "x86-64-movsq", "x86-64-stosq" }, { words_copy, words_set }, "rep, by 8 bytes" },
	FORM("x86-64-sse2", sse2, "16-byte vectors"),
	FORM("x86-64-sse2-nt", sse2_nt, "16-byte vectors, non-temporal"),
	FORM("x86-64-avx2", avx2, "32-byte vectors", "avx2"),
	FORM("x86-64-avx2-nt", avx2_nt, "32-byte vectors, non-temporal", "avx2"),
	FORM("x86-64-avx512", avx512, "64-byte vectors", "avx512bw"),
	FORM("x86-64-avx512-nt", avx512_nt, "64-byte vectors, non-temporal", "avx512bw"),
#elif defined(__aarch64__)
	FORM("aarch64-neon", neon, "pairs of 16-byte vectors"),
	FORM("aarch64-neon-nt", neon_nt, "pairs of 16-byte vectors, non-temporal"),
#endif
};

static bool form_is_supported(const struct form *form)
{
#if defined(__x86_64__)
	if (form->flag)
		return strcmp(form->flag, "avx2") ? __builtin_cpu_supports("avx512bw") :
						    __builtin_cpu_supports("avx2");
#endif
	return !form->flag;
}

static void size_format(uint64_t size, struct buffer *out)
{
	const char *unit = "KMG";
	int level = 0;

	for (; level < 3 && size % KIB == 0; level++)
		size /= KIB;
	buffer_format(out, "%lu%.*sB", size, level > 0, unit + MAX_OF(level, 1) - 1);
}

struct job {
	enum operation operation;
	uint8_t *from, *to;
	uint64_t loops; /* or 0 */
	int cycles; /* a counter that takes the place of the clock, or -1 */
};

/* Cycles, or else nanoseconds. */
static uint64_t job_now(const struct job *job)
{
	uint64_t count = 0;

	if (job->cycles < 0)
		return clock_now(CLOCK_MONOTONIC);
	return read(job->cycles, &count, sizeof(count)) == sizeof(count) ? count : 0;
}

/* Gives bytes a second or cycles a byte, after one pass that is not timed. */
static struct error *form_measure(const struct form *form, const struct job *job, size_t size,
				  double *speed)
{
	mover *volatile move = form->movers[job->operation];
	uint64_t loops = job->loops ?: MAX_OF(USUAL_TOTAL / MAX_OF(size, 256), 1);

	memset(job->to, UNTOUCHED, size + GUARD);
	move(job->to, job->from, size);
	uint64_t start = job_now(job);

	for (uint64_t i = 0; i < loops; i++)
		move(job->to, job->from, size);
	uint64_t end = job_now(job);
	double bytes = (double)size * (double)loops;

	if (job->cycles >= 0 && end <= start)
		return error_new("the cycles got no counter; free one, or leave -c out");
	*speed = job->cycles < 0 ? bytes * 1e9 / (double)MAX_OF(end - start, 1) :
				   (double)(end - start) / bytes;
	/* Bytes are all alike if each is like the next. */
	bool is_right = job->operation == COPY ?
				!memcmp(job->to, job->from, size) :
				*job->to == *job->from && !memcmp(job->to, job->to + 1, size - 1);

	for (size_t i = 0; i < GUARD; i++)
		is_right &= job->to[size + i] == UNTOUCHED;
	return is_right ? NULL :
			  error_new("the function %s left wrong bytes in a buffer of %zu; suspect "
				    "that function, or the machine's memory",
				    form->names[job->operation], size);
}

/* With one size the layout is perf's, and with several it is a table's row. */
static struct error *form_run(const struct form *form, const struct job *job, const uint64_t *sizes,
			      bool is_simple)
{
	AUTO_BUFFER struct buffer out = { 0 };
	const char *name = form->names[job->operation];
	double speed = 0, giga = job->cycles < 0 ? 1 << 30 : 1;

	if (sizes[1])
		buffer_format(&out, "%-18s", name);
	else
		buffer_format(&out, "# function '%s' (%s)\n", name, form->description);
	for (const uint64_t *size = sizes; *size; size++) {
		TRY(form_measure(form, job, *size, &speed));
		if (sizes[1]) {
			buffer_format(&out, "%10.2f", speed / giga);
		} else if (is_simple) {
			buffer_format(&out, "%f", speed);
		} else {
			buffer_add_string(&out, "# Copying ");
			size_format(*size, &out);
			buffer_format(&out, " bytes ...\n\n %14f %s", speed / giga,
				      job->cycles < 0 ? "GB/sec" : "cycles/byte");
		}
	}
	buffer_add_char(&out, '\n');
	return command_print(&out);
}

static struct error *forms_run(const struct bench_settings *settings, struct job *job,
			       const uint64_t *sizes, const struct form *only)
{
	AUTO_BUFFER struct buffer out = { 0 };

	for (const uint64_t *size = sizes; sizes[1] && *size; size++) {
		buffer_format(&out, "%-*s", size == sizes ? 18 : 0,
			      size != sizes   ? "" :
			      job->cycles < 0 ? "# GB/sec" :
						"# cycles/byte");
		size_t start = out.length;

		size_format(*size, &out);
		buffer_pad(&out, start, 10);
		buffer_add_string(&out, size[1] ? "" : "\n");
	}
	TRY(command_print(&out));
	for (const struct form *form = forms; form < forms + COUNT_OF(forms); form++)
		if (only ? form == only : form_is_supported(form))
			TRY(form_run(form, job, sizes, settings->is_simple));
	return NULL;
}

static struct error *mem_run(const struct bench_settings *settings, enum operation operation,
			     const struct invocation *invocation)
{
	AUTO_BUFFER struct buffer list = { 0 };
	const char *wanted = settings->function ?: "all";
	const struct form *only = NULL;

	buffer_add_string(&list, "Available functions:\n");
	for (const struct form *form = forms; form < forms + COUNT_OF(forms); form++) {
		if (!form_is_supported(form))
			continue;
		buffer_format(&list, "\t%s ... %s\n", form->names[operation], form->description);
		only = strcmp(wanted, form->names[operation]) ? only : form;
	}
	if (!strcmp(wanted, "help"))
		return command_print(&list);
	if (!only && strcmp(wanted, "all"))
		return error_new("perch has no function '%s' for this CPU; '-f help' lists them",
				 wanted);
	/* A script expects perf's one size. */
	bool is_single = settings->size || settings->is_simple || invocation_is_as_perf(invocation);
	const uint64_t single[] = { settings->size ?: MIB, 0 };
	const uint64_t several[] = { 256, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB, 0 };
	uint64_t most = is_single ? *single : several[COUNT_OF(several) - 2];
	AUTO_FREE char *facts = file_read_value("/proc/meminfo");
	uint64_t room = proc_number(facts, "MemAvailable") * KIB;

	if (most > (room ?: SIZE_MAX / 2) / 2)
		return error_new(
			"two buffers of %lu bytes do not fit in the %lu MiB that are free; "
			"ask for less with -s",
			most, room / MIB);
	struct event_attr attr = dummy_attr;

	attr.type = PERF_TYPE_HARDWARE;
	attr.config = PERF_COUNT_HW_CPU_CYCLES;
	attr.pinned = true; /* so it counts all the time, or else not at all */
	AUTO_CLOSE int cycles = settings->counts_cycles ? dummy_open(attr, 0, -1) : -1;

	if (settings->counts_cycles && cycles < 0)
		return error_advise(error_system(errno, "cannot count cycles"),
				    "virtual machines often hide the counters, so leave -c out");
	size_t each = align_up(most + GUARD, (size_t)getpagesize());
	uint8_t *memory =
		mmap(NULL, 2 * each, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return error_advise(
			error_system(errno, "cannot map two buffers of %lu bytes", most),
			"ask for less with -s");
	struct job job = { operation, memory, memory + each, settings->loops, cycles };

	/* Its period is a prime, so that a byte from the wrong place shows. */
	for (size_t i = 0; i < (operation == COPY ? most : 1); i++)
		memory[i] = (uint8_t)(i % 127 + 1);
	struct error *error = forms_run(settings, &job, is_single ? single : several, only);

	munmap(memory, 2 * each);
	return error;
}

static struct error *memcpy_run(void *settings, struct invocation *invocation)
{
	return mem_run(settings, COPY, invocation);
}

static struct error *memset_run(void *settings, struct invocation *invocation)
{
	return mem_run(settings, SET, invocation);
}

/* perf writes "1MB" here. */
static struct error *size_parse(void *opaque, const char *value)
{
	struct bench_settings *settings = opaque;
	AUTO_FREE char *size = string_copy(value);
	struct text lower = text_lower(size);

	if (text_ends(lower, "kb") || text_ends(lower, "mb") || text_ends(lower, "gb"))
		size[lower.length - 1] = '\0';
	if (warnings_absorb(NULL, option_size(size, &settings->size)) || !settings->size)
		return error_new("'%s' is not a size, such as 100B, 4KB, 1MB or 2GB", value);
	return NULL;
}

static const struct option options[] = {
	{ 's', "size", "SIZE", "One size, such as 1MB. The default is a table from 256B to 128MB.",
	  OPTION_PARSER(size_parse) },
	{ 'f', "function", "NAME", "One function, or all (the default). help lists them.",
	  OPTION_FIELD(struct bench_settings, function) },
	{ 'l', "nr_loops", "N", "The calls to time. The default is as many as move 256MB.",
	  BENCH_NUMBER(loops, INT64_MAX) },
	{ 'c', "cycles", NULL, "Give cycles a byte, from the CPU's counter.",
	  BENCH_FIELD(counts_cycles) },
	{ 0 },
};
static const struct option_group groups[] = { { "Options", options }, { 0 } };

const struct command memcpy_command = {
	.syntax = { .command = "bench mem memcpy", .groups = groups },
	.summary = "Compare ways to copy memory, and check the bytes.",
	.examples = "perch bench mem memcpy\n"
		    "perch bench mem memcpy -s 4KB -l 100000 -f default",
	.settings_size = sizeof(struct bench_settings),
	.run = memcpy_run,
};

const struct command memset_command = {
	.syntax = { .command = "bench mem memset", .groups = groups },
	.summary = "Compare ways to fill memory, and check the bytes.",
	.examples = "perch bench mem memset -s 64MB",
	.settings_size = sizeof(struct bench_settings),
	.run = memset_run,
};
