#include "cmd/events/trace.h"

#include <fnmatch.h>
#include <unistd.h>

#include "cmd/commands.h"
#include "cmd/record/record.h"
#include "cmd/record/sampling_options.h"
#include "record/syscall_capture.h"

#define FIELD_OF(field) OPTION_FIELD(struct trace_settings, field)

static struct error *faults_parse(void *settings, const char *value)
{
	const char **faults = &((struct trace_settings *)settings)->faults;

	if (!text_has_word("all min maj", text_of(value)))
		return error_new("'%s' is none of all, min and maj; before a command, write -F --",
				 value);
	*faults = *faults && strcmp(*faults, value) != 0 ? "all" : value;
	return NULL;
}

static struct error *summary_mode_parse(void *field, const char *value)
{
	static const char *const names[] = {
		[SUMMARY_BY_THREAD] = "thread",
		[SUMMARY_TOTAL] = "total",
		[SUMMARY_BY_CGROUP] = "cgroup",
	};

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		*(enum summary_mode *)field = (enum summary_mode)i;
		if (!strcmp(value, names[i]))
			return NULL;
	}
	return error_new("'%s' is none of thread, total and cgroup", value);
}

static const struct option target_options[] = {
	{ 'p', "pid", "LIST", "Attach to these processes. A command then only sets the duration.",
	  FIELD_OF(target.pids) },
	{ 0, "tree", "LIST",
	  "Attach to these processes and all their descendants, present and future.",
	  FIELD_OF(target.trees) },
	{ 't', "tid", "LIST", "Attach to these threads.", FIELD_OF(target.tids) },
	{ 'u', "uid", "USER", "Attach to all the processes of this user, by name or number.",
	  FIELD_OF(target.user) },
	{ 'a', "all-cpus", NULL, "Trace all that runs. The default without a command.",
	  FIELD_OF(target.all_cpus) },
	{ 'C', "cpu", "LIST", "Trace only on these CPUs, such as 0,4-7.", FIELD_OF(target.cpus) },
	{ 'G', "cgroup", "NAME", "Trace only this cgroup.", FIELD_OF(target.cgroups) },
	{ 0, "no-inherit", NULL, "Do not follow new threads and children.", FIELD_OF(no_inherit) },
	{ 0, "filter-pids", "LIST", "Leave these processes or threads out, such as your terminal.",
	  FIELD_OF(hidden_ids) },
	{ 'D', "delay", "MS", "Start tracing this much later.", FIELD_OF(delay) },
	{ 0, "proc-map-timeout", "MS",
	  "No effect: perch always reads all the mappings of a process.", OPTION_IGNORED_NUMBER },
	{ 'i', "input", "FILE", "Read a recording, such as one of 'trace record'.",
	  FIELD_OF(input.path) },
	{ 'f', "force", NULL, "Read files that another user owns.", FIELD_OF(input.force) },
	{ 0 },
};

static const struct option choice_options[] = {
	{ 'e', "event", "LIST",
	  "Calls, patterns such as 'open*', and tracepoints or other events. After a !, all calls "
	  "but those that follow.",
	  OPTION_PARSER(event_note) },
	{ 0, "expr", "LIST", "The same as -e.", OPTION_PARSER(event_note) },
	{ 0, "filter", "FILTER",
	  "Take the tracepoints of the preceding -e only where this holds. Names can stand for "
	  "numbers.",
	  OPTION_PARSER(filter_note) },
	{ 'F', "pf", "KIND", "Show page faults too: maj (the default), min or all.",
	  OPTION_PARSER(faults_parse), .implied = "maj", .takes_next_word = true },
	{ 0, "syscalls", NULL, "Show system calls. The default, unless -e names only other events.",
	  OPTION_AS(OPTION_CHOICE, struct trace_settings, calls) },
	{ 0, "duration", "MS", "Show only calls that took at least this long.",
	  FIELD_OF(view.least_duration) },
	{ 0, "failure", NULL, "Show only calls that failed.", FIELD_OF(view.only_failures) },
	{ 0, "min-stack", "N", "Show only calls and events with at least N frames. Implies -g.",
	  FIELD_OF(view.min_stack) },
	{ 0, "max-events", "N", "Stop after N calls and events.",
	  OPTION_UP_TO(UINT64_MAX, struct trace_settings, view.line_limit) },
	{ 'm', "mmap-pages", "SIZE", "The size of each ring: pages, or bytes with B, K, M or G.",
	  OPTION_FIELD_PARSER(option_ring_size, struct trace_settings, capture.ring_size) },
	{ 0, "no-bpf", NULL, "Use only tracepoints, which carry few strings and no paths.",
	  FIELD_OF(no_bpf) },
	{ 0 },
};

