#include "cmd/report/input_options.h"

#include "base/os/pool.h"
#include "fleet/selection.h"

#define FIELD_OF(field) OPTION_FIELD(struct input_settings, field)

const struct progress_ops terminal_progress = {
	.start = progress_new,
	.set = progress_set,
	.end = progress_free,
};

struct error *itrace_parse(void *settings, const char *value)
{
	struct itrace_options options;

	((struct input_settings *)settings)->itrace = value ?: NO_ITRACE;
	return value ? itrace_options_parse(value, &options) : NULL;
}

const struct option input_file_options[] = {
	{ 'i', "input", "FILE",
	  "The recording: a file, a folder, or - for standard input. The default is perf.data.",
	  FIELD_OF(path) },
	{ 'f', "force", NULL, "Read files that another user owns.", FIELD_OF(force) },
	{ 0 },
};

static struct error *path_add(void *context, const char *value)
{
	struct input_settings *settings = context;

	if (settings->path)
		vector_push(&settings->more_paths, value);
	else
		settings->path = value;
	return NULL;
}

const struct option input_merging_options[] = {
	{ 'i', "input", "FILE",
	  "The recording: a file, a folder, or - for standard input. The default is perf.data. "
	  "Several are merged, by the names of their functions.",
	  OPTION_PARSER(path_add) },
	{ 'f', "force", NULL, "Read files that another user owns.", FIELD_OF(force) },
	{ 0 },
};

const struct option input_name_options[] = {
	{ 0, "symfs", "FOLDER", "Look for binaries under this folder, as if it were the root.",
	  FIELD_OF(symfs) },
	{ 0, "kallsyms", "FILE", "Take the kernel's symbols from a copy of /proc/kallsyms.",
	  FIELD_OF(kallsyms) },
	{ 'k', "vmlinux", "FILE", "Take the kernel's symbols and lines from its image.",
	  FIELD_OF(vmlinux) },
	{ 0, "no-demangle", NULL, "Show symbols as they are stored.", FIELD_OF(keep_mangled) },
	{ 0, "no-inline", NULL,
	  "Leave inlined functions out of stacks, and count their time in the function that holds "
	  "them. --inline is the default.",
	  FIELD_OF(no_inline) },
	NATIVE_OPTION(struct input_settings, shows_native),
	{ 0, "full-source-path", NULL, "Show source files with their folders.",
	  FIELD_OF(full_paths) },
	{ 0, "max-stack", "N",
	  "Keep only the innermost N frames of each stack. The default is all.",
	  OPTION_UP_TO(UINT32_MAX, struct input_settings, max_stack) },
	{ 0, "itrace", "LETTERS", ITRACE_HELP, OPTION_PARSER(itrace_parse), .implied = "" },
	{ 0, "no-itrace", NULL, "Use only the samples of a recording that holds a hardware trace.",
	  OPTION_PARSER(itrace_parse) },
	{ 0, "jobs", "N", "Work on N threads. The default is one for each CPU that perch may use.",
	  OPTION_UP_TO(POOL_WORKER_LIMIT, struct input_settings, jobs) },
	{ 0 },
};

#define GUEST_FIELD(field) OPTION_FIELD(struct guest_files, field)

const struct option guest_file_options[] = {
	{ 0, "guestkallsyms", "FILE", "A copy of a virtual machine's /proc/kallsyms.",
	  GUEST_FIELD(kallsyms) },
	{ 0, "guestmodules", "FILE", "A copy of its /proc/modules.", GUEST_FIELD(modules) },
	{ 0, "guestvmlinux", "FILE", "Its kernel's image, in place of --guestkallsyms.",
	  GUEST_FIELD(vmlinux) },
	{ 0, "guestmount", "FOLDER",
	  "For several: FOLDER/PID is the root of the one that process PID runs.",
	  GUEST_FIELD(mount) },
	{ 0, "guest-code", NULL, "A guest runs code of its host process, at the same addresses.",
	  GUEST_FIELD(code_is_in_host) },
	{ 0 },
};

const struct option input_helper_options[] = {
	{ 0, "ignore-vmlinux", NULL, "Do not look for the kernel's image.",
	  FIELD_OF(ignores_vmlinux) },
	{ 'm', "modules", NULL, "Name the code of the kernel's modules, as is always done.",
	  .type = OPTION_ALWAYS },
	{ 0, "demangle-kernel", NULL, "Demangle the kernel's symbols, as is always done.",
	  .type = OPTION_ALWAYS },
	{ 0, "objdump", "PATH", "Not run: perch has its own disassembler.",
	  .type = OPTION_IGNORED },
	{ 0, "addr2line", "PATH", "Not run: perch reads the debug information itself.",
	  .type = OPTION_IGNORED },
	{ 0, "addr2line-style", "STYLE", "No effect, for the same reason.",
	  .type = OPTION_IGNORED },
	{ 0, "unwind-style", "STYLE", "No effect: perch has its own unwinder.",
	  .type = OPTION_IGNORED },
	{ 0 },
};

