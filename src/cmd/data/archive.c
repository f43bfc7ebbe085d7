#include <sys/stat.h>

#include "analysis/hit_set.h"
#include "analysis/quality.h"
#include "analysis/redaction.h"
#include "cmd/commands.h"
#include "cmd/record/record.h"
#include "cmd/report/input_options.h"
#include "input/rewrite.h"
#include "input/tarball.h"
#include "record/chains.h"
#include "record/output.h"

struct settings {
	struct input_settings input;
	const char *output;
	bool keeps_data, packs_all, unpacks;
} DESIGNATED;

struct archive {
	struct rewrite rewrite;
	struct redaction redaction;
};

static void archive_close(struct archive *archive)
{
	redaction_free(&archive->redaction);
	rewrite_close(&archive->rewrite);
}

/* Whether a flag of `record` has its value in the next word. */
static bool flag_takes_next(struct text word)
{
	each_option(group, option, &record_command.syntax)
		if (text_starts(word, "--") ?
			    option->name && text_is(text_after(word, 2), option->name) :
			    word.length == 2 && word.data[1] == option->letter)
			return option->value && !option->implied;
	return false;
}

/* Keeps the recorder's words and the program's name. In doubt, it stops too early. */
static void command_line_cut(struct header *header)
{
	struct cursor in = header_feature(header, FEATURE_CMDLINE);
	AUTO_BUFFER struct buffer words = { 0 };
	bool is_record = false, is_value = false, is_last = false, has_flags = true;
	uint32_t count = cursor_u32(&in), kept = 0;

	for (; kept < count && !is_last; kept++) {
		struct text word = feature_text_decode(&in);
		bool is_flag = has_flags && !is_value && text_starts(word, "-");

		is_record |= kept == 1 && text_is(word, "record");
		is_last = kept > 1 && !is_flag && !is_value &&
			  (is_record || kept > 2 || !text_is(word, "record"));
		if (in.overrun)
			break;
		feature_text_encode(&words, word);
		has_flags &= !is_flag || !text_is(word, "--");
		is_value = is_flag && is_record && flag_takes_next(word);
	}
	if (!header->features[FEATURE_CMDLINE].present)
		return;
	struct buffer *out = header_set_feature(header, FEATURE_CMDLINE);

	buffer_add_u32(out, kept);
	buffer_add_text(out, buffer_text(&words));
}

static struct event_attr attr_redact(const struct rewrite *rewrite, const struct event *event)
{
	(void)rewrite;
	return redaction_attr(event->attr);
}

static struct error *header_redact(struct rewrite *rewrite)
{
	command_line_cut(rewrite->input.header);
	rewrite->convert = attr_redact;
	return NULL;
}

static void sample_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	redaction_take_sample(&((struct archive *)self)->redaction, worker, context, sample);
}

static struct error *records_emit(void *context, struct buffer *out)
{
	struct archive *archive = context;
	struct cursor in = cursor_of(out->data, out->length);

	for (struct record record; record_next(&in, &record);)
		if (record.type != RECORD_FINISHED_ROUND)
			TRY(copy_add(&archive->rewrite.copy, &record));
	return rewrite_end_round(&archive->rewrite, false);
}

/* `first` has read the whole recording, and so knows all its events. */
static struct error *records_redact(struct archive *archive, const struct input *first)
{
	struct input *input = &archive->rewrite.input;
	struct redaction *redaction = &archive->redaction;

	if (!redaction_open(redaction, first->header)) {
		TRY(copy_all(&archive->rewrite.copy, NULL, NULL));
	} else {
		unsigned needs = SINK_DATA_MAPS | SINK_VERBATIM |
				 (redaction->signatures ? SINK_ONE_WORKER : 0);

		TRY(input_replay(input, &(struct sink){ .context = archive,
							.needs = needs,
							.take_sample = sample_take,
							.take_record = chains_take_record,
							.emit = records_emit,
							.wants_stack = sink_wants_every_stack }));
	}
	return header_redact(&archive->rewrite);
}