static const struct option summary_options[] = {
	{ 0, "summary-mode", "thread|total|cgroup",
	  "Make a table for each thread (the default), only one for all, or one for each cgroup.",
	  OPTION_FIELD_PARSER(summary_mode_parse, struct trace_settings, view.summary.mode) },
	{ 0, "max-summary", "N", "Show only the N calls of each table that took longest.",
	  FIELD_OF(view.summary.row_limit) },
	{ 0, "sched", NULL, "Also show for how long each thread was on a CPU.",
	  FIELD_OF(view.summary.has_run_times) },
	{ 0, "bpf-summary", NULL, "No effect: perf counts the calls in the kernel with this.",
	  .type = OPTION_IGNORED },
	{ 0 },
};

static const struct option output_options[] = {
	{ 'o', "output", "FILE", "Write here, not to standard error; - is standard output.",
	  FIELD_OF(output) },
	{ 0, "json", NULL, "Write a line of JSON for each call, event and row of a summary.",
	  FIELD_OF(view.as_json) },
	{ 's', "summary", NULL, "Show only counts, errors and latencies, for each thread.",
	  FIELD_OF(only_summary) },
	{ 'S', "with-summary", NULL, "Show the lines, and then that summary.",
	  FIELD_OF(with_summary) },
	{ 0, "errno-summary", NULL, "Implies -s, whose summary always counts each error.",
	  FIELD_OF(errno_summary) },
	{ 'T', "time", NULL, "Show times on the clock, not from the first event on.",
	  FIELD_OF(view.full_times) },
	{ 0, "hide-times", NULL, "Leave the time out of each line.", FIELD_OF(view.hides_times) },
	{ 0, "hide-durations", NULL, "Leave its duration out.", FIELD_OF(view.hides_durations) },
	{ 0, "hide-arg-names", NULL, "Show only the values of arguments.",
	  FIELD_OF(view.hides_names) },
	{ 0, "args-alignment", "N", "Pad each call to this width, so that the results line up.",
	  FIELD_OF(view.alignment) },
	{ 0, "show-cpu", NULL, "Show the CPU on which each call began.",
	  FIELD_OF(view.shows_cpus) },
	{ 0, "no-comm", NULL, "Leave the names of threads out.", FIELD_OF(view.hides_comms) },
	{ 0, "max-stack", "N", "Show the innermost N frames of each stack. Implies -g.",
	  FIELD_OF(view.max_stack) },
	NATIVE_OPTION(struct trace_settings, input.shows_native),
	{ 0, "kernel-syscall-graph", NULL, "Show the kernel's frames under calls too.",
	  FIELD_OF(view.shows_kernel_under_calls) },
	{ 0, "libtraceevent_print", NULL, "Show tracepoints as the kernel would print them.",
	  FIELD_OF(view.uses_print_formats) },
	{ 0, "bitmask-list", NULL, "Show a tracepoint's mask of CPUs as a list, such as 0,2-5.",
	  FIELD_OF(view.lists_bitmasks) },
	{ 0, "print-sample", NULL, "Add a line for the sample of each entry and each return.",
	  FIELD_OF(view.shows_samples) },
	{ 0, "sort-events", NULL, "Put events in time order, as perch always does.",
	  .type = OPTION_IGNORED },
	{ 'v', "verbose", NULL,
	  "Show the events that are opened, and the filters that the kernel gets.",
	  OPTION_AS(OPTION_COUNT, struct trace_settings, verbosity) },
	{ 0 },
};

_Static_assert(!offsetof(struct trace_settings, requests), "event_note() takes the settings");

