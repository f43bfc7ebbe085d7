#include "cmd/record/scratch.h"

#include <unistd.h>

#include "base/os/file.h"
#include "cmd/commands.h"

struct error *scratch_record(struct scratch *scratch, struct record_settings *settings,
			     const char *const *flags, struct invocation *invocation)
{
	AUTO_VECTOR VECTOR(char *) words = { 0 };
	bool wants_help = false;

	TRY(folder_make_scratch(&scratch->folder));
	do
		vector_push(&words, (char *)*flags);
	while (*flags++);
	settings->recorder.path = scratch->path = string_format("%s/perf.data", scratch->folder);
	settings->is_scratch = settings->recorder.output.no_cache = true;
	struct error *error =
		options_parse(&record_command.syntax, words.items, settings, &wants_help) ?:
			record_run(settings, invocation);

	record_command.release(settings);
	return error;
}

void scratch_free(struct scratch *scratch)
{
	if (scratch->path && !scratch->is_kept) {
		unlink(scratch->path);
		rmdir(scratch->folder);
	}
	free(scratch->path);
	free(scratch->folder);
}
