/* The arguments of system calls and the fields of tracepoints, as text or as members of JSON. */
#pragma once

#include "analysis/events/syscalls.h"
#include "base/json_writer.h"
#include "capture/bpf/kernel_types.h"

/* Keep one for all lines. */
struct argument_writer {
	struct signatures *signatures;
	struct json_writer *json; /* which writes to the `out` that is passed; NULL for text */
	struct buffer scratch;
	bool hides_names; /* in text */
	bool lists_bitmasks; /* a mask of CPUs is "0,2-5" */
	bool is_as_perf; /* flags without names are decimal, and fields that are 0 are left out */
	struct kernel_types *types; /* NULL if enums stay numbers */
};

/* Adds `dfd: CWD, filename: "/a"`, or `"dfd":"CWD","filename":"/a"`. */
void syscall_arguments_add(struct argument_writer *writer, const struct syscall *call,
			   struct buffer *out);
void tracepoint_fields_add(struct argument_writer *writer, const struct tracing_layout *layout,
			   struct worker *worker, const struct sample_context *context,
			   const struct sample *sample, struct buffer *out);

/* Adds "ENOENT", or the number. */
void error_name_add(const struct signatures *signatures, int code, struct buffer *out);