/* Moves one call or event out of a list, whose terms and groups have commas of their own. */
static bool item_next(struct text *rest, struct text *item)
{
	size_t length = 0;

	for (bool in_terms = false, in_group = false; length < rest->length; length++) {
		char character = rest->data[length];

		if (character == ',' && !in_terms && !in_group)
			break;
		in_terms ^= character == '/';
		in_group = character == '{' || (in_group && character != '}');
	}
	*item = text_trim((struct text){ rest->data, length });
	*rest = text_after(*rest, length + 1);
	return length || rest->length;
}

static struct error *call_refuse(const struct signatures *signatures, struct text name)
{
	AUTO_BUFFER struct buffer nearest = { 0 };
	struct error *error =
		error_new("-e: there is no system call or event '%.*s'", TEXT_ARGS(name));

	if (signatures->syscalls[0] && constants_suggest(signatures->syscalls[0], name, &nearest))
		return error_advise(error, "did you mean %s?", buffer_string(&nearest));
	return error_advise(error, "see 'man syscalls' and 'perch list'");
}

static bool event_matches(const struct event *event, const char *item)
{
	AUTO_FREE char *pattern = text_copy((struct text){ item, strcspn(item, "/") });
	AUTO_FREE char *name = text_copy((struct text){ event->name, strcspn(event->name, "/") });

	return !fnmatch(pattern, name, 0);
}

/* With a header, it must be one of that recording's events, which is then no longer hidden. */
static struct error *event_choose(struct trace_settings *settings, const struct header *header,
				  const char *item)
{
	CLEANUP(event_list_free) struct event_list trial = { .is_probing = true };
	bool is_known = !header && (strpbrk(item, ":/{") ||
				    !warnings_absorb(NULL, event_list_parse(&trial, item)));

	for (size_t i = 0; header && i < header->events.count; i++) {
		if (event_matches(header->events.items[i], item)) {
			map_remove(&settings->view.hidden_events, i);
			is_known = true;
		}
	}
	if (!is_known && strchr(item, ':'))
		return error_new("-e: the recording has no %s; 'perch evlist' lists its events",
				 item);
	return is_known ? NULL : call_refuse(settings->view.signatures, text_of(item));
}

/* Takes the calls out of one -e, and leaves the other events, or nothing. */
static struct error *request_split(struct trace_settings *settings, const struct header *header,
				   struct event_request *request)
{
	struct text rest = text_of(request->text), item;
	AUTO_BUFFER struct buffer events = { 0 };
	bool excludes = false;

	if (!rest.length)
		return error_new("-e is empty; name calls or events, as in -e openat,close");
	while (item_next(&rest, &item)) {
		excludes |= text_starts(item, "!");
		item = text_trim(text_after(item, text_starts(item, "!")));
		if (signatures_choose(settings->view.signatures, item, excludes))
			continue;
		AUTO_FREE char *event = text_copy(item);

		TRY(event_choose(settings, header, event));
		buffer_format(&events, "%s%s", events.length ? "," : "", event);
		if (item.data > request->text && item.data[-1] == '!')
			return error_new(
				"-e: ! leaves out calls, and %s is an event; do not name it",
				event);
	}
	request->text = arena_string(&settings->arena, buffer_text(&events));
	return NULL;
}

/* Chooses the calls. `header` is that of a recording, or NULL. */
static struct error *requests_sort(struct trace_settings *settings, const struct header *header)
{
	struct event_options *options = &settings->requests;
	struct trace_options *view = &settings->view;
	bool follows_events = false, has_requests = options->requests.count;
	size_t kept = 0;

	view->signatures =
		signatures_new(header ? header_feature_text(header, FEATURE_ARCH) : text_of(""));
	for (size_t i = 0; header && has_requests && i < header->events.count; i++)
		if (!settings->faults || header->events.items[i]->attr.type != PERF_TYPE_SOFTWARE)
			map_insert(&view->hidden_events, i);
	vector_each(request, &options->requests) {
		if (request->is_filter && header)
			return error_new(
				"the kernel applies --filter, so give it to 'trace record'");
		if (request->is_filter && !follows_events)
			return error_new("--filter needs a tracepoint in the -e before it; for a "
					 "call, that is syscalls:sys_enter_NAME");
		if (!request->is_filter)
			TRY(request_split(settings, header, request));
		follows_events = request->text[0];
		if (follows_events)
			options->requests.items[kept++] = *request;
	}
	options->requests.count = kept;
	view->hides_calls = settings->calls ? settings->calls == CHOICE_NO :
					      has_requests && !view->signatures->patterns.count;
	if (view->hides_calls && !kept && !settings->faults && !header)
		return error_new(
			"--no-syscalls leaves nothing to trace; add -F, or events with -e");
	return NULL;
}

