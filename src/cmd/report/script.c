#include "view/script/script.h"

#include <unistd.h>

#include "cmd/commands.h"
#include "cmd/report/input_options.h"
#include "cmd/report/inspect.h"
#include "cmd/report/script_user.h"

struct settings {
	struct input_settings input;
	struct inspect_settings inspect;
	struct user_settings user;
	struct script_options script;
	bool tasks, mappings, switches, losses, namespaces, cgroups, rounds;
	const char *letters; /* for a trace, unless --itrace gives others */
} DESIGNATED;

static struct error *fields_parse(void *settings, const char *value)
{
	return field_choice_parse(&((struct settings *)settings)->script.fields, value);
}

/* The flags that stand for a choice of fields and of --itrace. */
static struct error *preset_apply(struct settings *settings, const char *fields,
				  const char *letters)
{
	settings->script.nanoseconds = true;
	settings->letters = letters;
	return field_choice_parse(&settings->script.fields, fields);
}

static struct error *calls_parse(void *settings, const char *value)
{
	(void)value;
	return preset_apply(settings, "-ip,-addr,-event,-period,+callindent", "cep");
}

static struct error *returns_parse(void *settings, const char *value)
{
	(void)value;
	return preset_apply(settings, "-ip,-addr,-event,-period,+callindent,+flags", "crep");
}

static struct error *instructions_parse(void *settings, const char *value)
{
	if (!text_has_word("raw disasm", text_of(value)))
		return error_new("'%s' is neither raw nor disasm", value);
	return preset_apply(settings,
			    *value == 'r' ? "-event,-period,+insn" : "-event,-period,+disasm",
			    "i0nse");
}

#define FIELD_OF(field) OPTION_FIELD(struct settings, field)

static const struct option options[] = {
	{ 'F', "fields", "LIST",
	  "The fields to show, or with + and - those to add and remove: comm, pid, tid, cpu, misc, "
	  "time, period, event, trace, addr, ip, sym, symoff, dso, dsoff, srcline, data_src, "
	  "weight, ins_lat, retire_lat, phys_addr, data_page_size, code_page_size, iregs, uregs, "
	  "brstack, brstacksym, brstackoff, brstackinsn, brstackinsnlen, brcntr, flags, "
	  "callindent, synth, insn, insnlen, disasm. A leading hw:, sw:, trace:, raw: or break: "
	  "limits the list to that kind of event.",
	  OPTION_PARSER(fields_parse) },
	{ 'G', "hide-call-graph", NULL, "Show where each sample fell, and not its stack.",
	  FIELD_OF(script.hides_stacks) },
	{ 0, "ns", NULL, "Show times in nanoseconds.", FIELD_OF(script.nanoseconds) },
	{ 0, "call-trace", NULL, "Show the calls of an instruction trace, indented.",
	  OPTION_PARSER(calls_parse) },
	{ 0, "call-ret-trace", NULL, "Show its calls and returns.", OPTION_PARSER(returns_parse) },
	{ 0, "insn-trace", "raw|disasm", "Show each of its instructions.",
	  OPTION_PARSER(instructions_parse), .implied = "raw" },
	{ 0, "show-task-events", NULL, "Show forks, exits and new names too.", FIELD_OF(tasks) },
	{ 0, "show-mmap-events", NULL, "Show mappings too.", FIELD_OF(mappings) },
	{ 0, "show-switch-events", NULL, "Show context switches too.", FIELD_OF(switches) },
	{ 0, "show-lost-events", NULL, "Show where records were lost too.", FIELD_OF(losses) },
	{ 0, "show-namespace-events", NULL, "Show namespaces too.", FIELD_OF(namespaces) },
	{ 0, "show-cgroup-events", NULL, "Show new cgroups too.", FIELD_OF(cgroups) },
	{ 0, "show-round-events", NULL, "Show the recorder's rounds too.", FIELD_OF(rounds) },
	{ 0 },
};