static struct error *archive_write(struct input *input, struct archive *archive,
				   const struct settings *settings)
{
	CLEANUP(hit_set_free) struct hit_set hit_set = { 0 };
	CLEANUP(quality_free) struct quality quality = { 0 };
	const struct redaction *redaction = &archive->redaction;
	struct rewrite *rewrite = &archive->rewrite;

	/* The first reading has said what is wrong with the input. */
	TRY(rewrite_open(rewrite, &settings->input, settings->output, NULL, &terminal_progress));
	if (!rewrite->file.temporary)
		return error_new("only a file can hold names, and %s is none; name one with -o",
				 rewrite->file.path);
	input->states_losses = true;
	TRY(input_replay(input, &hit_set_sink));
	TRY(input_check_samples(input));
	progress_set(input->progress, "storing names", -1);
	rewrite->input.hides_progress = true;
	TRY(settings->keeps_data ? copy_all(&rewrite->copy, NULL, NULL) :
				   records_redact(archive, input));
	hit_set_collect(&hit_set, input->replay);
	hit_set_store_names(&hit_set, input->workers, rewrite->input.header);
	quality_measure(&quality, input->replay, input->header);
	if (redaction->has_stacks)
		quality_store(&quality, rewrite->input.header);
	TRY(rewrite_finish(rewrite));
	progress_set(input->progress, NULL, 0);
	command_warn(input->warnings);
	quality_say(rewrite->file.path, &quality, false);
	if (redaction->has_stacks || redaction->has_registers || redaction->signatures)
		command_say("left out %s, which may hold secrets; --keep-data keeps them",
			    redaction->has_stacks ? "the stacks' bytes and the registers" :
			    redaction->signatures ? "the data and command lines of system calls" :
						    "the registers");
	return NULL;
}

static struct error *binaries_pack(struct input *input, bool adds_recording)
{
	AUTO_BUFFER struct buffer out = { 0 };
	AUTO_FREE char *path = NULL;

	TRY(tarball_pack(input, adds_recording, &path));
	buffer_format_printable(&out, "Wrote %s", path);
	buffer_add_string(&out, ". On the machine that is to read the recording, run:\n\n"
				"$ perf archive --unpack\n");
	return command_print(&out);
}

static struct error *archive_run(void *untyped, struct invocation *invocation)
{
	struct settings *settings = untyped;
	const char *operand = invocation->operands[0];
	CLEANUP(archive_close)
	struct archive archive = { .rewrite.prepare = settings->keeps_data ? NULL : header_redact };
	AUTO_INPUT struct input input = { 0 };
	struct stat status;
	bool is_tar = settings->packs_all || settings->unpacks ||
		      (!settings->output && invocation_is_as_perf(invocation));

	if (operand && invocation->operands[1])
		return error_new("archive takes one file, and '%s' is a second",
				 invocation->operands[1]);
	if (settings->packs_all + settings->unpacks + !!settings->output > 1)
		return error_new("--all, --unpack and -o are different jobs; choose one");
	if (settings->unpacks)
		return tarball_unpack(operand);
	settings->input.path = operand ?: settings->input.path;
	if (!settings->output && !is_tar)
		return error_new("archive never changes its input, so it needs an output; name one "
				 "with -o");
	if (!strcmp(settings->input.path, "-") ||
	    (!stat(settings->input.path, &status) && S_ISFIFO(status.st_mode)))
		return error_new("archive reads its input twice, which a pipe does not allow; save "
				 "it to a file first");
	TRY(input_open(&input, &settings->input, invocation->warnings, &terminal_progress));
	return is_tar ? binaries_pack(&input, settings->packs_all) :
			archive_write(&input, &archive, settings);
}

static const struct option options[] = {
	{ 'i', "input", "FILE", "Read this recording (default: perf.data).", SETTING(input.path) },
	{ 'o', "output", "FILE", "Write the copy here.", SETTING(output) },
	{ 'f', "force", NULL, "Read files that another user owns.", SETTING(input.force) },
	{ 0, "keep-data", NULL,
	  "Keep copied stacks, registers, command lines and the data of system calls, which may "
	  "hold secrets.",
	  SETTING(keeps_data) },
	{ 0, "all", NULL,
	  "Instead, pack the recording as it is, with its binaries, into "
	  "perf.all-HOST-TIME.tar.bz2.",
	  SETTING(packs_all) },
	{ 0, "unpack", NULL, "Unpack such a file, or another of perf's, into the build-id cache.",
	  SETTING(unpacks) },
	{ 0, "symfs", "FOLDER", "Take the binaries from under this folder.", SETTING(input.symfs) },
	{ 0, "kallsyms", "FILE", "Name the kernel by this list.", SETTING(input.kallsyms) },
	{ 'k', "vmlinux", "FILE", "Name the kernel by this image.", SETTING(input.vmlinux) },
	{ 0 },
};

const struct command archive_command = {
	.syntax = { .command = "archive",
		    .groups = (const struct option_group[]){ { "Options", options }, { 0 } } },
	.summary = "Copy a recording for sharing: with its names, and without programs' data.",
	.operands = "[FILE]",
	.examples = "perch archive -i perf.data -o portable.data\n",
	.settings_size = sizeof(struct settings),
	/* The reader of the names chooses whether to demangle them. */
	.defaults =
		&(const struct settings){ .input = { .path = "perf.data", .keep_mangled = true } },
	.run = archive_run,
};