void trace_losses_warn(const struct replay *replay, const char *advice, struct warnings *warnings)
{
	if (replay_totals(replay)->lost)
		warnings_add(
			warnings,
			"%lu events were lost, of which a call has two, so lines and counts are "
			"missing; %s",
			replay_totals(replay)->lost, advice);
}

static struct error *switching_event_take(const struct header *header, const char **name,
					  const struct event **event)
{
	*event = *name ? event_find_by_any_name(header, *name) : NULL;
	if (*name && !*event)
		return error_new("%s cannot switch, since it is not traced; name it with -e too",
				 *name);
	*name = NULL;
	return NULL;
}

struct error *trace_switch_open(struct trace_settings *settings, const struct header *header)
{
	struct event_switch *toggle = &settings->view.toggle;

	*toggle = (struct event_switch){ .shows_switches = settings->input.shows_switches,
					 .is_off = settings->input.switch_on };
	TRY(switching_event_take(header, &settings->input.switch_on, &toggle->on));
	return switching_event_take(header, &settings->input.switch_off, &toggle->off);
}

static struct error *input_check_events(const struct input *input)
{
	vector_each(event, &input->header->events)
		if ((*event)->attr.sample_type & (PERF_SAMPLE_RAW | PERF_SAMPLE_ADDR))
			return NULL;
	return error_new("%s holds no system calls, tracepoints or page faults; record it with "
			 "'perch trace record', or read it with 'perch script'",
			 reader_name(input->reader));
}

static struct error *input_check_summary(const struct input *input,
					 const struct summary_options *options)
{
	bool has_switches = false, has_cgroups = false;

	vector_each(event, &input->header->events) {
		has_switches |= (*event)->attr.context_switch &&
				(*event)->attr.sample_type & PERF_SAMPLE_CPU;
		has_cgroups |= (*event)->attr.sample_type & PERF_SAMPLE_CGROUP;
	}
	if (options->has_run_times && !has_switches)
		return error_new("--sched: %s has no context switches; record with --switch-events",
				 input->name);
	if (options->mode == SUMMARY_BY_CGROUP && !has_cgroups)
		return error_new("--summary-mode: %s has no cgroups; record with --all-cgroups",
				 input->name);
	return NULL;
}

static struct error *output_open(struct trace_settings *settings)
{
	if (settings->output)
		TRY(atomic_file_open(&settings->file, settings->output, 0600));
	settings->view.fd = settings->output ? settings->file.fd : STDERR_FILENO;
	settings->view.name = settings->output ? settings->file.path : "standard error";
	return NULL;
}

static struct error *trace_file(struct trace_settings *settings, struct invocation *invocation)
{
	AUTO_INPUT struct input input = { 0 };

	if (invocation->operands[0] || settings->target.cgroups || settings->target.trees ||
	    settings->target.user || settings->delay)
		return error_new(
			"-i reads a recording, so it takes no command, and none of -G, -u, "
			"-D and --tree");
	settings->input.pids = settings->target.pids;
	settings->input.tids = settings->target.tids;
	settings->input.cpus = settings->target.cpus;
	TRY(input_open(&input, &settings->input, invocation->warnings, &terminal_progress));
	TRY(input_check_events(&input));
	TRY(input_check_summary(&input, &settings->view.summary));
	TRY(trace_switch_open(settings, input.header));
	if (settings->output)
		TRY(input_check_output(&input, settings->output));
	TRY(requests_sort(settings, input.header));
	TRY(output_open(settings));
	input.states_losses = true;
	input.hides_progress = isatty(settings->view.fd);
	struct trace *trace = trace_new(&settings->view, input.header);
	struct sink sink = trace_sink(trace);
	struct error *error = input_replay(&input, &sink) ?:
				      trace_finish(trace, replay_totals(input.replay)->last_time);

