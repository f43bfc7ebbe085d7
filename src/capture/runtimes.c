#include "capture/runtimes.h"

#include <linux/capability.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/arch.h"
#include "base/clock.h"
#include "base/os/file.h"
#include "binary/elf/image.h"
#include "capture/capture.h"
#include "capture/target/launch.h"
#include "format/reading.h"

/* One interrupt takes a sample and its reading, but a hypervisor may stop the CPU in between. */
#define READING_DISTANCE_LIMIT NS_PER_MS
/* Enough to get past wrappers such as env, taskset and timeout. */
#define COMMAND_WORD_LIMIT 16

#define PPROF_CAN "; Go's own profiler, runtime/pprof, can see them"

struct pending_reading {
	uint64_t time, registers;
	struct buffer words;
	bool is_old; /* the next drain is the last that can bring its sample */
};

static const uint8_t program_image[] = {
#include "capture/runtimes.inc"
};

/* A tracepoint takes no such program, and a precise sample is older than the memory. */
static bool attr_suits(const struct event_attr *attr)
{
	return attr_is_for_unwinding(attr) && !attr->precise_ip &&
	       attr->type != PERF_TYPE_TRACEPOINT && attr->use_clockid &&
	       attr->clockid == CLOCK_MONOTONIC;
}

/* NULL if there is none. */
static const char *obstacle_find(const struct capture *capture)
{
	enum runtimes_mode mode = capture->options.runtimes;
	bool suits = false;

	vector_each(spec, &capture->list->events)
		suits |= attr_suits(&spec->attr);
	if (!arch_host() || arch_host()->elf_machine != EM_X86_64)
		return "perch can read them only on x86-64" PPROF_CAN;
	if (!HAVE_BPF)
		return "only BPF can read them; build perch with libbpf and clang";
	if (!suits)
		return "perch reads them only for -g, with no other clock than the default, and "
		       "for events that are neither tracepoints nor precise" PPROF_CAN;
	if (!proc_is_capable(CAP_SYS_ADMIN) &&
	    !(proc_is_capable(CAP_BPF) && proc_is_capable(CAP_PERFMON)))
		return "only BPF can read them; record as root, or with CAP_BPF and CAP_PERFMON";
	if (mode == RUNTIMES_NEVER)
		return "only BPF can read them; leave --no-runtimes out";
	if (mode != RUNTIMES_ALWAYS && capture->target->is_system_wide)
		return "on whole CPUs perch reads them only if asked to; add --runtimes";
	return NULL;
}

static int reading_add(void *context, void *bytes, size_t size)
{
	const struct reading *reading = bytes;
	struct pending_reading pending = { reading->time, reading->registers };

	buffer_add(&pending.words, reading->words, size - offsetof(struct reading, words));
	vector_push(&((struct runtimes *)context)->pending, pending);
	return 0;
}

static bool counters_attach(const struct counters *counters, int program)
{
	bool is_done = true;

	vector_each(event, &counters->events)
		vector_each(counter, &event->counters)
			if (attr_suits(&event->spec->attr))
				is_done &= !ioctl(counter->fd, PERF_EVENT_IOC_SET_BPF, program);
	return is_done;
}

static struct error *program_load(struct runtimes *runtimes)
{
	TRY(bpf_set_open(&runtimes->bpf, program_image, sizeof(program_image)));
	TRY(bpf_set_load(&runtimes->bpf));
	return bpf_set_listen(&runtimes->bpf, "readings", reading_add, runtimes);
}

/* `is_late` if the threads of the binary that asks for it may have started already. */
static void program_attach(struct capture *capture, bool is_late)
{
	struct runtimes *runtimes = &capture->runtimes;
	struct error *error = program_load(runtimes);

	runtimes->is_watching = false;
	if (error) {
		error_free(error);
		runtimes->advice =
			"the kernel refuses the BPF program that reads them, which needs "
			"Linux 5.17 with BTF; PERCH_BPF_LOG=1 shows the details";
		return;
	}
	int program = bpf_set_program(&runtimes->bpf, "perch_runtimes");
	bool is_done = counters_attach(&capture->counters, program);

	for (size_t i = 0; i < capture->rate.count; i++)
		is_done &= counters_attach(&capture->rate.levels[i].counters, program);
	runtimes->is_attached = true;
	if (!is_done)
		runtimes->advice =
			"the kernel lets no BPF program read them for this event" PPROF_CAN;
	else if (!is_late)
		runtimes->advice = "perch reads at most 2,047 of them, none beyond a call from C, "
				   "and none while a thread waits for a CPU";
}

/*
 * Whether it is a Go program to attach for. One that uses BPF itself would lose samples, which is
 * worse than stacks that are marked as cut, so that ends the watch.
 */
static bool file_is_go(struct runtimes *runtimes, int fd)
{
	static const char *const libraries[] = { "/ebpf.", "/libbpfgo.", "/gobpf/" };
	AUTO_IMAGE struct image *image = NULL;

	error_free(image_open(fd, "", 0, &image));
	if (!runtimes->is_watching || !image || !image->may_have_go)
		return false;
	for (size_t i = 0; i < COUNT_OF(libraries); i++)
		if (memmem(image->bytes.data, image->bytes.length, libraries[i],
			   strlen(libraries[i]))) {
			runtimes->is_watching = false;
			runtimes->advice =
				"this program uses BPF, and reading them would cost its "
				"samples in BPF maps; --runtimes reads them all the same";
			return false;
		}
	return true;
}

