#include "cmd/events/tracepoints.h"

#include <unistd.h>

#include "cmd/commands.h"
#include "pmu/tracefs.h"

struct error *tracepoints_choose(const char *wanted, const char *remedy, struct buffer *list)
{
	CLEANUP(tracefs_close) struct tracefs tracefs = { 0 };
	size_t start = list->length;
	struct text name;

	TRY(tracefs_find(&tracefs));
	for (struct text rest = text_of(wanted); text_word(&rest, &name);) {
		AUTO_FREE char *path =
			string_format("%s/events/%.*s", tracefs.path, TEXT_ARGS(name));

		*strrchr(path, ':') = '/';
		if (!access(path, F_OK))
			buffer_format(list, "%s%.*s", list->length ? "," : "", TEXT_ARGS(name));
	}
	if (list->length == start)
		return error_new("this kernel has no tracepoint %.*s; %s",
				 (int)strcspn(wanted, " "), wanted, remedy);
	return NULL;
}

struct error *tracepoints_record(struct record_settings *settings, const char *list,
				 struct invocation *invocation)
{
	char *words[] = {
		"-R", "-c1", "-e", (char *)list, settings->capture.ring_size ? NULL : "-m1024", NULL
	};
	bool wants_help = false;

	TRY(options_parse(&record_command.syntax, words, settings, &wants_help));
	return record_command.run(settings, invocation);
}

struct error *script_alias_run(void *settings, struct invocation *invocation)
{
	(void)settings;
	return command_run(&script_command, invocation->operands, invocation);
}
