/*
 * libperch: read the samples of a recording, and count events around a region of code.
 * Build with `pkg-config --cflags --libs perch`. The header is C99, and C++.
 *
 * Errors. A function that returns `int` fails with a negative errno value, and perch_last_error()
 * then says why. The library never prints, exits, starts a thread or installs a signal handler.
 * After -ENOMEM a handle can only be closed, and what it holds is not given back.
 * docs/library.md lists the few cases in which libelf or libdw can still end the process.
 *
 * Ownership. The caller owns a handle until it closes it. All else that the library returns belongs
 * to the handle. Strings that the caller passes in are copied.
 *
 * Threads. A handle is for one thread at a time, which need not always be the same. Different
 * handles are independent. No function is safe in a signal handler, or against cancellation.
 *
 * Later releases. A program that is built with this header works with every later libperch.so.0.
 * Structures only gain fields at their end, and each starts with its `size`.
 *  - Options are the caller's. Zero all of the structure, and set `size` to its sizeof. A zero
 *    field means the default, and NULL means all defaults. An option that the running library does
 *    not know is refused, with -EOPNOTSUPP.
 *  - Results are the library's, and come one pointer at a time. Ignore flags that you do not know.
 */
#ifndef PERCH_H
#define PERCH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The release of the running library, such as "0.1.0". */
const char *perch_version(void);

/* The message of this thread's latest failure, until its next one. Never NULL. */
const char *perch_last_error(void);

/* Recordings */

struct perch_recording;

enum {
	PERCH_READ_LINES = 1 << 0, /* find files and lines, which takes more time and memory */
	PERCH_READ_NO_INLINES = 1 << 1, /* leave inlined functions out of stacks */
	PERCH_READ_MANGLED = 1 << 2, /* give C++ and Rust names as they are stored */
	PERCH_READ_FIELDS = 1 << 3, /* give the fields of tracepoints */
	PERCH_READ_NATIVE = 1 << 4 /* keep a language runtime's own native frames in stacks */
};

struct perch_recording_options {
	size_t size;
	uint64_t flags; /* PERCH_READ_* */
	const char *symfs; /* look for binaries under this folder, as if it were the root */
	const char *kallsyms; /* a copy of the recorded machine's /proc/kallsyms */
	const char *vmlinux; /* the recorded kernel's image */
};

enum {
	PERCH_FRAME_INLINED = 1 << 0, /* into the next frame, whose address and module it shares */
	PERCH_FRAME_KERNEL = 1 << 1,
	PERCH_FRAME_MARKER = 1 << 2, /* no code: "[truncated]", or a state such as "[wait:sleep]" */
	PERCH_FRAME_LANGUAGE = 1 << 3 /* of Python or the like; it always has its file and line */
};

/*
 * A frame and its strings last until the recording is closed. One place in the code is always the
 * same pointer, in whichever process. Names come from files, and may hold any byte but NUL.
 */
struct perch_frame {
	size_t size;
	uint64_t flags; /* PERCH_FRAME_* */
	const char *function; /* NULL if it is not known */
	const char *module; /* the binary's path, "[kernel.kallsyms]" or the like; or NULL */
	/* As the linker gave it, or without a module as it was sampled. A caller's is in its call.
	 */
	uint64_t address;
	const char *file; /* with PERCH_READ_LINES, where it is known; or else NULL */
	uint64_t line; /* or 0 */
};

enum {
	PERCH_FIELD_SIGNED = 1 << 0, /* cast `number`, or each element, to a signed type */
	PERCH_FIELD_STRING = 1 << 1, /* it is in `bytes`, which need not end in NUL */
	PERCH_FIELD_ARRAY = 1 << 2, /* it is in `bytes` too, at any alignment */
	PERCH_FIELD_BIG_ENDIAN = 1 << 3 /* the order of the bytes in the array's elements */
};

/* A field of a tracepoint. It lasts as long as its sample; its name, as frames. */
struct perch_field {
	size_t size;
	uint64_t flags; /* PERCH_FIELD_* */
	const char *name;
	uint64_t number; /* unless it is a string or an array */
	const void *bytes; /* or NULL */
	size_t length; /* of those bytes */
	size_t element_size; /* 1 where the format does not tell */
};

enum {
	PERCH_SAMPLE_TRUNCATED = 1 << 0 /* callers are missing, and the last frame says so */
};

