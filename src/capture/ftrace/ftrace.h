/*
 * Runs one of the kernel's function tracers, and leaves its tracing as it was.
 *
 * The tracer runs in an instance, which is a buffer with settings of its own, where the kernel has
 * it there. Some settings are shared by all instances even so. Before each change, the old value
 * goes to the keeper: a process that undoes all once perch lets go of it, or dies.
 */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "capture/target/target.h"
#include "pmu/tracefs.h"

/* A file in the instance's "options" folder. */
struct ftrace_switch {
	const char *name;
	bool is_on;
};

struct ftrace_options {
	bool is_graph; /* the tracer is function_graph, and otherwise function */
	/* Patterns of functions, between spaces. */
	struct buffer traced, untraced, graphed, ungraphed;
	uint64_t depth, threshold; /* of a graph; 0 for no limit. The latter is in microseconds. */
	uint64_t buffer_size; /* for each CPU, or 0 */
	bool inherits;
	VECTOR(struct ftrace_switch) switches; /* those that are not to be as usual */
} DESIGNATED;

void ftrace_options_free(struct ftrace_options *options);

/* Zeroed, it is closed. */
struct ftrace {
	struct tracefs tracefs;
	char *instance; /* its folder; NULL if the top level is used */
	const char *tracer;
	bool is_tracer_in_use; /* by someone else */
	pid_t keeper;
	int lifeline; /* to the keeper */
	int pipe; /* trace_pipe, which does not block; or 0 */
};

/* Sets all up, with tracing off. Call it after the last fork(). Close it even if this fails. */
MUST_USE struct error *ftrace_open(struct ftrace *ftrace, const struct ftrace_options *options,
				   const struct target *target);
/* The lines that explain the columns. */
MUST_USE struct error *ftrace_heading(const struct ftrace *ftrace, struct buffer *out);
MUST_USE struct error *ftrace_enable(struct ftrace *ftrace, bool is_on);
/* Adds some of the text that has gathered. Sets `has_more` unless that was all. */
MUST_USE struct error *ftrace_read(struct ftrace *ftrace, struct buffer *out, bool *has_more);
/* Waits until all is undone. */
MUST_USE struct error *ftrace_close(struct ftrace *ftrace);

/* Adds a line for each function that can be traced and matches the pattern. */
MUST_USE struct error *ftrace_functions(const char *pattern, struct buffer *out);
