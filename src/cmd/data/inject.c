#include <sys/utsname.h>

#include "binary/files/identify.h"
#include "cmd/commands.h"
#include "cmd/report/input_options.h"
#include "input/hit_modules.h"
#include "input/rewrite.h"

struct settings {
	struct input_settings input; /* first, for itrace_parse() */
	const char *output;
	bool build_ids, all_build_ids, strips;
} DESIGNATED;

struct inject {
	struct rewrite rewrite; /* first, for trace_prepare() */
	struct buffer announcements; /* BUILD_ID records, for before the next record */
	const struct settings *settings;
	bool adds_ids; /* without which the samples of new events could not be told apart */
	struct buffer changed;
};

static bool kernel_is_running(const struct header *header)
{
	struct text release = header_feature_text(header, FEATURE_OSRELEASE);
	struct utsname names;

	return !uname(&names) && text_is(release, names.release);
}

static struct build_id build_id_find(const struct header *header, struct module *module)
{
	if (module->build_id.size || module_is(module, TRAIT_FILE))
		return module_build_id(module);
	if (!kernel_is_running(header))
		return module->build_id;
	if (module_is(module, TRAIT_RELOCATABLE) && module->name[0] == '[') {
		AUTO_FREE char *name = text_copy(
			(struct text){ module->name + 1, strcspn(module->name + 1, "]") });

		return identify_kernel_module(name);
	}
	return module_is(module, TRAIT_KERNEL) ? identify_kernel() : module_build_id(module);
}

static void module_announce(void *context, struct module *module, unsigned mode)
{
	struct inject *inject = context;
	struct header *header = inject->rewrite.input.header;
	struct text path = text_of(module->path);

	if (!(inject->settings->build_ids || inject->settings->all_build_ids) ||
	    header_build_id(header, path))
		return;
	struct build_id_record entry = { (uint16_t)mode, UINT32_MAX, build_id_find(header, module),
					 path };

	if (!entry.build_id.size)
		return;
	header_add_build_id(header, &entry);
	if (!inject->rewrite.file.temporary)
		build_id_record_encode(&entry, &inject->announcements);
}

/* The header has the added ids only while it is written, since the input's records lack them. */
static void ids_toggle(struct inject *inject)
{
	vector_each(event, &inject->rewrite.input.header->events)
		if (inject->adds_ids && !(*event)->is_synthesized)
			(*event)->attr.sample_type ^= PERF_SAMPLE_IDENTIFIER;
}

static struct error *trace_prepare(struct rewrite *rewrite)
{
	struct inject *inject = (struct inject *)rewrite;
	struct header *header = rewrite->input.header;

	TRY(input_decode_trace(&rewrite->input, "ibep"));
	if (!rewrite->input.itrace)
		return error_new("%s has no trace that perch can decode; leave --itrace out",
				 reader_name(rewrite->input.reader));
	header->features[FEATURE_AUXTRACE].present = false;
	inject->adds_ids = !(header->events.items[0]->attr.sample_type & PERF_SAMPLE_IDENTIFIER);
	ids_toggle(inject);
	return NULL;
}

/* Passes on a record of a recording whose trace gives way to its samples. */
static struct error *traced_record_write(struct inject *inject, struct record record)
{
	const struct event *event = record.type < RECORD_FIRST_TOOL_TYPE ?
					    header_event_of(inject->rewrite.input.header, &record) :
					    NULL;
	bool is_sample = record.type == PERF_RECORD_SAMPLE;
	bool is_new = event && event->is_synthesized;
	bool adds_id =
		inject->adds_ids && event && !is_new && (is_sample || event->attr.sample_id_all);
	uint64_t id = event && event->ids.count ? event->ids.items[0] : 0;
	struct buffer *out = &inject->changed;

	if (record.type == RECORD_AUXTRACE || record.type == RECORD_AUXTRACE_INFO ||
	    record.type == PERF_RECORD_AUX || record.type == PERF_RECORD_ITRACE_START ||
	    (inject->settings->strips && is_sample && !is_new))
		return NULL;
	if ((!is_new && !adds_id) || record.size < 16 || record.size + 8 > RECORD_SIZE_LIMIT)
		return copy_add(&inject->rewrite.copy, &record);
	out->length = 0;
	record_begin(out, record.type, record.misc & ~MISC_SYNTHESIZED);
	buffer_add(out, &id, adds_id && is_sample ? sizeof(id) : 0);
	buffer_add(out, record.bytes + RECORD_HEADER_SIZE,
		   record.size - RECORD_HEADER_SIZE - (is_new ? sizeof(struct trace_step) : 0));
	buffer_add(out, &id, adds_id && !is_sample ? sizeof(id) : 0);
	record_end(out, 0);
	return writer_add(inject->rewrite.copy.writer, out->data, out->length);
}

