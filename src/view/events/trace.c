#include "view/events/trace.h"

#include <stdio.h>

#include "analysis/profile/locations.h"
#include "replay/trace_text.h"
#include "view/events/syscall_arguments.h"
#include "view/events/trace_summary.h"
#include "view/spool.h"

#define TIME_WIDTH 6
#define DURATION_WIDTH 2
#define EVENT_WIDTH 22
#define STACK_INDENT 39
#define ALIGNMENT_LIMIT 1000
#define FIRST_RESTART_ERROR 512
#define LAST_RESTART_ERROR 516

struct trace {
	const struct trace_options *options;
	struct tracing *tracing;
	struct trace_text *trace_text;
	struct syscalls *syscalls;
	struct argument_writer writer;
	struct kernel_types types;
	struct syscall_summary summary;
	struct event_switch toggle;
	struct strings event_names;
	struct syscall event; /* the latest that is no call */
	struct buffer out, text;
	struct json_writer json; /* to `out` */
	uint64_t first_time, lines;
	bool has_begun;
};

bool trace_is_full(const struct trace *trace)
{
	return trace->options->line_limit && trace->lines >= trace->options->line_limit;
}

/* Counts a line. False if it is not to be written. */
static bool line_begin(struct trace *trace)
{
	trace->lines++;
	if (trace_is_full(trace) && trace->options->is_full)
		*trace->options->is_full = true;
	return trace->options->shows_lines;
}

static void milliseconds_add(uint64_t nanoseconds, size_t width, struct buffer *out)
{
	uint64_t microseconds = (nanoseconds + 500) / 1000;

	buffer_add_decimal(out, microseconds / 1000, width, ' ');
	buffer_add_char(out, '.');
	buffer_add_decimal(out, microseconds % 1000, 3, '0');
}

/* The time and the thread. */
static void head_add(struct trace *trace, const struct syscall *call, bool has_duration)
{
	const struct trace_options *options = trace->options;
	uint64_t time =
		call->start - (options->full_times ? 0 : MIN_OF(trace->first_time, call->start));
	bool is_timed = call->has_entry && call->has_return;
	struct buffer *out = &trace->out;

	if (options->as_json) {
		json_open(&trace->json, NULL, '{');
		json_add_signed(&trace->json, "time_ns", (int64_t)time);
		if (is_timed)
			json_add_signed(&trace->json, "duration_ns",
					(int64_t)(call->end - call->start));
		json_add_signed(&trace->json, "pid", (int32_t)call->pid);
		json_add_signed(&trace->json, "tid", (int32_t)call->tid);
		if (call->cpu != SAMPLE_UNKNOWN)
			json_add_signed(&trace->json, "cpu", call->cpu);
		json_add_string(&trace->json, "comm", call->comm ?: "");
		return;
	}
	if (!options->hides_times) {
		milliseconds_add(time, TIME_WIDTH, out);
		buffer_add_char(out, ' ');
	}
	if (options->shows_cpus && call->cpu != SAMPLE_UNKNOWN)
		buffer_format(out, "[%03u] ", call->cpu);
	if (has_duration && !options->hides_durations) {
		buffer_add_char(out, '(');
		if (is_timed)
			milliseconds_add(call->end - call->start, DURATION_WIDTH, out);
		buffer_add_string(out, is_timed ? " ms): " : "         ): ");
	}
	if (!options->hides_comms) {
		buffer_add_printable(out, text_of(call->comm ? call->comm : "?"));
		buffer_add_char(out, '/');
	}
	buffer_add_signed(out, (int32_t)call->tid);
	buffer_add_char(out, ' ');
}

static void frame_add(struct trace *trace, const char *function, const char *module, bool is_first)
{
	struct buffer *out = &trace->out;

	if (trace->options->as_json) {
		if (is_first)
			json_open(&trace->json, "stack", '[');
		json_open(&trace->json, NULL, '{');
		json_add_string(&trace->json, "function", function);
		json_add_string(&trace->json, "module", module);
		json_close(&trace->json, "}");
	} else {
		buffer_add_char(out, '\n');
		buffer_fill(out, ' ', STACK_INDENT);
		buffer_add_printable(out, text_of(function));
		buffer_add_string(out, " (");
		buffer_add_printable(out, text_of(module));
		buffer_add_char(out, ')');
	}
}

/* Under a call, the kernel's part is only the way to the tracepoint. */
static bool frame_is_shown(const struct trace_options *options, const struct syscall *call,
			   const struct frame *frame)
{
	return frame->mode != PERF_RECORD_MISC_KERNEL || !call->signature ||
	       options->shows_kernel_under_calls;
}

