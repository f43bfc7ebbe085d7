/* The pipeline with one worker, run a batch at a time into a queue that the caller empties. */
#include <errno.h>
#include <fcntl.h>
#include <perch.h>
#include <unistd.h>

#include "analysis/profile/locations.h"
#include "analysis/quality.h"
#include "library/call.h"
#include "library/fields.h"
#include "replay/auxtrace/itrace.h"
#include "replay/recorded.h"
#include "replay/replay.h"

/* A frame's `memo`: one for each of its functions, the innermost first. */
struct frame_functions {
	size_t count;
	struct perch_frame functions[];
};

struct perch_recording {
	const char *path;
	struct perch_recording_options options;
	struct arena arena;
	struct warnings *warnings;
	struct buffer warning_lines;
	struct reader *reader;
	struct modules *modules;
	struct replay *replay;
	struct sink sink;
	bool is_running, is_broken;
	struct error *failure; /* for when the queue is empty */

	VECTOR(struct perch_sample) samples;
	VECTOR(const struct perch_frame *) frames; /* of those samples, one after another */
	size_t next_sample, next_frame;
	struct field_reader fields;
};

static struct frame_functions *frame_name(struct perch_recording *recording, struct frame *frame)
{
	uint64_t flags = recording->options.flags;
	bool is_of_language = module_is(frame->module, TRAIT_RUNTIME);
	struct resolved_frame resolved = frame_resolve(
		frame, RESOLVE_SYMBOL | resolve_parts(!(flags & PERCH_READ_NO_INLINES),
						      flags & PERCH_READ_LINES || is_of_language));
	struct frame_functions *named = arena_allocate(
		&recording->arena, sizeof(*named) + resolved.count * sizeof(struct perch_frame));
	bool is_kernel = frame->mode == PERF_RECORD_MISC_KERNEL ||
			 frame->mode == PERF_RECORD_MISC_GUEST_KERNEL;

	named->count = resolved.count;
	for (uint32_t i = 0; i < resolved.count; i++) {
		struct location location = resolved_location(&resolved, i);

		named->functions[i] = (struct perch_frame){
			.size = sizeof(struct perch_frame),
			.flags = (location.inlined ? PERCH_FRAME_INLINED : 0) |
				 (is_of_language ? PERCH_FRAME_LANGUAGE : 0) |
				 (is_kernel ? PERCH_FRAME_KERNEL : 0) |
				 (frame_is_marker(frame) ? PERCH_FRAME_MARKER : 0),
			.function = location.inlined ? resolved.positions[i].function :
						       frame_function(frame),
			.module = frame->module ? frame->module->path : NULL,
			.address = frame_is_marker(frame) ? 0 : frame_address(frame),
			.file = location.file,
			.line = location.line,
		};
	}
	return named;
}

static void frame_add(struct perch_recording *recording, struct frame *frame)
{
	if (UNLIKELY(!frame->memo))
		frame->memo = frame_name(recording, frame);
	const struct frame_functions *named = frame->memo;

	for (size_t i = 0; i < named->count; i++)
		vector_push(&recording->frames, &named->functions[i]);
}

static int64_t id_of(uint32_t id)
{
	return id == SAMPLE_UNKNOWN ? -1 : (int64_t)id;
}

static void sample_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	struct perch_recording *recording = self;
	const struct stack *stack = worker_stack_uncounted(worker, context, sample);
	size_t first = recording->frames.count;

	for (size_t i = 0; i < stack->count; i++)
		frame_add(recording, stack->entries[i].frame);
	if (!stack->count)
		frame_add(recording, worker_leaf(worker, context, sample));
	struct perch_sample taken = {
		.size = sizeof(taken),
		.flags = stack_is_truncated(stack) ? PERCH_SAMPLE_TRUNCATED : 0,
		.event = context->counted->name ?: UNKNOWN_NAME,
		.comm = context->task.comm,
		.time = sample->time,
		.period = sample->period,
		.ip = sample->ip,
		.data_address = sample->address,
		.pid = id_of(sample->pid),
		.tid = id_of(sample->tid),
		.cpu = id_of(sample->cpu),
		.frame_count = recording->frames.count - first,
	};

	if (recording->options.flags & PERCH_READ_FIELDS)
		fields_read(&recording->fields, reader_header(recording->reader), context->counted,
			    sample, &taken);
	vector_push(&recording->samples, taken);
}

/* Checks a path that may be NULL, and replaces it with a copy. */
static struct error *path_keep(struct perch_recording *recording, const char **path)
{
	if (!*path)
		return NULL;
	if (strcmp(*path, "-") && faccessat(AT_FDCWD, *path, R_OK, AT_EACCESS))
		return error_system(errno, "cannot open %s", *path);
	*path = arena_string(&recording->arena, text_of(*path));
	return NULL;
}

static struct error *recording_begin(void *context)
{
	struct perch_recording *recording = context;
	struct perch_recording_options *options = &recording->options;

