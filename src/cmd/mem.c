#include "base/vector.h"
#include "cmd/commands.h"
#include "cmd/mem_record.h"
#include "cmd/report.h"

/* The flags are only stepped over here. The subcommand reads them. */
struct settings {
	const char *value;
	bool is_set;
};

#define FIELD_OF(field) OPTION_FIELD(struct settings, field)

static const struct option options[] = {
	{ 't', "type", "TYPES", "load, store, or both with a comma.", FIELD_OF(value) },
	{ 'p', "phys-data", NULL, "Record or show physical addresses.", FIELD_OF(is_set) },
	{ 0, "data-page-size", NULL, "Record or show the sizes of the data's pages.",
	  FIELD_OF(is_set) },
	{ 'C', "cpu", "LIST", "Only these CPUs.", FIELD_OF(value) },
	{ 'i', "input", "FILE", "The recording to report.", FIELD_OF(value) },
	{ 'f', "force", NULL, "Report it whoever owns it.", FIELD_OF(is_set) },
	{ 'v', "verbose", NULL, "Say more while recording.", FIELD_OF(is_set) },
	{ 0 },
};

/* As in perf, three letters are enough. */
static bool is_short_for(const char *word, const char *name)
{
	return strlen(word) >= 3 && text_starts(text_of(name), word);
}

static struct error *mem_run(void *context, struct invocation *invocation)
{
	AUTO_VECTOR VECTOR(char *) words = { 0 };
	char *const *word = invocation->command_line + 1;
	const char *name = invocation->operands[0];

	(void)context;
	if (!name || !(is_short_for(name, "record") || is_short_for(name, "report")))
		return error_new("mem needs record or report; see 'perch mem --help'");
	while (strcmp(*word++, "mem") != 0)
		continue;
	for (; *word; word++)
		if (*word != name)
			vector_push(&words, *word);
	vector_push(&words, NULL);
	if (is_short_for(name, "record"))
		return mem_record_run(words.items, invocation);
	return command_run(&mem_report_command, words.items, invocation);
}

const struct command mem_command = {
	.syntax = {
		.command = "mem",
		.groups = (const struct option_group[]){ { "Before or after the subcommand", options }, { 0 } },
		.runs_command = true,
	},
	.summary = "Sample loads and stores, and show where their data came from.",
	.operands = "record|report [OPTIONS]",
	.examples = "perch mem record ./program\n"
		    "perch mem report --sort mem,symbol\n"
		    "perch mem report --help",
	.settings_size = sizeof(struct settings),
	.run = mem_run,
};