const struct option input_filter_options[] = {
	{ 'c', "comms", "LIST",
	  "Only threads with these names. In a list of names, "
	  "file://PATH stands for a file's lines.",
	  FIELD_OF(comms) },
	{ 0, "dsos", "LIST", "Only samples that fell in these binaries.", FIELD_OF(dsos) },
	{ 'S', "symbols", "LIST",
	  "Only samples that fell in these functions, or in code that was inlined into them.",
	  FIELD_OF(symbols) },
	{ 0, "pid", "LIST", "Only these processes.", FIELD_OF(pids) },
	{ 0, "tid", "LIST", "Only these threads.", FIELD_OF(tids) },
	{ 'C', "cpu", "LIST", "Only these CPUs, such as 0,4-7.", FIELD_OF(cpus) },
	{ 0, "time", "RANGES",
	  "Only these times: START,STOP in seconds, as +1.5,+2 from the first sample, or as times "
	  "of day such as 10:11:19.4,10:11:20, which may have dates; or shares such as 10%/2 or "
	  "0%-25%.",
	  FIELD_OF(times) },
	{ 0, "state", "LIST",
	  "Of a --wall recording, only running or waiting, or the kinds of waiting: sleep, disk "
	  "and runnable.",
	  FIELD_OF(states) },
	{ 0 },
};

const struct option input_switch_options[] = {
	{ 0, "switch-on", "EVENT", "Leave samples out until there is one of this event.",
	  FIELD_OF(switch_on) },
	{ 0, "switch-off", "EVENT",
	  "Leave samples out from one of this event on, until --switch-on's comes again.",
	  FIELD_OF(switch_off) },
	{ 0, "show-on-off-events", NULL, "Keep the samples that switch.",
	  FIELD_OF(shows_switches) },
	{ 0 },
};

const struct option input_stitch_options[] = {
	{ 0, "stitch-lbr", NULL,
	  "Extend a stack that is too deep for the CPU with the callers in the thread's earlier "
	  "samples. They can be wrong.",
	  FIELD_OF(stitches_calls) },
	{ 0 },
};

const struct option input_live_options[] = {
	{ 0, "comms", "LIST", "Only threads with these names.", FIELD_OF(comms) },
	{ 0, "dsos", "LIST", "Only samples that fall in these binaries.", FIELD_OF(dsos) },
	{ 0, "symbols", "LIST", "Only samples that fall in these functions.", FIELD_OF(symbols) },
	{ 0, "kallsyms", "FILE", "As in report.", FIELD_OF(kallsyms) },
	{ 'k', "vmlinux", "FILE", "As in report.", FIELD_OF(vmlinux) },
	{ 0, "no-inline", NULL, "As in report.", FIELD_OF(no_inline) },
	{ 0, "native", NULL, "As in report.", FIELD_OF(shows_native) },
	{ 0, "max-stack", "N", "As in report.",
	  OPTION_UP_TO(UINT32_MAX, struct input_settings, max_stack) },
	{ 0, "force", NULL, "Read perf maps that another user owns.", FIELD_OF(force) },
	{ 0 },
};

struct error *input_add_label(void *settings, const char *value)
{
	vector_push(&((struct input_settings *)settings)->labels, value);
	return label_check(value);
}

const struct option input_fleet_options[] = {
	{ 0, "from", "URL",
	  "In place of a recording, read what 'perch push' has stored in ClickHouse.",
	  FIELD_OF(from) },
	{ 0, "since", "TIME",
	  "Only samples from this time on: an age such as 90s, 15m, 2h or 7d, or a date such as "
	  "2025-03-01 or '2025-03-01 14:30', which is local unless Z or +HH:MM follows.",
	  FIELD_OF(since) },
	{ 0, "until", "TIME", "Only samples before this time.", FIELD_OF(until) },
	{ 0, "label", "KEY=VALUE",
	  "Only samples that were pushed with this label; host=NAME is one. Several keys must all "
	  "match, each with one of its values.",
	  OPTION_PARSER(input_add_label) },
	{ 0 },
};