static struct error *record_write(void *context, const struct record *record)
{
	struct inject *inject = context;
	struct writer *writer = inject->rewrite.copy.writer;

	TRY(writer_add(writer, inject->announcements.data, inject->announcements.length));
	inject->announcements.length = 0;
	if (record->type != RECORD_FINISHED_ROUND)
		TRY(inject->rewrite.input.itrace ? traced_record_write(inject, *record) :
						   copy_add(&inject->rewrite.copy, record));
	return rewrite_end_round(&inject->rewrite, false);
}

static struct error *input_pause(void *context)
{
	return rewrite_end_round(&((struct inject *)context)->rewrite, true);
}

/* Keeps every record. A plain copy goes through no replay, which would add the losses up. */
static bool loss_notice(void *context, const struct record *record)
{
	const struct input *input = context;
	bool is_loss =
		record->type == PERF_RECORD_LOST ||
		(record->type == PERF_RECORD_LOST_SAMPLES && !(record->misc & MISC_LOST_TO_FILTER));

	if (is_loss ? record_lost_count(record) > 0 : record->type == PERF_RECORD_THROTTLE)
		warnings_add(input->warnings, "%s %s; 'perch report' says how much", input->name,
			     is_loss ? "lost samples" : "was throttled");
	return true;
}

static struct error *inject_write(struct inject *inject, const struct settings *settings,
				  struct warnings *warnings)
{
	struct hit_sink sink = { .context = inject,
				 .takes_all = settings->all_build_ids,
				 .take_module = module_announce,
				 .take_record = record_write,
				 .pause = input_pause };

	if (settings->strips && !settings->input.itrace)
		return error_new("--strip keeps only the samples of --itrace; add that");
	inject->rewrite.prepare = settings->input.itrace ? trace_prepare : NULL;
	TRY(rewrite_open(&inject->rewrite, &settings->input, settings->output, warnings,
			 &terminal_progress));
	ids_toggle(inject);
	if (settings->build_ids || settings->all_build_ids || settings->input.itrace)
		TRY(hit_modules_find(&inject->rewrite.input, &sink));
	else
		TRY(copy_all(&inject->rewrite.copy, loss_notice, &inject->rewrite.input));
	ids_toggle(inject);
	return rewrite_finish(&inject->rewrite);
}

static struct error *inject_run(void *settings, struct invocation *invocation)
{
	struct inject inject = { .settings = settings };
	struct error *error = inject_write(&inject, settings, invocation->warnings);

	rewrite_close(&inject.rewrite);
	buffer_free(&inject.announcements);
	buffer_free(&inject.changed);
	return error;
}

static const struct option options[] = {
	{ 'i', "input", "FILE", "Read this recording (default: standard input).",
	  OPTION_FIELD(struct settings, input.path) },
	{ 'o', "output", "FILE", "Write this file (default: standard output, in pipe format).",
	  OPTION_FIELD(struct settings, output) },
	{ 'b', "build-ids", NULL, "Add the build-id of each binary that a sample's stack is in.",
	  OPTION_FIELD(struct settings, build_ids) },
	{ 0, "buildid-all", NULL, "Add the build-id of each binary that is mapped.",
	  OPTION_FIELD(struct settings, all_build_ids) },
	{ 0, "itrace", "LETTERS", ITRACE_HELP " The samples replace the trace.",
	  OPTION_PARSER(itrace_parse), .implied = "" },
	{ 0, "strip", NULL, "With --itrace, leave all other samples out.",
	  OPTION_FIELD(struct settings, strips) },
	{ 'f', "force", NULL, "Read files that another user owns.",
	  OPTION_FIELD(struct settings, input.force) },
	{ 0 },
};

const struct command inject_command = {
	.syntax = { .command = "inject",
		    .groups = (const struct option_group[]){ { "Options", options }, { 0 } },
		    .lacking = "-B --mmap2-buildids --mmap2-buildid-all -j --jit -k --vmlinux -s "
			       "--sched-stat -v --verbose --aslr --convert-callchain --guest-data "
			       "--guestmount --ignore-vmlinux --kallsyms --known-build-ids "
			       "--unwind-style "
			       "--vm-time-correlation" },
	.summary = "Copy a recording, adding build-ids or decoding its trace.",
	.examples = "perch record -o - -- make | perch inject -b -o perf.data\n"
		    "perch inject --itrace=i100usle --strip -i perf.data -o samples.data\n",
	.settings_size = sizeof(struct settings),
	.defaults = &(const struct settings){ .input.path = "-", .output = "-" },
	.run = inject_run,
};
