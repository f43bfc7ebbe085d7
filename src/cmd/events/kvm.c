#include "cmd/commands.h"
#include "cmd/data/buildid_list.h"
#include "cmd/events/tracepoints.h"
#include "cmd/record/stat.h"
#include "cmd/report/diff.h"
#include "cmd/report/top.h"
#include "view/events/kvm_exits.h"
#include "view/spool.h"

#define SIDES_TITLE "Host and guests"

/* As in perf, they choose a file's usual name too. */
struct sides {
	bool has_host;
	enum choice has_guests;
} DESIGNATED;

static const struct option side_options[] = {
	{ 0, "host", NULL,
	  "Take in the host too. The usual file is then perf.data.kvm, and not perf.data.guest.",
	  OPTION_FIELD(struct sides, has_host) },
	{ 0, "guest", NULL,
	  "Take in the guests: the default. With --host --no-guest, the file is perf.data.host.",
	  OPTION_AS(OPTION_CHOICE, struct sides, has_guests) },
	{ 0 },
};

static enum event_sides sides_of(const struct sides *sides)
{
	return !sides->has_host               ? SIDES_GUESTS :
	       sides->has_guests == CHOICE_NO ? SIDES_HOST :
						SIDES_BOTH;
}

static const char *usual_path(const struct sides *sides)
{
	static const char *const paths[] = { [SIDES_HOST] = "perf.data.host",
					     [SIDES_GUESTS] = "perf.data.guest",
					     [SIDES_BOTH] = "perf.data.kvm" };

	return paths[sides_of(sides)];
}

struct recorder_settings {
	struct record_settings record;
	struct sides sides;
} DESIGNATED;

static struct error *recorder_settle(struct recorder_settings *settings)
{
	struct record_settings *record = &settings->record;

	record->recorder.path = record->recorder.path ?: usual_path(&settings->sides);
	return guest_files_check(&record->capture.guests);
}

static struct error *kvm_record_run(void *context, struct invocation *invocation)
{
	struct recorder_settings *settings = context;

	TRY(recorder_settle(settings));
	settings->record.events.sides = sides_of(&settings->sides);
	return record_command.run(&settings->record, invocation);
}

static struct error *exits_record_run(void *context, struct invocation *invocation)
{
	struct recorder_settings *settings = context;
	AUTO_BUFFER struct buffer list = { 0 };

	TRY(recorder_settle(settings));
	TRY(tracepoints_choose("kvm:kvm_entry kvm:kvm_exit kvm:kvm_mmio kvm:kvm_pio kvm:kvm_msr",
			       "load its module kvm", &list));
	return tracepoints_record(&settings->record, buffer_string(&list), invocation);
}

/* For a command that has no flags for guests' names. `names` is its struct guest_files. */
#define GUEST_GROUPS(settings, names)                                                              \
	(const struct option_group[])                                                              \
	{                                                                                          \
		{ SIDES_TITLE, side_options, offsetof(settings, sides) },                          \
			{ "Guests' names", guest_file_options, offsetof(settings, names) },        \
		{                                                                                  \
			0                                                                          \
		}                                                                                  \
	}

#define RECORDER(name, function, about)                                                            \
	{                                                                                          \
		.syntax = { .command = (name),                                                     \
			    .groups = GUEST_GROUPS(struct recorder_settings,                       \
						   record.capture.guests) },                       \
		.summary = (about), .settings_size = sizeof(struct recorder_settings),             \
		.run = (function), .base = &record_command,                                        \
	}

static const struct command kvm_record_command =
	RECORDER("kvm record", kvm_record_run, "Sample the code of guests, from their host.");
static const struct command exits_record_command =
	RECORDER("kvm stat record", exits_record_run, "Record each exit from a guest.");

static void sides_filter(const struct sides *sides, struct input_settings *input)
{
	input->hides_host = sides_of(sides) == SIDES_GUESTS;
	input->hides_guests = sides_of(sides) == SIDES_HOST;
}

struct reporter_settings {
	struct report_settings report;
	struct sides sides;
} DESIGNATED;