/* For --min-stack, which counts inlined functions too. */
static bool stack_is_deep(const struct trace_options *options, const struct syscall *call)
{
	uint64_t count = 0;

	for (size_t i = 0; i < call->stack.count && count < options->min_stack; i++) {
		struct frame *frame = call->stack.items[i].frame;
		bool in_kernel = frame->mode == PERF_RECORD_MISC_KERNEL;

		if (frame_is_shown(options, call, frame) && !frame_is_marker(frame))
			count += frame_resolve(frame, in_kernel ? 0 : RESOLVE_INLINES).count;
	}
	return count >= options->min_stack;
}

/* Adds the stack, and ends the line. */
static void tail_add(struct trace *trace, const struct syscall *call)
{
	const struct trace_options *options = trace->options;
	uint64_t count = 0, limit = options->max_stack ? options->max_stack : UINT64_MAX;

	vector_each(entry, &call->stack) {
		struct frame *frame = entry->frame;
		bool in_kernel = frame->mode == PERF_RECORD_MISC_KERNEL;

		if (count == limit || !frame_is_shown(options, call, frame))
			continue;
		struct resolved_frame resolved =
			frame_resolve(frame, in_kernel ? 0 : RESOLVE_INLINES);

		for (uint32_t i = 0; i + 1 < resolved.count && count + 1 < limit; i++)
			frame_add(trace, resolved_location(&resolved, i).inlined, "inlined",
				  !count++);
		const char *name = frame_function(frame);
		char address[32];

		if (!name)
			snprintf(address, sizeof(address), "[%#lx]", entry->address);
		frame_add(trace, name ?: address,
			  frame->module ? frame->module->path : UNKNOWN_NAME, !count++);
	}
	if (options->as_json)
		json_close(&trace->json, count ? "]}\n" : "}\n");
	else
		buffer_add_char(&trace->out, '\n');
}

static void result_add(struct trace *trace, const struct syscall *call, struct buffer *out)
{
	int code = call_error(call);
	bool restarts = code >= FIRST_RESTART_ERROR && code <= LAST_RESTART_ERROR;
	bool as_json = trace->options->as_json;
	uint64_t address =
		call->signature->is_32bit ? (uint32_t)call->result : (uint64_t)call->result;

	if (as_json)
		json_begin_value(&trace->json, "result");
	else
		buffer_add_string(out, " = ");
	if (!call->has_return || restarts)
		buffer_add_string(out, as_json ? "null" : "?");
	else if (!code && call->signature->returns_address)
		buffer_format(out, as_json ? "\"%#lx\"" : "%#lx", address);
	else
		buffer_add_signed(out, code ? -1 : call->result);
	if (!code)
		return;
	trace->text.length = 0;
	error_name_add(trace->options->signatures, code, &trace->text);
	if (as_json)
		json_add_text(&trace->json, "error", buffer_text(&trace->text));
	else
		buffer_format(out, " %s (%s)", buffer_string(&trace->text),
			      restarts ? "Interrupted, and may be restarted" : strerror(code));
}

/* Adds a member, or else `before` and the text. */
static void text_add(struct trace *trace, const char *key, const char *before, struct text text)
{
	if (trace->options->as_json) {
		json_add_text(&trace->json, key, text);
	} else {
		buffer_add_string(&trace->out, before);
		buffer_add_printable(&trace->out, text);
	}
}

static void arguments_open(struct trace *trace)
{
	if (trace->options->as_json)
		json_open(&trace->json, "args", '{');
	else
		buffer_add_char(&trace->out, '(');
}

static void arguments_close(struct trace *trace)
{
	if (trace->options->as_json)
		json_close(&trace->json, "}");
	else
		buffer_add_char(&trace->out, ')');
}

static void call_take(void *context, const struct syscall *call)
{
	struct trace *trace = context;
	const struct trace_options *options = trace->options;
	struct buffer *out = &trace->out;

	if (trace_is_full(trace) || options->hides_calls || trace->toggle.is_off)
		return;
	if (options->shows_summary && call->has_return)
		syscall_summary_add(&trace->summary, call->signature->name, call);
	if ((options->only_failures && !call_error(call)) ||
	    (double)(call->end - call->start) < options->least_duration * NS_PER_MS ||
	    !stack_is_deep(options, call) || !line_begin(trace))
		return;
	head_add(trace, call, true);
	size_t start = out->length;

	text_add(trace, "call", "", text_of(call->signature->name));
	if (call->has_entry) {
		arguments_open(trace);
		syscall_arguments_add(&trace->writer, call, out);
		arguments_close(trace);
	} else if (options->as_json) {
		json_add_raw(&trace->json, "args", "null");
	} else {
		buffer_add_string(out, "(...)");
	}
	if (!options->as_json && options->alignment)
		buffer_pad(out, start, 1 - (int)MIN_OF(options->alignment, ALIGNMENT_LIMIT));
	result_add(trace, call, out);
	tail_add(trace, call);
}