/* A sample and its array of frames last until the next one is asked for; its strings, as frames. */
struct perch_sample {
	size_t size;
	uint64_t flags; /* PERCH_SAMPLE_* */
	const char *event; /* such as "cycles:u"; never NULL */
	const char *comm; /* the thread's name at that time; never NULL */
	uint64_t time; /* in nanoseconds, on the recording's clock; 0 if it was not recorded */
	uint64_t period; /* how many events the sample stands for; nanoseconds, for a clock */
	uint64_t ip; /* the instruction's address in its process; 0 if it was not recorded */
	uint64_t data_address; /* with `record -d`; or else 0 */
	int64_t pid, tid, cpu; /* each -1 if it was not recorded */
	size_t frame_count; /* at least 1, even without call stacks */
	const struct perch_frame *const *frames; /* the innermost first */
	size_t field_count; /* 0 without PERCH_READ_FIELDS, and for an event that is no tracepoint
			     */
	const struct perch_field *const *fields; /* in the format's order, without common_* */
};

/* Opens a file, a folder, a FIFO, or "-" for standard input. Gives 0, or sets NULL and fails. */
int perch_recording_open(const char *path, const struct perch_recording_options *options,
			 struct perch_recording **out);

/*
 * Gives 1 and the next sample in time order, or 0 at the end. A recording that is cut short or
 * damaged gives all the samples that can be read, and then -EBADMSG in place of 0. The end, or a
 * failure, is given again by every later call.
 */
int perch_recording_next(struct perch_recording *recording, const struct perch_sample **out);

/* How many samples the kernel dropped while recording. Complete once the end is reached. */
uint64_t perch_recording_lost(const struct perch_recording *recording);

/*
 * A line for each problem so far that did not stop the reading, such as a missing binary; or "".
 * It lasts until the next call on this handle.
 */
const char *perch_recording_warnings(struct perch_recording *recording);

/* At any point. NULL is ignored. */
void perch_recording_close(struct perch_recording *recording);

/* Counters */

struct perch_counters;

enum {
	/* Count all the process's threads, and the threads and processes that they go on to start.
	 */
	PERCH_COUNT_ALL_THREADS = 1 << 0,
	/* An event that this machine lacks is no error, and has the state PERCH_NOT_SUPPORTED. */
	PERCH_COUNT_OPTIONAL = 1 << 1
};

struct perch_counters_options {
	size_t size;
	uint64_t flags; /* PERCH_COUNT_* */
};

enum {
	PERCH_NOT_COUNTED = 0, /* no region has ended, it got no counter, or it needs root */
	PERCH_NOT_SUPPORTED = 1,
	PERCH_EXACT = 2, /* it was counted throughout */
	PERCH_SCALED = 3 /* it shared a counter, so `value` is an estimate for the whole region */
};

/* Of the latest region. It lasts until the counters are closed, and each stop updates it. */
struct perch_count {
	size_t size;
	uint64_t state; /* one of the four above */
	const char *event; /* as it was opened: without root, "cycles" becomes "cycles:u" */
	uint64_t value; /* 0 unless it is exact or scaled; nanoseconds, for a clock */
	uint64_t time_enabled, time_running; /* nanoseconds; their ratio has scaled `value` */
	double scale; /* `value` times this is in `unit` */
	const char *unit; /* such as "msec" or "Joules"; or "" */
};

/*
 * Opens `events`, as `perch stat -e` takes them, on the calling thread. They count nothing until
 * they are started. Gives 0, or sets NULL and fails.
 */
int perch_counters_open(const char *events, const struct perch_counters_options *options,
			struct perch_counters **out);

/* Around a region. Each region counts from zero. They must alternate, or fail with -EINVAL. */
int perch_counters_start(struct perch_counters *set);
int perch_counters_stop(struct perch_counters *set);

/*
 * The counts in the order of `events`, from 0; past the last is NULL. A wildcard, or a CPU with
 * several kinds of core, gives several counts for one name.
 */
const struct perch_count *perch_counters_get(const struct perch_counters *set, size_t index);

/* A line for each problem that did not stop the opening; or "". It lasts as long as the handle. */
const char *perch_counters_warnings(const struct perch_counters *set);

/* NULL is ignored. */
void perch_counters_close(struct perch_counters *set);

#ifdef __cplusplus
}
#endif

#endif