static struct error *kvm_report_run(void *context, struct invocation *invocation)
{
	struct reporter_settings *settings = context;
	struct input_settings *input = &settings->report.input;

	input->path = input->path ?: usual_path(&settings->sides);
	sides_filter(&settings->sides, input);
	return report_command.run(&settings->report, invocation);
}

static const struct command kvm_report_command = {
	.syntax = { .command = "kvm report",
		    .groups = (const struct option_group[]){ { SIDES_TITLE, side_options,
							       offsetof(struct reporter_settings,
									sides) },
							     { 0 } } },
	.summary = "Show where the guests' time went.",
	.settings_size = sizeof(struct reporter_settings),
	.run = kvm_report_run,
	.base = &report_command,
};

struct watcher_settings {
	struct top_settings top;
	struct sides sides;
} DESIGNATED;

static struct error *kvm_top_run(void *context, struct invocation *invocation)
{
	struct watcher_settings *settings = context;
	struct top_settings *top = &settings->top;

	top->record.events.sides = sides_of(&settings->sides);
	top->record.capture.guests = top->report.input.guests;
	sides_filter(&settings->sides, &top->report.input);
	return top_command.run(top, invocation);
}

static const struct command kvm_top_command = {
	.syntax = { .command = "kvm top",
		    .groups = GUEST_GROUPS(struct watcher_settings, top.report.input.guests) },
	.summary = "Show where the guests' time goes, while it does.",
	.settings_size = sizeof(struct watcher_settings),
	.run = kvm_top_run,
	.base = &top_command,
};

struct comparer_settings {
	struct diff_settings diff;
	struct sides sides;
} DESIGNATED;

static struct error *kvm_diff_run(void *context, struct invocation *invocation)
{
	struct comparer_settings *settings = context;
	struct diff_settings *diff = &settings->diff;

	if (sides_of(&settings->sides) != SIDES_HOST) {
		diff->usual_paths[0] = "perf.data.host";
		diff->usual_paths[1] = "perf.data.guest";
	}
	sides_filter(&settings->sides, &diff->input);
	return diff_command.run(diff, invocation);
}

static const struct command kvm_diff_command = {
	.syntax = { .command = "kvm diff",
		    .groups = GUEST_GROUPS(struct comparer_settings, diff.input.guests) },
	.summary = "Compare recordings of guests.",
	.settings_size = sizeof(struct comparer_settings),
	.run = kvm_diff_run,
	.base = &diff_command,
};

struct list_settings {
	struct buildid_list_settings list;
	struct sides sides;
} DESIGNATED;

static struct error *kvm_list_run(void *context, struct invocation *invocation)
{
	struct list_settings *settings = context;

	settings->list.input.path = settings->list.input.path ?: usual_path(&settings->sides);
	return buildid_list_command.run(&settings->list, invocation);
}

static const struct command kvm_list_command = {
	.syntax = { .command = "kvm buildid-list",
		    .groups = (const struct option_group[]){ { SIDES_TITLE, side_options,
							       offsetof(struct list_settings,
									sides) },
							     { 0 } } },
	.summary = "List the build-ids in a recording of guests.",
	.settings_size = sizeof(struct list_settings),
	.run = kvm_list_run,
	.base = &buildid_list_command,
};

struct exits_settings {
	struct input_settings input;
	struct sides sides;
	struct kvm_exits exits;
	const char *key;
} DESIGNATED;

static struct error *subject_parse(void *settings, const char *value)
{
	return kvm_subject_parse(value, &((struct exits_settings *)settings)->exits.subject);
}

#define FIELD_OF(field) OPTION_FIELD(struct exits_settings, field)

static const struct option exits_options[] = {
	{ 0, "event", "NAME", "Show vmexit (the default), mmio, ioport or msr.",
	  OPTION_PARSER(subject_parse) },
	{ 0, "vcpu", "N", "Only this virtual CPU of each guest.", FIELD_OF(exits.vcpu) },
	{ 'p', "pid", "LIST", "Only the guests of these processes.", FIELD_OF(input.pids) },
	{ 'k', "key", "KEY",
	  "Sort by sample (the default), percent_sample, time, percent_time, max_t, min_t or "
	  "mean_t.",
	  FIELD_OF(key) },
	{ 0, "stdio", NULL, "Print the table, as perch always does.", .type = OPTION_IGNORED },
	{ 'v', "verbose", NULL, "Accepted, as by perf.", .type = OPTION_IGNORED },
	{ 0 },
};