static const char *fault_name(const struct event_attr *attr)
{
	if (attr->type != PERF_TYPE_SOFTWARE || !(attr->sample_type & PERF_SAMPLE_ADDR))
		return NULL;
	return attr->config == PERF_COUNT_SW_PAGE_FAULTS_MAJ ? "majfault" :
	       attr->config == PERF_COUNT_SW_PAGE_FAULTS_MIN ? "minfault" :
	       attr->config == PERF_COUNT_SW_PAGE_FAULTS     ? "fault" :
							       NULL;
}

/* Where the sample fell, and for a fault, what it touched. Not yet escaped. */
static void location_add(struct worker *worker, const struct sample_context *context,
			 const struct sample *sample, struct buffer *out)
{
	struct frame *leaf = worker_sampled(worker, context, sample);
	const struct mapping *mapping = maps_find(context->task.maps, false, sample->address);

	buffer_add_char(out, '[');
	if (frame_symbol(leaf))
		buffer_format(out, "%s+0x%lx]", frame_function(leaf),
			      leaf->offset - leaf->symbol->start);
	else
		buffer_format(out, "%#lx]", sample->ip);
	if (!fault_name(&context->event->attr))
		return;
	if (mapping && module_is(mapping->module, TRAIT_FILE))
		buffer_format(out, " => %s@0x%lx", mapping->module->path,
			      sample->address - mapping->start + mapping->offset);
	else
		buffer_format(out, " => 0x%lx", sample->address);
	buffer_format(out, " (%c%c)",
		      !mapping         ? '?' :
		      mapping->is_code ? 'x' :
					 'd',
		      sample->address >> 63 ? 'k' : '.');
}

static void event_take(struct trace *trace, struct worker *worker,
		       const struct sample_context *context, const struct sample *sample)
{
	const struct trace_options *options = trace->options;
	const struct tracing_layout *layout = tracing_layout(trace->tracing, context->event);
	struct buffer *out = &trace->out, *text = &trace->text;

	text->length = trace->event.stack.count = 0;
	if (layout)
		buffer_format(text, "%s:%s", layout->system, layout->name);
	else
		buffer_add_string(text, fault_name(&context->event->attr) ?:
						context->event->name      ?:
									    UNKNOWN_NAME);
	syscall_place(&trace->event, worker, context, sample);
	if (options->shows_summary)
		syscall_summary_add(&trace->summary,
				    strings_intern(&trace->event_names, buffer_text(text)),
				    &trace->event);
	if (!stack_is_deep(options, &trace->event) || !line_begin(trace))
		return;
	head_add(trace, &trace->event,
		 !(layout && trace->writer.is_as_perf && options->hides_calls));
	text_add(trace, "event", "", buffer_text(text));
	text->length = 0;
	if (layout && !options->uses_print_formats) {
		arguments_open(trace);
		tracepoint_fields_add(&trace->writer, layout, worker, context, sample, out);
		arguments_close(trace);
	} else {
		if (layout)
			trace_text_add(trace->trace_text, worker, context, sample, text);
		else
			location_add(worker, context, sample, text);
		bool is_enclosed = layout && trace->writer.is_as_perf;

		text_add(trace, "text", is_enclosed ? "(" : " ", buffer_text(text));
		buffer_fill(out, ')', is_enclosed);
	}
	tail_add(trace, &trace->event);
}

/* The line for a sample that tells of a call. */
static void sample_describe(const struct sample_context *context, const struct sample *sample,
			    struct buffer *out)
{
	size_t start = out->length;

	buffer_add_printable(out, text_of(context->event->name ?: UNKNOWN_NAME));
	buffer_pad(out, start, EVENT_WIDTH);
	buffer_format(out, " %10.3f ", (double)sample->time / NS_PER_MS);
	buffer_add_printable(out, text_of(context->task.comm ?: "?"));
	buffer_format(out, " %d/%d [%d]\n", (int32_t)sample->pid, (int32_t)sample->tid,
		      (int32_t)sample->cpu);
}

static void sample_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	struct trace *trace = self;
	const struct trace_options *options = trace->options;

	if (trace_is_full(trace) || map_find(&options->hidden_ids, sample->pid) ||
	    map_find(&options->hidden_ids, sample->tid))
		return;
	bool passes = event_switch_passes(&trace->toggle, context->event);

	trace->first_time = trace->has_begun ? trace->first_time : sample->time;
	trace->has_begun |= !trace->toggle.is_off;
	if (options->summary.has_run_times)
		syscall_summary_run(&trace->summary, sample->cpu, sample->tid, sample->time);
	if (options->shows_samples && syscalls_use_event(trace->syscalls, context->event))
		sample_describe(context, sample, &trace->out);
	/* Calls are followed while they are switched off too, so that each return has its entry. */
	if (syscalls_use_event(trace->syscalls, context->event))
		syscalls_add_sample(trace->syscalls, worker, context, sample);
	else if (passes && !map_find(&options->hidden_events, context->event->index))
		event_take(trace, worker, context, sample);
}