static bool word_names_go(struct runtimes *runtimes, struct text word)
{
	AUTO_FREE char *name = text_copy(word);
	AUTO_FREE char *path = program_find(name);
	AUTO_CLOSE int fd = -1;

	if (path)
		error_free(file_open_regular(path, &fd));
	return fd >= 0 && file_is_go(runtimes, fd);
}

/* A Go program has started its threads before the record of its mapping can be acted on. */
static bool command_names_go(struct runtimes *runtimes, char *const *command)
{
	unsigned left = COMMAND_WORD_LIMIT;

	for (; command && *command && left; command++) {
		struct text rest = text_of(*command), word;

		/* It is a path with spaces, or else perhaps a line for a shell. */
		if (strchr(*command, ' ') && word_names_go(runtimes, rest))
			return true;
		for (; left && text_word(&rest, &word); left--)
			if (word.data[0] != '-' && word_names_go(runtimes, word))
				return true;
	}
	return false;
}

void runtimes_open(struct capture *capture)
{
	struct runtimes *runtimes = &capture->runtimes;

	runtimes->advice = obstacle_find(capture);
	if (runtimes->advice)
		return;
	runtimes->advice = "their threads started before perch saw a Go program; add --runtimes";
	runtimes->is_watching = true;
	if (capture->options.runtimes == RUNTIMES_ALWAYS ||
	    (!capture->target->is_attached && command_names_go(runtimes, capture->options.command)))
		program_attach(capture, false);
}

/* The process may have ended, and others of its kind may follow. */
static bool mapping_is_go(struct runtimes *runtimes, const struct mapping_record *mapping)
{
	AUTO_FREE char *link = string_format("/proc/%u/map_files/%lx-%lx", mapping->pid,
					     mapping->start, mapping->start + mapping->length);
	AUTO_FREE char *path = text_copy(mapping->path);
	AUTO_CLOSE int fd = -1;

	error_free(file_open_regular(link, &fd));
	if (fd < 0)
		error_free(file_open_regular(path, &fd));
	return fd >= 0 && file_is_go(runtimes, fd);
}

void runtimes_take_mapping(struct capture *capture, const struct mapping_record *mapping,
			   uint64_t time)
{
	struct runtimes *runtimes = &capture->runtimes;

	if (!runtimes->is_watching || !(mapping->protection & PROT_EXEC) ||
	    !(mapping->inode || mapping->build_id.size))
		return;
	uint64_t key = hash_bytes(mapping->path.data, mapping->path.length, mapping->inode);

	if (!map_insert(&runtimes->files, key)->number++ && mapping_is_go(runtimes, mapping))
		program_attach(capture, time);
}

void runtimes_receive(struct runtimes *runtimes)
{
	bpf_set_receive(&runtimes->bpf);
}

static uint64_t sample_digest(const struct event *event, const struct sample *sample)
{
	uint64_t digest = 0;

#define MIX(name, bit) digest = reading_mix(digest, sample_user_register(event, sample, bit));
	READING_REGISTERS(MIX)
	return digest;
}

struct words runtimes_take_sample(struct runtimes *runtimes, const struct event *event,
				  const struct sample *sample)
{
	struct pending_reading *nearest = NULL;
	uint64_t least = READING_DISTANCE_LIMIT;

	if (LIKELY(!runtimes->pending.count) || !attr_suits(&event->attr) ||
	    sample->user_registers.abi != PERF_SAMPLE_REGS_ABI_64)
		return (struct words){ 0 };
	uint64_t digest = sample_digest(event, sample);

	vector_each(each, &runtimes->pending) {
		uint64_t distance = MIN_OF(each->time - sample->time, sample->time - each->time);

		if (each->registers == digest && distance < least) {
			nearest = each;
			least = distance;
		}
	}
	if (!nearest)
		return (struct words){ 0 };
	buffer_free(&runtimes->taken);
	runtimes->taken = nearest->words;
	*nearest = *vector_last(&runtimes->pending);
	runtimes->pending.count--;
	return (struct words){ (const uint8_t *)runtimes->taken.data, runtimes->taken.length / 8 };
}

void runtimes_end_drain(struct runtimes *runtimes)
{
	uint64_t now = runtimes->pending.count ? clock_now_unshifted(CLOCK_MONOTONIC) : 0;
	size_t kept = 0;

	/* A sample is in its ring soon after its reading, and the next drain finds it. */
	vector_each(each, &runtimes->pending) {
		if (each->is_old) {
			buffer_free(&each->words);
			continue;
		}
		each->is_old = now > each->time + READING_DISTANCE_LIMIT;
		runtimes->pending.items[kept++] = *each;
	}
	runtimes->pending.count = kept;
}

void runtimes_close(struct runtimes *runtimes)
{
	runtimes->is_watching = false;
	bpf_set_close(&runtimes->bpf);
	vector_each(each, &runtimes->pending)
		buffer_free(&each->words);
	vector_free(&runtimes->pending);
	buffer_free(&runtimes->taken);
	map_free(&runtimes->files);
}
