#include <sys/stat.h>

#include "analysis/quality.h"
#include "analysis/visits.h"
#include "cmd/commands.h"
#include "cmd/input.h"
#include "cmd/record_output.h"
#include "cmd/rewrite.h"

struct settings {
	struct input_settings input;
	const char *output;
};

static struct error *archive_write(struct input *input, struct rewrite *rewrite,
				   const struct settings *settings)
{
	CLEANUP(visits_free) struct visits visits = { 0 };
	CLEANUP(quality_free) struct quality quality = { 0 };

	/* The first reading has said what is wrong with the input. */
	TRY(rewrite_open(rewrite, &settings->input, settings->output, NULL));
	if (!rewrite->draft.temporary)
		return error_new("only a file can hold names, and %s is none; name one with -o",
				 rewrite->draft.path);
	input->names_kernel = true;
	TRY(input_replay(input, &visits_sink));
	TRY(input_check_samples(input));
	progress_set(input->progress, "storing names", -1);
	TRY(rewrite_copy(rewrite, NULL, NULL));
	visits_collect(&visits, input->replay);
	visits_store_names(&visits, input->workers, rewrite->input.header);
	TRY(rewrite_finish(rewrite));
	quality_measure(&quality, input->replay, input->header);
	progress_set(input->progress, NULL, 0);
	command_warn(input->warnings);
	quality_say(rewrite->draft.path, &quality);
	return NULL;
}

static struct error *archive_run(void *untyped, struct invocation *invocation)
{
	const struct settings *settings = untyped;
	CLEANUP(rewrite_close) struct rewrite rewrite = { 0 };
	AUTO_INPUT struct input input = { 0 };
	struct stat status;

	if (!settings->output)
		return error_new("archive never changes its input, so it needs an output; name one "
				 "with -o");
	if (!strcmp(settings->input.path, "-") ||
	    (!stat(settings->input.path, &status) && S_ISFIFO(status.st_mode)))
		return error_new("archive reads its input twice, which a pipe does not allow; save "
				 "it to a file first");
	TRY(input_open(&input, &settings->input, invocation->warnings));
	return archive_write(&input, &rewrite, settings);
}

#define FIELD_OF(field) OPTION_FIELD(struct settings, field)

static const struct option options[] = {
	{ 'i', "input", "FILE", "Read this recording (default: perf.data).", FIELD_OF(input.path) },
	{ 'o', "output", "FILE", "Write the copy here.", FIELD_OF(output) },
	{ 'f', "force", NULL, "Read files that another user owns.", FIELD_OF(input.force) },
	{ 0, "symfs", "FOLDER", "Take the binaries from under this folder.",
	  FIELD_OF(input.symfs) },
	{ 0, "kallsyms", "FILE", "Name the kernel by this list.", FIELD_OF(input.kallsyms) },
	{ 'k', "vmlinux", "FILE", "Name the kernel by this image.", FIELD_OF(input.vmlinux) },
	{ 0 },
};

const struct command archive_command = {
	.syntax = { "archive", (const struct option_group[]){ { "Options", options }, { 0 } },
		    .lacking = "--all --unpack" },
	.summary = "Copy a recording with its names, so that it needs no binaries.",
	.examples = "perch archive -i perf.data -o portable.data\n",
	.settings_size = sizeof(struct settings),
	/* The reader of the names chooses whether to demangle them. */
	.defaults =
		&(const struct settings){ .input = { .path = "perf.data", .keep_mangled = true } },
	.run = archive_run,
};