static void switch_take(struct trace *trace, const struct record *record,
			const struct sample *sample)
{
	bool execs = record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC;
	bool arrives = execs ||
		       (record_is_switch(record) && !(record->misc & PERF_RECORD_MISC_SWITCH_OUT));

	/* A command's events start and end with it, so they miss its first and last switches. */
	if (execs || record_is_switch(record) || record->type == PERF_RECORD_EXIT)
		syscall_summary_run(&trace->summary, sample->cpu, arrives ? sample->tid : 0,
				    sample->time);
}

static void record_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	struct trace *trace = self;
	const struct trace_options *options = trace->options;

	(void)worker;
	syscalls_add_record(trace->syscalls, context, sample->time);
	if (options->summary.has_run_times)
		switch_take(trace, &context->record, sample);
	if (context->record.type == PERF_RECORD_CGROUP)
		syscall_summary_name_cgroup(&trace->summary, &context->record);
	if (context->record.type != PERF_RECORD_LOST)
		return;
	/* The next return of a thread may be that of another call. */
	syscalls_abandon(trace->syscalls, 0);
	if (trace_is_full(trace))
		return;
	if (options->as_json) {
		json_open(&trace->json, NULL, '{');
		json_add_number(&trace->json, "lost", record_lost_count(&context->record));
		json_close(&trace->json, "}\n");
	} else if (options->shows_lines) {
		buffer_format(&trace->out, "LOST %lu events\n",
			      record_lost_count(&context->record));
	}
}

static struct error *trace_write(void *context)
{
	struct trace *trace = context;

	return spool_write(trace->options->fd, trace->options->name, &trace->out);
}

static struct error *batch_emit(void *context, struct buffer *unused)
{
	(void)unused;
	return ((struct trace *)context)->out.length >= 128 * KIB ? trace_write(context) : NULL;
}

struct sink trace_sink(struct trace *trace)
{
	return (struct sink){ .context = trace,
			      .needs = SINK_DATA_MAPS | SINK_ONE_WORKER,
			      .take_sample = sample_take,
			      .take_record = record_take,
			      .emit = batch_emit,
			      .pause = trace_write };
}

struct error *trace_finish(struct trace *trace, uint64_t time)
{
	const struct trace_options *options = trace->options;

	syscalls_abandon(trace->syscalls, time);
	if (trace->options->shows_summary) {
		syscall_summary_finish(&trace->summary, time);
		if (options->is_as_perf && !options->as_json)
			trace_summary_format_as_perf(
				&trace->summary, options->names_errors ? options->signatures : NULL,
				&trace->out);
		else
			trace_summary_format(&trace->summary, options->signatures, options->as_json,
					     &trace->out);
	}
	return trace_write(trace);
}

struct trace *trace_new(const struct trace_options *options, const struct header *header)
{
	struct trace *trace = NEW(struct trace);

	trace->options = options;
	trace->summary.options = options->summary;
	trace->toggle = options->toggle;
	trace->tracing = tracing_new(header, options->warnings);
	trace->trace_text = options->uses_print_formats ? trace_text_new(header, NULL) : NULL;
	trace->json.out = &trace->out;
	trace->writer = (struct argument_writer){ .signatures = options->signatures,
						  .json = options->as_json ? &trace->json : NULL };
	trace->syscalls =
		syscalls_new(&(struct syscalls_options){ .signatures = options->signatures,
							 .header = header,
							 .tracing = trace->tracing,
							 .first_event = options->first_call_event,
							 .take = call_take,
							 .context = trace });
	trace->writer.lists_bitmasks = options->lists_bitmasks;
	trace->writer.hides_names = options->hides_names;
	trace->writer.is_as_perf = options->is_as_perf && !options->as_json;
	trace->writer.types = options->is_live && !options->as_json ? &trace->types : NULL;
	return trace;
}

void trace_free(struct trace *trace)
{
	if (!trace)
		return;
	syscalls_free(trace->syscalls);
	tracing_free(trace->tracing);
	trace_text_free(trace->trace_text);
	syscall_summary_free(&trace->summary);
	strings_free(&trace->event_names);
	vector_free(&trace->event.stack);
	buffer_free(&trace->writer.scratch);
	kernel_types_free(&trace->types);
	buffer_free(&trace->out);
	buffer_free(&trace->text);
	free(trace);
}