	TRY(path_keep(recording, &recording->path));
	TRY(path_keep(recording, &options->symfs));
	TRY(path_keep(recording, &options->kallsyms));
	TRY(path_keep(recording, &options->vmlinux));
	recording->warnings = warnings_new();
	TRY(error_coded(reader_open(recording->path, recording->warnings, &recording->reader),
			EBADMSG));
	struct header *header = reader_header(recording->reader);
	struct module_options modules = {
		.symfs = options->symfs,
		.kallsyms = options->kallsyms,
		.vmlinux = options->vmlinux,
		.keep_mangled = options->flags & PERCH_READ_MANGLED,
		.warnings = recording->warnings,
	};
	struct replay_options replay = { .workers = 1,
					 .warnings = recording->warnings,
					 .folds_runtimes = !(options->flags & PERCH_READ_NATIVE) };

	replay.modules = recording->modules =
		recorded_modules_new(header, recording->path, modules);
	recording->replay = replay_new(reader_source(recording->reader), &replay);
	recording->sink = (struct sink){ .context = recording,
					 .needs = SINK_DATA_MAPS,
					 .take_sample = sample_take,
					 .wants_stack = sink_wants_every_stack };
	replay_start(recording->replay, &recording->sink);
	recording->is_running = true;
	return NULL;
}

int perch_recording_open(const char *path, const struct perch_recording_options *options,
			 struct perch_recording **out)
{
	const uint64_t flags = PERCH_READ_LINES | PERCH_READ_NO_INLINES | PERCH_READ_MANGLED |
			       PERCH_READ_FIELDS | PERCH_READ_NATIVE;
	struct perch_recording *recording = calloc(1, sizeof(*recording));

	*out = NULL;
	if (!recording)
		return call_fail_for_memory();
	recording->path = path;
	int result =
		path ? call_take_options(&recording->options, sizeof(*options), options, flags) :
		       call_fail(EINVAL, "the recording's path is NULL");

	result = result ?: call_run(recording_begin, recording, &recording->is_broken);
	if (result)
		perch_recording_close(recording);
	else
		*out = recording;
	return result;
}

static void losses_warn(struct perch_recording *recording)
{
	CLEANUP(quality_free) struct quality quality = { 0 };

	quality_measure_totals(&quality, recording->replay, reader_header(recording->reader));
	quality_warn(&quality, reader_name(recording->reader), recording->warnings);
}

/* What keeps the samples that were given from being all there are. */
static struct error *completeness_check(struct perch_recording *recording)
{
	const struct replay_totals *totals = replay_totals(recording->replay);
	const char *name = reader_name(recording->reader);

	losses_warn(recording);
	if (reader_has_losses(recording->reader) || totals->skipped)
		return error_new("%s is cut short or damaged, so samples may be missing; "
				 "'perch repair' keeps what can be read",
				 name);
	if (!totals->trace_type)
		return NULL;
	struct error *error =
		error_new("%s holds a hardware trace, which libperch does not decode; "
			  "make samples of it with 'perch inject --itrace'",
			  name);

	if (!totals->samples)
		return error_coded(error, EOPNOTSUPP);
	warnings_absorb(recording->warnings, error);
	return NULL;
}

/* Fills the queue, or else gives the way in which the recording ended. */
static struct error *queue_fill(void *context)
{
	struct perch_recording *recording = context;

	recording->samples.count = recording->next_sample = 0;
	recording->frames.count = recording->next_frame = 0;
	arena_free(&recording->fields.values);
	while (recording->is_running && !recording->samples.count) {
		recording->is_running = replay_step(recording->replay);
		if (!recording->is_running)
			recording->failure =
				replay_finish(recording->replay) ?: completeness_check(recording);
	}
	if (recording->samples.count || !recording->failure)
		return NULL;
	return error_coded(error_new("%s", recording->failure->message),
			   recording->failure->code ?: EBADMSG);
}

int perch_recording_next(struct perch_recording *recording, const struct perch_sample **out)
{
	*out = NULL;
	if (recording->next_sample == recording->samples.count || recording->is_broken) {
		int result = call_run(queue_fill, recording, &recording->is_broken);

		if (result || !recording->samples.count)
			return result;
	}
	struct perch_sample *sample = &recording->samples.items[recording->next_sample++];

	sample->frames = recording->frames.items + recording->next_frame;
	recording->next_frame += sample->frame_count;
	*out = sample;
	return 1;
}

uint64_t perch_recording_lost(const struct perch_recording *recording)
{
	return replay_totals(recording->replay)->lost;
}

static struct error *warnings_collect(void *context)
{
	struct perch_recording *recording = context;

	warnings_drain(recording->warnings, "", &recording->warning_lines);
	buffer_string(&recording->warning_lines);
	return NULL;
}

const char *perch_recording_warnings(struct perch_recording *recording)
{
	return call_run(warnings_collect, recording, &recording->is_broken) ?
		       "out of memory\n" :
		       recording->warning_lines.data;
}

static struct error *recording_end(void *context)
{
	struct perch_recording *recording = context;

	recording->sink = (struct sink){};
	if (recording->is_running)
		error_free(replay_finish(recording->replay));
	replay_free(recording->replay);
	modules_free(recording->modules);
	reader_close(recording->reader);
	warnings_free(recording->warnings);
	buffer_free(&recording->warning_lines);
	arena_free(&recording->arena);
	error_free(recording->failure);
	vector_free(&recording->samples);
	vector_free(&recording->frames);
	field_reader_free(&recording->fields);
	return NULL;
}

void perch_recording_close(struct perch_recording *recording)
{
	if (recording)
		call_run(recording_end, recording, &recording->is_broken);
	free(recording);
}