	trace_free(trace);
	TRY(error);
	trace_losses_warn(input.replay, "record with a larger -m", invocation->warnings);
	return atomic_file_publish(&settings->file, false);
}

/* `trace record` is record, with the events of calls. */
static struct error *trace_record(void *context, struct invocation *invocation)
{
	struct record_settings *settings = context;
	struct syscall_capture syscalls = { signatures_new(text_of("")), .is_for_file = true };

	settings->syscalls = &syscalls;
	struct error *error = record_run(settings, invocation);

	settings->syscalls = NULL;
	signatures_free(syscalls.signatures);
	return error;
}

static const struct command trace_record_command = {
	.syntax.command = "trace record",
	.summary = "Record system calls into a file, for 'perch trace -i'.",
	.examples = "perch trace record -- make\n"
		    "perch trace -i perf.data --failure\n",
	.settings_size = sizeof(struct record_settings),
	.run = trace_record,
	.base = &record_command,
};

static struct error *trace_run(void *context, struct invocation *invocation)
{
	struct trace_settings *settings = context;
	struct trace_options *view = &settings->view;
	char *const *word = invocation->command_line;

	if (invocation->operands[0] && !strcmp(invocation->operands[0], "record")) {
		while (word[1] != invocation->operands[0])
			word++;
		if (!strcmp(*word, "trace"))
			return command_run(&trace_record_command, invocation->operands + 1,
					   invocation);
		if (strcmp(*word, "--") != 0)
			return error_new(
				"the flags of 'trace record' are record's; put them after it");
	}
	if (view->shows_samples && view->as_json)
		return error_new("--print-sample adds lines of text; leave --json out");
	view->is_as_perf = invocation_is_as_perf(invocation);
	settings->input.shows_native |= view->is_as_perf;
	view->names_errors = settings->errno_summary;
	view->shows_summary =
		settings->only_summary || settings->with_summary || settings->errno_summary;
	view->shows_lines = settings->with_summary || !view->shows_summary;
	view->warnings = invocation->warnings;
	if (settings->hidden_ids)
		TRY(error_prefix(filter_add_ids(&view->hidden_ids, settings->hidden_ids),
				 "--filter-pids"));
	if (settings->input.path)
		return trace_file(settings, invocation);
	view->is_live = true;
	TRY(requests_sort(settings, NULL));
	TRY(output_open(settings));
	return trace_live(settings, invocation);
}

static void trace_release(void *context)
{
	struct trace_settings *settings = context;

	event_options_free(&settings->requests);
	signatures_free(settings->view.signatures);
	map_free(&settings->view.hidden_ids);
	map_free(&settings->view.hidden_events);
	atomic_file_close(&settings->file);
	arena_free(&settings->arena);
}

const struct command trace_command = {
	.syntax = {
		.command = "trace",
		.groups = (const struct option_group[]){
			{ "What to trace", target_options },
			{ "Calls and events", choice_options },
			{ "Call stacks", sampling_stack_options,
			  offsetof(struct trace_settings, capture.sampling) },
			SWITCH_GROUP(struct trace_settings),
			{ "Output", output_options },
			{ "The summary of -s and -S", summary_options },
			{ 0 },
		},
		.lacking = "--force-btf --map-dump --tool_stats",
		.runs_command = true,
	},
	.summary = "Print system calls, page faults and tracepoints as they happen.",
	.operands = "[[--] COMMAND [ARGUMENTS]]",
	.examples = "perch trace -e 'open*' --failure make\n"
		    "perch trace -s -p 1234 -- sleep 10\n"
		    "perch trace --duration 100 -g -e '!futex' ./server\n"
		    "perch trace -e 'msr:*_msr/max-stack=32/' --filter 'msr==FS_BASE'\n",
	.settings_size = sizeof(struct trace_settings),
	.defaults = &(const struct trace_settings){ .capture.sampling.clock = CLOCK_MONOTONIC },
	.run = trace_run,
	.release = trace_release,
	.subcommands = (const struct command *const[]){ &trace_record_command, NULL },
};