static struct error *exits_report_run(void *context, struct invocation *invocation)
{
	struct exits_settings *settings = context;
	AUTO_INPUT struct input input = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };

	TRY(error_prefix(kvm_sort_check(settings->key), "--key"));
	settings->input.path = settings->input.path ?: usual_path(&settings->sides);
	TRY(input_open(&input, &settings->input, invocation->warnings, &terminal_progress));
	TRY(kvm_exits_open(&settings->exits, input.header));
	struct sink sink = kvm_exits_sink(&settings->exits);

	TRY(input_replay(&input, &sink));
	kvm_exits_format(&settings->exits, settings->key, settings->input.pids, &out);
	spool_remark(&out);
	return NULL;
}

static void exits_release(void *settings)
{
	kvm_exits_free(&((struct exits_settings *)settings)->exits);
}

static const struct command exits_report_command = {
	.syntax = {
		.command = "kvm stat report",
		.groups = (const struct option_group[]){
			{ "Table", exits_options },
			{ "Input", input_file_options, offsetof(struct exits_settings, input) },
			{ SIDES_TITLE, side_options, offsetof(struct exits_settings, sides) },
			{ 0 },
		},
	},
	.summary = "Show why guests exited, and how long the host took each time.",
	.settings_size = sizeof(struct exits_settings),
	.defaults = &(const struct exits_settings){ .exits.vcpu = KVM_EVERY_VCPU, .key = "sample" },
	.run = exits_report_run,
	.release = exits_release,
};

struct counter_settings {
	struct stat_settings stat;
	struct sides sides;
} DESIGNATED;

static struct error *kvm_count_run(void *context, struct invocation *invocation)
{
	struct counter_settings *settings = context;

	settings->stat.sides = sides_of(&settings->sides);
	return stat_command.run(&settings->stat, invocation);
}

static const struct command kvm_count_command = {
	.syntax = { .command = "kvm stat",
		    .groups = (const struct option_group[]){ { SIDES_TITLE, side_options,
							       offsetof(struct counter_settings,
									sides) },
							     { 0 } } },
	.summary = "Count the events of guests.",
	.settings_size = sizeof(struct counter_settings),
	.run = kvm_count_run,
	.base = &stat_command,
};

static const struct command kvm_stat_command;

static struct error *kvm_stat_run(void *settings, struct invocation *invocation)
{
	const char *word = *words_skip_flags(invocation->operands) ?: "";
	struct command chooser = kvm_stat_command;

	(void)settings;
	chooser.run = NULL;
	return command_run(!*invocation->operands || text_has_word("rec record rep report live",
								   text_of(word)) ?
				   &chooser :
				   &kvm_count_command,
			   invocation->operands, invocation);
}

static const struct command kvm_stat_command = {
	.syntax = { .command = "kvm stat", .lacking = "live" },
	.summary =
		"Time the guests' exits; or, with the flags of 'perch stat', count their events.",
	.operands = "COMMAND",
	.run = kvm_stat_run,
	.subcommands = (const struct command *const[]){ &exits_record_command,
							&exits_report_command, NULL },
	.passes_flags_on = true,
};

const struct command kvm_command = {
	.syntax = { .command = "kvm" },
	.summary = "Profile virtual machines from their host.",
	.operands = "COMMAND",
	.examples = "perch kvm record --guestkallsyms guest.kallsyms -p 1234 -- sleep 10\n"
		    "perch kvm report\n"
		    "perch kvm stat record -p 1234 -- sleep 10\n"
		    "perch kvm stat report --event ioport",
	.subcommands =
		(const struct command *const[]){ &kvm_record_command, &kvm_report_command,
						 &kvm_top_command, &kvm_diff_command,
						 &kvm_stat_command, &kvm_list_command, NULL },
};