static void records_choose(struct settings *settings, bool has_trace)
{
	const struct {
		bool is_shown;
		uint32_t type;
	} records[] = {
		{ settings->tasks, PERF_RECORD_COMM },
		{ settings->tasks, PERF_RECORD_FORK },
		{ settings->tasks, PERF_RECORD_EXIT },
		{ settings->mappings, PERF_RECORD_MMAP },
		{ settings->mappings, PERF_RECORD_MMAP2 },
		{ settings->switches, PERF_RECORD_SWITCH },
		{ settings->switches, PERF_RECORD_SWITCH_CPU_WIDE },
		{ settings->losses, PERF_RECORD_LOST },
		{ settings->namespaces, PERF_RECORD_NAMESPACES },
		{ settings->cgroups, PERF_RECORD_CGROUP },
		{ settings->rounds, RECORD_FINISHED_ROUND },
		{ has_trace, RECORD_AUXTRACE_ERROR },
	};

	for (size_t i = 0; i < COUNT_OF(records); i++)
		settings->script.shown_records[records[i].type / 64] |=
			(uint64_t)records[i].is_shown << records[i].type % 64;
}

static struct error *script_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	struct script_options *chosen = &settings->script;
	AUTO_INPUT struct input input = { 0 };
	bool is_done = false;

	TRY(user_run_early(&settings->user, false, invocation, &is_done));
	if (is_done)
		return NULL;
	settings->input.is_as_perf = invocation_is_as_perf(invocation);
	TRY(input_open(&input, &settings->input, invocation->warnings, &terminal_progress));
	TRY(inspect_run(&settings->inspect, input.reader, &is_done));
	if (is_done)
		return NULL;
	if (settings->user.script || settings->user.starter)
		return user_run_script(&settings->user, settings->letters ?: "cep", &input,
				       invocation);
	TRY(input_decode_trace(&input, settings->letters ?: "cep"));
	TRY(field_choice_check(&chosen->fields, input.header, settings->input.is_as_perf));
	records_choose(settings, input.itrace);
	chosen->inlines = !settings->input.no_inline;
	chosen->full_paths = settings->input.full_paths;
	chosen->max_stack = input.max_stack;
	chosen->filter = &input.filter;
	chosen->warnings = invocation->warnings;
	chosen->is_pipe = reader_layout(input.reader).is_pipe;
	input.hides_progress = isatty(STDOUT_FILENO);

	struct script *script = script_new(chosen, input.header);
	struct sink sink = script_sink(script);
	struct error *error = user_replay(&settings->user, &input, &sink);

	script_free(script);
	if (!error && !sink.take_record)
		warnings_absorb(invocation->warnings, input_check_samples(&input));
	return error;
}

static void settings_release(void *settings)
{
	user_settings_free(&((struct settings *)settings)->user);
}

const struct command script_command = {
	.syntax = {
		.command = "script",
		.groups = (const struct option_group[]){
			{ "Output", options },
			INPUT_GROUPS(struct settings),
			{ "Scripts and filters", user_options, offsetof(struct settings, user) },
			{ "About the recording", inspect_options, offsetof(struct settings, inspect) },
			{ 0 },
		},
		.lacking = "-a --all-cpus -d --debug-mode -L "
			   "--Latency -v --verbose --addr-range --addr2line "
			   "--deltatime --demangle-kernel "
			   "--dump-unsorted-raw-trace --graph-function --guest-code "
			   "--guestkallsyms --guestmodules --guestmount --guestvmlinux "
			   "--max-blocks --merge-callchains --per-event-dump "
			   "--reltime --show-bpf-events --show-kernel-path --show-on-off-events "
			   "--show-text-poke-events --stitch-lbr --stop-bt --switch-off "
			   "--switch-on --unwind-style --xed",
		.runs_command = true,
	},
	.summary = "Print each sample of a recording, with its stack.",
	.operands = "[ARGUMENTS | [record | report] NAME [ARGUMENTS]]",
	.examples = "perch script > out.txt\n"
		    "perch script -F comm,tid,time,ip,sym --no-inline\n"
		    "perch script -F +pid,+srcline --comms worker\n"
		    "perch script -s mine.py\n"
		    "perch script report stackcollapse",
	.settings_size = sizeof(struct settings),
	.run = script_run,
	.release = settings_release,
};
